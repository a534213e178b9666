"""The daily work: reboots, drains, restarts, logs, commands on the hosts and etcd's upkeep."""

from collections.abc import Callable, Iterator

from kdeploy.api.base import ClusterBase, Names, as_names
from kdeploy.model.reports import Defragmentation, EtcdReport, ExecResult, HostOutput
from kdeploy.model.results import Result

LOG_LINES = 200


class Maintenance(ClusterBase):
    def reboot(
        self,
        *nodes: str,
        run: str | None = None,
        if_required: bool = False,
        drain: bool = True,
        drain_timeout: float | None = None,
        yes: bool = False,
        dry_run: bool = False,
    ) -> Result:
        """Drain, reboot, prove and uncordon the named nodes, or all, in turn. Called again, it goes on.

        `run` is a shell command for root, after the drain. `if_required` reboots only hosts that ask for it.
        """
        from kdeploy.features.converge.consent import Consent
        from kdeploy.features.maintenance import reboot
        from kdeploy.features.maintenance.planner import RebootRequest
        from kdeploy.steps.context import DrainOptions

        request, consent = RebootRequest(nodes, run, if_required, drain), Consent(yes, confirm=self._confirm)
        draining = DrainOptions(timeout=drain_timeout)
        return reboot.reboot(self._applied_options(), request, consent, draining, dry_run=dry_run)

    def cancel_reboot(self) -> Result:
        """Forget a round of reboots that has stopped halfway."""
        from kdeploy.features.maintenance import reboot

        return reboot.cancel(self._applied_options())

    def drain(self, node: str, *, force: bool = False, drain_timeout: float | None = None) -> Result:
        """Cordon a node and move its pods. `force` also evicts pods that lose data; budgets always hold."""
        from kdeploy.features.maintenance import cordons
        from kdeploy.steps.context import DrainOptions

        return cordons.drain_node(self._applied_options(), node, DrainOptions(force, drain_timeout))

    def uncordon(self, node: str) -> Result:
        """Let a node take pods again, whoever cordoned it."""
        from kdeploy.features.maintenance import cordons

        return cordons.uncordon_node(self._applied_options(), node)

    def restart(self, component: str, *nodes: str) -> Result:
        """Restart a component as it is, on the named nodes or on all, in turn."""
        from kdeploy.features.maintenance import components

        return components.restart(self._applied_options(), component, nodes)

    def logs(
        self, node: str, component: str, *, tail: int = LOG_LINES, follow: bool = False
    ) -> Iterator[str]:
        """The last lines of a component's log, and with `follow` each new one."""
        from kdeploy.features.maintenance import components

        return components.logs(self._applied_options(), node, component, tail=int(tail), follow=follow)

    def exec(
        self,
        *command: str,
        limit: Names | None = None,
        root: bool = False,
        timeout: float | None = None,
        on_output: Callable[[HostOutput], None] = lambda _: None,
    ) -> ExecResult:
        """Run a program with its arguments on all hosts, or those in `limit`. Failures are returned, not raised.

        No shell reads the words. Each host has `timeout` seconds, and `on_output` is called as it finishes.
        """
        from kdeploy.features.maintenance import execute

        request = execute.ExecRequest(command, None if limit is None else as_names(limit), root, timeout)
        return execute.execute(self._applied_options(files_nodes=True), request, on_output)

    def etcd_status(self) -> EtcdReport:
        """Each member's health, size and alarms. What is unhealthy is returned, not raised."""
        from kdeploy.features.maintenance import etcd_care

        return etcd_care.status(self._applied_options())

    def move_etcd_data(self, folder: str, *nodes: str) -> Result:
        """Move etcd's data into `folder` on the named nodes' hosts, or on all, one member at a time."""
        from kdeploy.features.maintenance import etcd_move

        return etcd_move.move_data(self._applied_options(), folder, nodes)

    def defragment_etcd(self, *, compact: bool = True) -> Defragmentation:
        """Give etcd's unused space back, one member at a time. `compact` first drops its history."""
        from kdeploy.features.maintenance import etcd_care

        return etcd_care.defragment(self._applied_options(), compact=compact)
