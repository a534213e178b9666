"""Plans the compaction of etcd's history, and the defragmentation of its members' files."""

from collections.abc import Sequence

from kdeploy.desired import layout
from kdeploy.model.results import Impact
from kdeploy.plan.actions import Action, ClearEtcdAlarms
from kdeploy.plan.graph import Graph, Plan
from kdeploy.plan.rollout import pauses_api


class CompactEtcd(Action):
    """Drops etcd's history of revisions."""

    verb = "compact etcd"


class Defragment(Action):
    """Frees the unused space in one member's database."""

    verb = "defragment etcd"
    pauses_api: bool

    def impact(self, node: str) -> Impact:
        return Impact(pauses_api=self.pauses_api)


def plan_defragmentation(members: Sequence[str], *, compact: bool, is_full: bool) -> Plan:
    """Plan the defragmentation of `members`, in their order."""
    graph, pauses = Graph(), pauses_api(layout.ETCD, len(members))
    last = graph.add(None, CompactEtcd(), "delete etcd's history") if compact else None
    reason = (
        "free the unused space in the member's database"
        + "; API requests pause meanwhile, because too few nodes run etcd" * pauses
    )
    for node in members:
        last = graph.add(node, Defragment(pauses), reason, last)
    if is_full:
        graph.add(None, ClearEtcdAlarms(), "etcd is full and refuses writes", last)
    return graph.finish()
