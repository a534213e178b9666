"""Adding, replacing and removing nodes."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from kdeploy.api.base import AnyPath, ClusterBase
from kdeploy.api.readiness import readiness
from kdeploy.model.findings import skipped
from kdeploy.model.results import Result
from kdeploy.support.errors import InputError

if TYPE_CHECKING:
    from kdeploy.engine.run_options import RunOptions
    from kdeploy.features.hosts.intake import Readiness
    from kdeploy.features.nodes.join import JoinRequest


class Nodes(ClusterBase):
    def add_node(
        self,
        *hosts: str,
        name: str | None = None,
        pool: str | None = None,
        internal_address: str | None = None,
        host_key: str | None = None,
        dry_run: bool = False,
        keep_config: bool = False,
        bundle: AnyPath | None = None,
        skip_checks: Iterable[str] = (),
        custom_certs: bool = False,
        cert_dir: AnyPath | None = None,
        wait_for_hosts: float = 0,
        prepare: bool = False,
        system_packages: bool = False,
        docker_repository: str | None = None,
        firewall: bool = False,
    ) -> Result:
        """Join hosts, each given as `[USER@]HOST[:PORT][=ROLE,...]`, and write their entries. Other edits wait.

        A host that is a node already is no error. The last five arguments are those of `up`.
        """
        from kdeploy.features.nodes import add_node
        from kdeploy.features.nodes.join import JoinRequest

        waiting = readiness(
            wait_for_hosts=wait_for_hosts,
            prepare=prepare,
            system_packages=system_packages,
            docker_repository=docker_repository,
            firewall=firewall,
        )
        keys = _given(hostname_override=name, pool=pool, internal_address=internal_address, host_key=host_key)
        options = self._applied_options(bundle, pulls=True)
        newcomers = add_node.find_newcomers(options, hosts, keys, edit=self._may_edit(keep_config))
        request = JoinRequest(
            newcomers, skipped(skip_checks), self._cert_dir(custom_certs, cert_dir), dry_run
        )
        return _once_ready(
            options, request, waiting, "add-node", lambda ready: add_node.add_nodes(ready, request)
        )

    def replace_node(
        self,
        name: str,
        host: str,
        *,
        internal_address: str | None = None,
        host_key: str | None = None,
        yes: bool = False,
        force: bool = False,
        drain_timeout: float | None = None,
        dry_run: bool = False,
        keep_config: bool = False,
        bundle: AnyPath | None = None,
        skip_checks: Iterable[str] = (),
        custom_certs: bool = False,
        cert_dir: AnyPath | None = None,
        wait_for_hosts: float = 0,
        prepare: bool = False,
        system_packages: bool = False,
        docker_repository: str | None = None,
        firewall: bool = False,
    ) -> Result:
        """Give a live or dead node's name, roles and pool to the host `[USER@]ADDRESS[:PORT]`, and write its entry.

        `force` overrides a blocked drain. The last five arguments are those of `up`.
        """
        from kdeploy.features.converge.consent import Consent
        from kdeploy.features.nodes.join import JoinRequest
        from kdeploy.features.nodes.replace_node import replace_node
        from kdeploy.features.nodes.successor import find_successor
        from kdeploy.steps.context import DrainOptions

        waiting = readiness(
            wait_for_hosts=wait_for_hosts,
            prepare=prepare,
            system_packages=system_packages,
            docker_repository=docker_repository,
            firewall=firewall,
        )
        consent, drain = Consent(yes, confirm=self._confirm), DrainOptions(force, drain_timeout)
        keys = _given(internal_address=internal_address, host_key=host_key)
        options = self._applied_options(bundle, pulls=True)
        successor = find_successor(options, name, host, keys, edit=self._may_edit(keep_config))
        request = JoinRequest(
            successor, skipped(skip_checks), self._cert_dir(custom_certs, cert_dir), dry_run
        )
        return _once_ready(
            options,
            request,
            waiting,
            "replace-node",
            lambda ready: replace_node(ready, request, consent, drain),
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
        """Take nodes, by name, address or pool, out of the cluster and the file. `force` overrides a blocked drain."""
        from kdeploy.features.converge.consent import Consent
        from kdeploy.features.nodes.remove_node import remove_nodes
        from kdeploy.steps.context import DrainOptions

        consent, drain = Consent(yes, confirm=self._confirm), DrainOptions(force, drain_timeout)
        edit = self._may_edit(keep_config)
        return remove_nodes(self._applied_options(), names, consent, drain, dry_run=dry_run, edit=edit)

    def reset_host(self, address: str, *, forget: bool = False, yes: bool = False) -> Result:
        """Clean a host that is no node of a live cluster. `forget` gives up a removed one that is gone for good."""
        from kdeploy.features.nodes.reset_host import reset_host

        return reset_host(self._applied_options(), address, forget=forget, yes=yes, confirm=self._confirm)

    def _may_edit(self, keep_config: bool) -> bool:
        return self.files.has_file and not keep_config


def _given(**keys: str | None) -> dict[str, str]:
    return {key: value for key, value in keys.items() if value}


def _once_ready(
    options: "RunOptions",
    request: "JoinRequest",
    waiting: "Readiness",
    command: str,
    join: "Callable[[RunOptions], Result]",
) -> Result:
    """Wait for the newcomers' hosts and prepare them, as far as that is wanted. Then join them."""
    from kdeploy.engine.execution import StepLog
    from kdeploy.features.hosts.intake import make_ready

    if request.dry_run and waiting.prepare:
        raise InputError(
            "--dry-run changes no host, so you cannot use it with --prepare",
            remedy="Give only one of the two.",
        )
    options = options.with_own_entries(request.newcomers.nodes)
    with StepLog() as log:
        options, prepared = make_ready(options, request.newcomers.names, waiting, command)
        log.add(prepared)
        return log.add(join(options))
