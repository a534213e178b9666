"""Plans the cleaning of hosts that are no longer part of a cluster."""

from collections.abc import Collection, Mapping

from kdeploy.plan import actions
from kdeploy.plan.graph import Graph, Plan
from kdeploy.plan.membership import Membership
from kdeploy.state.model import REMOVAL, Intent, Leftover, State

LAST_SNAPSHOT = "snapshot"
"""The key of a removal's intent that names the snapshot from before it."""


class TakeLastSnapshot(actions.Action):
    """Takes the snapshot from which a removed cluster can be brought back."""

    verb = "snapshot etcd"
    name: str


def plan_teardown(state: State, membership: Membership, reached: Collection[str], snapshot: str) -> Plan:
    """Plan `remove`: record the intent, then clean each host that answers.

    etcd's data is deleted if there is a last `snapshot`, and otherwise set aside.
    """
    graph, intent = Graph(), Intent(command=REMOVAL, details={LAST_SNAPSHOT: snapshot})
    noted = graph.add(
        None, actions.SaveState(state.but(intent=intent)), "record that the removal has started"
    )
    for record in membership.staying:
        if record.name in reached:
            action = actions.CleanHost(record.host_id, keep_etcd_data=not snapshot)
            graph.add(record.name, action, "the cluster is being removed", noted, isolated=True)
    return graph.finish()


def plan_leftovers(reached: Mapping[Leftover, bool | None], keeper: str | None) -> Plan:
    """Plan the cleaning of hosts that were down when they left, and whose addresses now answer.

    `reached` says of each whether it has snapshots, which `keeper` takes, or has None if another system answers
    there. The steps go by address, as a node may have taken the name.
    """
    graph, reason = Graph(), "the host was down when its node was removed"
    for leftover, has_snapshots in reached.items():
        place = leftover.login.place
        if has_snapshots is None:
            graph.add(
                place,
                actions.ForgetLeftover(leftover, clean=True),
                "the host at this address has nothing left of the node",
            )
            continue
        moved = graph.add(place, actions.MoveSnapshots(keeper), reason) if has_snapshots and keeper else None
        graph.add(place, actions.CleanHost(leftover.host_id), reason, moved)
    return graph.finish()


def plan_one(node: str, action: actions.Action, reason: str) -> Plan:
    """Plan a single step."""
    graph = Graph()
    graph.add(node, action, reason, isolated=True)
    return graph.finish()
