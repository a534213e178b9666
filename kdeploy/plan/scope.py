"""Which parts of a cluster a run may touch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scope:
    membership_only: bool = False
    """Change only what has to follow when nodes come or go."""
    spares_control_plane: bool = False
    """For `--update-only`: replace no etcd or control-plane container that runs."""
    may_drain: bool = True
    only: frozenset[str] | None = None
    """The nodes of `--limit`. Add-ons belong to no node, so they wait too."""
    down: tuple[str, ...] = ()
    """Staying etcd and control-plane nodes that do not answer. The planner fills this in."""

    def covers(self, node: str) -> bool:
        return self.only is None or node in self.only


EVERYTHING = Scope()
MEMBERSHIP = Scope(membership_only=True)
