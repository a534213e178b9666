"""Plans the cleaning of hosts that are no longer part of a cluster."""

from collections.abc import Collection, Sequence

from kdeploy.model.observed import HostSeen
from kdeploy.plan import actions
from kdeploy.plan.graph import Graph, Plan
from kdeploy.plan.membership import Membership
from kdeploy.state.model import REMOVAL, Intent, Leftover, State


def plan_teardown(state: State, membership: Membership, reached: Collection[str]) -> Plan:
    """Plan `remove`: record the intent, then clean each host that answers, etcd's data included."""
    graph = Graph()
    noted = graph.add(None, actions.SaveState(state.but(intent=Intent(command=REMOVAL))), "note the removal")
    for record in membership.staying:
        if record.name in reached:
            action = actions.CleanHost(record.host_id, keep_etcd_data=False)
            graph.add(record.name, action, "the cluster is being removed", noted, isolated=True)
    return graph.finish()


def plan_leftovers(
    state: State, reached: Sequence[tuple[Leftover, HostSeen]], keeper: str | None, renewal: str | None
) -> Plan:
    """Plan the cleaning of hosts that were down when they were removed, and now answer.

    Their steps go by address, as a node may have taken the name. `keeper` takes their snapshots.

    `renewal` names the copies of the state that a removal's last step did not reach.
    """
    graph, reason = Graph(), "it was down when it was removed"
    for leftover, seen in reached:
        if seen.facts.identity and seen.facts.identity.host_id == leftover.host_id:
            address = leftover.login.address
            moved = (
                graph.add(address, actions.MoveSnapshots(keeper), reason)
                if seen.has_snapshots and keeper
                else None
            )
            graph.add(address, actions.CleanHost(leftover.host_id), reason, moved)
    if settled := [leftover for leftover, _ in reached]:
        remaining = tuple(leftover for leftover in state.leftovers if leftover not in settled)
        graph.add(
            None, actions.SaveState(state.but(leftovers=remaining)), "nothing is left to clean", *graph.steps
        )
    elif renewal:
        graph.add(None, actions.SaveState(state), renewal)
    return graph.finish()
