"""The public entry point. Operations are imported late, so that importing kdeploy stays quick."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from kdeploy.errors import InputError
from kdeploy.events import Listener, Notice
from kdeploy.files import ClusterFiles
from kdeploy.results import Result

if TYPE_CHECKING:
    from kdeploy.config import ClusterConfig, Reading
    from kdeploy.operations.session import Workspace


class Cluster:
    """The cluster that a cluster.yml describes. Methods read the file afresh, print nothing and raise KdeployError.

    `on_event` receives progress, from any thread but one call at a time. `confirm` is asked before nodes or
    data are removed; without it, the method behaves as the command does in a script. `passphrase` encrypts the
    state, and defaults to KDEPLOY_STATE_PASSPHRASE or KDEPLOY_STATE_PASSPHRASE_FILE.
    """

    def __init__(
        self,
        path: str | PathLike[str] = "cluster.yml",
        *,
        on_event: Listener | None = None,
        confirm: Callable[[str], bool] | None = None,
        strict: bool = False,
        ssh_agent_auth: bool = False,
        passphrase: str | None = None,
        lock_timeout: float = 0,
    ) -> None:
        self.files = ClusterFiles(Path(path))
        self._listener: Listener = on_event or (lambda _: None)
        self._confirm = confirm
        self._strict, self._ssh_agent_auth = strict, ssh_agent_auth
        self._passphrase, self._lock_timeout = passphrase, lock_timeout

    def validate(self) -> "Reading":
        """Check the file offline. Problems are returned, not raised."""
        from kdeploy import config

        return config.read(self.files.config, strict=self._strict, ssh_agent_auth=self._ssh_agent_auth)

    def plan(self) -> Result:
        """The steps that `up` would run. Takes no lock and changes nothing."""
        from kdeploy.operations import converge

        return converge.plan(self._workspace())

    def up(
        self,
        *,
        yes: bool = False,
        remove: bool = True,
        recover_state: bool = False,
        drain_timeout: float | None = None,
    ) -> Result:
        """Make the cluster match the file, and return once it is usable."""
        from kdeploy.operations import converge
        from kdeploy.steps.context import DrainOptions

        consent = converge.Consent(yes, remove, self._confirm)
        return converge.up(
            self._workspace(), consent, DrainOptions(timeout=drain_timeout), recover=recover_state
        )

    def remove_node(
        self,
        *names: str,
        yes: bool = False,
        force: bool = False,
        dry_run: bool = False,
        keep_config: bool = False,
        drain_timeout: float | None = None,
    ) -> Result:
        """Take nodes, by name or address, out of the cluster and the file. `force` overrides a blocked drain."""
        from kdeploy.operations.converge import Consent
        from kdeploy.operations.remove_node import remove_nodes
        from kdeploy.steps.context import DrainOptions

        consent, drain = Consent(yes, confirm=self._confirm), DrainOptions(force, drain_timeout)
        return remove_nodes(self._workspace(), names, consent, drain, dry_run=dry_run, edit=not keep_config)

    def remove(self, *, yes: bool = False) -> Result:
        """Take the cluster down. Snapshots, images and users' volumes stay."""
        from kdeploy.operations import teardown

        return teardown.remove(self._workspace(), yes=yes, confirm=self._confirm)

    def recover_etcd(self, survivor: str) -> Result:
        """Rebuild etcd from one member's current data, after its quorum is lost."""
        from kdeploy.operations import recover_etcd

        return recover_etcd.recover(self._workspace(), survivor, confirm=self._confirm)

    def recover_state(self) -> Path:
        """Fetch the state file from the control-plane hosts, and write the kubeconfig."""
        from kdeploy.operations import recover_state

        return recover_state.recover(self._workspace())

    def unlock(self) -> list[str]:
        """Clear the hosts' locks, and return who held them."""
        from kdeploy.operations import recover_state

        return recover_state.unlock(self._workspace())

    def trust(self, name: str, *, fingerprint: str | None = None) -> str:
        """Accept the host key that a node shows now, and return its fingerprint."""
        from kdeploy.operations import recover_state

        return recover_state.trust(self._workspace(), name, fingerprint)

    def _workspace(self) -> "Workspace":
        config = self._load()
        from kdeploy.operations.session import Workspace
        from kdeploy.state.store import passphrase_from_environment

        passphrase = self._passphrase or passphrase_from_environment()
        return Workspace(config, self.files, self._listener, passphrase, self._lock_timeout)

    def _load(self) -> "ClusterConfig":
        from kdeploy.config import Role
        from kdeploy.config.reader import require_file

        require_file(self.files.config)
        reading = self.validate()
        try:
            config = reading.require(self.files.config)
        except InputError:
            # For a live cluster, dropping a role's last node is an unsafe change and not a slip of the pen.
            roles = {role for node in reading.nodes for role in node.roles}
            missing = [role for role in (Role.CONTROLPLANE, Role.ETCD) if role not in roles]
            if (
                missing
                and self.files.state.exists()
                and all(problem.key == "nodes" for problem in reading.errors)
            ):
                from kdeploy.plan.guards import last_of_role

                raise last_of_role(missing[0]) from None
            raise
        for problem in reading.problems:
            self._listener(Notice(problem.describe(self.files.config), warning=True))
        return config
