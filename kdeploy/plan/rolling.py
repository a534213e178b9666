"""Starts a replicated component everywhere at once, but restarts it one node at a time."""

from collections.abc import Collection, Mapping

from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.model.results import StepReport
from kdeploy.plan.actions import RunContainer
from kdeploy.plan.drift import Drift
from kdeploy.plan.graph import Graph, Step
from kdeploy.plan.inputs import PlanInput


def holds(graph: Graph, given: PlanInput, node: str, name: str, drift: Drift) -> bool:
    if is_held := given.scope.holds_back(name, drift):
        graph.held.append(f"restarting {name} on {node}")
    return is_held


def run(
    graph: Graph, given: PlanInput, node: str, action: RunContainer, reason: str, *needs: Step | None
) -> Step:
    """Adds the step, unless the scope spares that container."""
    if not given.scope.spares(action.container.name, given.observed.hosts[node]):
        return graph.add(node, action, reason, *needs)
    graph.spared.append(StepReport(node, action.title, reason))
    return graph.milestone("spared", *needs)


def restart_in_turn(
    graph: Graph,
    given: PlanInput,
    name: str,
    drifts: Mapping[str, Drift],
    copies: Collection[str],
    after: Step,
) -> Step:
    """Returns the last step. `copies` are the nodes that run the component by then."""
    has_outage = len(copies) < COMPONENTS[name].copies_for_no_outage
    outage = f"; the API will be down for a few seconds, as too few nodes run {name}" if has_outage else ""
    for node, drift in drifts.items():
        if not holds(graph, given, node, name, drift):
            peers = tuple(other for other in copies if other != node and other in given.observed.hosts)
            action = RunContainer(given.specs[node].containers[name], replaces=True, peers=peers)
            after = run(graph, given, node, action, drift.reason + outage, after)
    return after
