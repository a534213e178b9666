"""Starts a replicated component everywhere at once, but restarts it one node at a time."""

from collections.abc import Collection, Mapping

from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.plan.actions import RunContainer
from kdeploy.plan.drift import Drift
from kdeploy.plan.graph import Graph, Step
from kdeploy.plan.inputs import PlanInput


def has_outage(name: str, copies: int) -> bool:
    """Whether the API stops while one of a component's copies does."""
    return copies < COMPONENTS[name].copies_for_no_outage


def holds(graph: Graph, given: PlanInput, node: str, name: str, drift: Drift) -> bool:
    if is_held := given.scope.covers(node) and given.scope.holds_back(name, drift):
        graph.held.append(f"restarting {name} on {node}")
    return is_held


def run(
    graph: Graph, given: PlanInput, node: str, action: RunContainer, reason: str, *needs: Step | None
) -> Step:
    """Adds the step, unless the scope spares that container."""
    if not given.scope.spares(action.container.name, given.observed.hosts[node]):
        return graph.add(node, action, reason, *needs)
    return graph.leave(node, action, reason, *needs)


def restart_in_turn(
    graph: Graph,
    given: PlanInput,
    name: str,
    drifts: Mapping[str, Drift],
    copies: Collection[str],
    after: Step,
) -> Step:
    """Returns the last step. `copies` are the nodes that run the component by then."""
    pauses = has_outage(name, len(copies))
    outage = f"; the API will be down for a few seconds, as too few nodes run {name}" if pauses else ""
    for node, drift in drifts.items():
        if not holds(graph, given, node, name, drift):
            peers = tuple(other for other in copies if other != node and other in given.observed.hosts)
            action = RunContainer(
                given.specs[node].containers[name], replaces=True, peers=peers, pauses_api=pauses
            )
            after = run(graph, given, node, action, drift.reason + outage, after)
    return after
