"""The phases that start API servers and elected components that are new or have stopped."""

from dataclasses import dataclass

from kdeploy.desired import layout
from kdeploy.desired.components.declaration import Tier
from kdeploy.plan import actions, drift, transactions
from kdeploy.plan.graph import ByNode, Step
from kdeploy.plan.run import Run


@dataclass(frozen=True)
class ApiSteps:
    """The steps after which the API can be used."""

    answers: Step
    """Some API server takes writes."""
    started: Step
    """Every API server runs."""
    by_node: ByNode
    """The API servers that this run starts."""

    def answers_for(self, node: str) -> Step:
        """Return the step after which a node can use the API. In a new cluster, its own server will do."""
        return self.by_node.get(node, self.answers) if self.answers is self.started else self.answers


def start_api_servers(run: Run, saved: Step, etcd_ready: Step, ready: ByNode) -> ApiSteps:
    """Start the API servers that are not ready, all together."""
    graph, started = run.graph, {}
    for name, node in run.nodes.items():
        for part in node.starts_of(Tier.API):
            last = graph.milestone("ready for its API server", etcd_ready, ready[name])
            proxy = (layout.API_PROXY, layout.API_SERVERS)
            if in_the_way := tuple(other for other in proxy if drift.installed(other, node.host)):
                last = graph.add(
                    name,
                    actions.Uninstall(in_the_way),
                    "the node's new API server needs the api-proxy's port",
                    last,
                )
            started[name] = transactions.start_part(graph, node, part, last)
    all_started = graph.milestone("API servers started", etcd_ready, *started.values())
    is_usable = run.plan_input.has_ready_api_server and not run.plan_input.observed.alarms
    return ApiSteps(saved if is_usable else all_started, all_started, started)


def start_controllers(run: Run, api: ApiSteps, ready: ByNode) -> Step:
    """Start the elected components that do not run. In an upgrade, they wait for `start_upgraded_controllers`."""
    started = [
        transactions.start_part(run.graph, node, part, ready[name], api.by_node.get(name, api.answers))
        for name, node in run.nodes.items()
        for part in node.starts_of(Tier.CONTROLLER)
    ]
    return run.graph.milestone("controllers started", *started)


def start_upgraded_controllers(run: Run, after: Step, ready: ByNode) -> Step:
    """Start the elected components that had to wait until every API server has the new version."""
    started = [
        transactions.start_part(run.graph, node, part, ready[name], after)
        for name, node in run.nodes.items()
        for part in node.waiting_starts
        if part.tier is Tier.CONTROLLER
    ]
    return run.graph.milestone("controllers started", after, *started)
