"""Which parts of a cluster a run may touch."""

from dataclasses import dataclass

from kdeploy.desired import layout
from kdeploy.model.observed import HostSeen
from kdeploy.plan.drift import Drift


@dataclass(frozen=True)
class Scope:
    membership_only: bool = False
    """Leave cluster.yml's other pending changes for `up`."""
    spares_control_plane: bool = False
    may_drain: bool = True
    only: frozenset[str] | None = None
    """The nodes of `--limit`. Add-ons belong to no node, so they wait too."""
    down: tuple[str, ...] = ()
    """Staying etcd and control-plane nodes that do not answer. The planner fills this in."""

    def covers(self, node: str) -> bool:
        return self.only is None or node in self.only

    def holds_back(self, name: str, drift: Drift) -> bool:
        """While a host is down, only repairs may stop something that works; for etcd, not even those."""
        return bool(self.down) and (name == layout.ETCD or not drift.damaged)

    def spares(self, name: str, host: HostSeen) -> bool:
        return self.spares_control_plane and name in (layout.ETCD, *layout.CONTROL_PLANE) and host.runs(name)


EVERYTHING = Scope()
MEMBERSHIP = Scope(membership_only=True)
