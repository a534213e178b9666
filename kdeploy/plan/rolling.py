"""Starts a replicated component everywhere at once, but restarts it one node at a time."""

from collections.abc import Collection, Mapping

from kdeploy.desired import layout
from kdeploy.plan.actions import RunContainer
from kdeploy.plan.drift import Drift
from kdeploy.plan.graph import Graph, Step
from kdeploy.plan.situation import Situation


def holds(graph: Graph, situation: Situation, node: str, name: str, drift: Drift) -> bool:
    """While a host is down, only repairs may stop something that works; for etcd, not even those."""
    if not situation.down or (drift.damaged and name != layout.ETCD):
        return False
    graph.held.append(f"restarting {name} on {node}")
    return True


def restart_in_turn(
    graph: Graph,
    situation: Situation,
    name: str,
    drifts: Mapping[str, Drift],
    copies: Collection[str],
    after: Step,
) -> Step:
    """Returns the last step. `copies` are the nodes that run the component by then."""
    fewest_safe = {layout.ETCD: 3, layout.API_SERVER: 2}.get(name, 0)
    outage = f"; with {len(copies)} of it, this is a short outage" if len(copies) < fewest_safe else ""
    for node, drift in drifts.items():
        if not holds(graph, situation, node, name, drift):
            peers = tuple(other for other in copies if other != node and other in situation.observed.hosts)
            action = RunContainer(situation.specs[node].containers[name], replaces=True, peers=peers)
            after = graph.add(node, action, drift.reason + outage, after)
    return after
