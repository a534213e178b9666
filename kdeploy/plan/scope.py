"""Which parts of a cluster a run may touch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scope:
    membership_only: bool = False
    """Change only what has to follow when nodes come or go."""
    joining: frozenset[str] = frozenset()
    """With `membership_only`: the nodes that come, and so get everything."""
    spares_control_plane: bool = False
    """For `--update-only`: replace no etcd or control-plane container that runs."""
    may_drain: bool = True
    only: frozenset[str] | None = None
    """The nodes of `--limit`. Add-ons belong to no node, so they wait too."""
    down: tuple[str, ...] = ()
    """Staying etcd and control-plane nodes that do not answer. The planner fills this in."""

    def only_follows(self, node: str) -> bool:
        """Whether a node changes only as far as the coming and going of others requires."""
        return self.membership_only and node not in self.joining

    def covers(self, node: str) -> bool:
        return self.only is None or node in self.only


EVERYTHING = Scope()
MEMBERSHIP = Scope(membership_only=True)
