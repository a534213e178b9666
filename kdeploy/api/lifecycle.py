"""Creating, changing and removing a cluster."""

from kdeploy.api.base import ClusterBase
from kdeploy.results import Result


class Lifecycle(ClusterBase):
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
