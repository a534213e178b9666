"""What every method of `Cluster` starts from."""

from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kdeploy.api.offline import manifest_problems
from kdeploy.model.events import Listener, Notice
from kdeploy.model.files import ClusterFiles
from kdeploy.support.errors import InputError

if TYPE_CHECKING:
    from kdeploy.config import ClusterConfig, Problem, Reading
    from kdeploy.config.reader import Check
    from kdeploy.engine.run_options import RunOptions

AnyPath = str | PathLike[str]
Names = str | Iterable[str]


def as_names(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


class ClusterBase:
    def __init__(
        self,
        path: AnyPath = "cluster.yml",
        *,
        config: "ClusterConfig | Mapping[str, Any] | None" = None,
        on_event: Listener | None = None,
        confirm: Callable[[str], bool] | None = None,
        strict: bool = False,
        ssh_agent_auth: bool = False,
        passphrase: str | None = None,
        lock_timeout: float = 0,
    ) -> None:
        self.files = ClusterFiles(Path(path))
        self._given = config
        self._listener: Listener = on_event or (lambda _: None)
        self._confirm = confirm
        self._strict, self._ssh_agent_auth = strict, ssh_agent_auth
        self._passphrase, self._lock_timeout = passphrase, lock_timeout
        self._warnings: tuple[Problem, ...] = ()

    def validate(self) -> "Reading":
        """Check the file offline. Problems are returned, not raised."""
        return self._read(manifest_problems).noting_end_of_life()

    def _read(self, also: "Check | None" = None) -> "Reading":
        from kdeploy.config import reader

        settings: dict[str, Any] = {
            "strict": self._strict,
            "ssh_agent_auth": self._ssh_agent_auth,
            "also": also,
        }
        if self._given is None:
            return reader.read(self.files.config, **settings)
        return reader.read_given(self._given, self.files.config.parent, **settings)

    def _options(self, bundle: AnyPath | None = None, *, pulls: bool = True) -> "RunOptions":
        """A method that neither pulls nor sets a host up to pull does without the registries' logins."""
        config = self._load(pulls)
        from kdeploy.engine.run_options import RunOptions
        from kdeploy.state.store import passphrase_from_environment

        passphrase = self._passphrase or passphrase_from_environment()
        opened = None
        if bundle:
            from kdeploy.features.airgap.images import open_bundle

            opened = open_bundle(Path(bundle))
        return RunOptions(
            config, self.files, self._listener, passphrase, self._lock_timeout, opened, self._warnings
        )

    def _load(self, pulls: bool) -> "ClusterConfig":
        from kdeploy.config import Kind, Role
        from kdeploy.config.reader import require_file

        if self._given is None:
            require_file(self.files.config)
        source = self.files.config if self._given is None else "the given config"
        reading = self._read() if pulls else self._read().without_absent_logins()
        try:
            config = reading.require(source)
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
        self._warnings = tuple(reading.problems)
        for problem in reading.problems:
            if not (problem.is_choice or problem.kind is Kind.ABSENT):
                self._listener(Notice(problem.describe(source), warning=True))
        return config
