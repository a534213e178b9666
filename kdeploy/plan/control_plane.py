"""Plans the API servers, controller managers and schedulers."""

from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.desired.components.declaration import Restart
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.plan import actions, drift, rolling
from kdeploy.plan.etcd import EtcdPlanner
from kdeploy.plan.graph import Graph
from kdeploy.plan.inputs import PlanInput
from kdeploy.plan.stages import Stages
from kdeploy.support.errors import RefusedError

ELECTED = tuple(name for name, component in COMPONENTS.items() if component.restart is Restart.ELECTED)


def plan_control_plane(graph: Graph, stages: Stages, given: PlanInput, etcd: EtcdPlanner) -> None:
    nodes = [record.name for record in given.staying(Role.CONTROLPLANE) if record.name in given.specs]
    _api_servers(graph, stages, given, nodes, etcd)
    if not given.scope.membership_only:
        for name in ELECTED:
            _elected(graph, stages, given, name)


def _api_servers(graph: Graph, stages: Stages, given: PlanInput, nodes: list[str], etcd: EtcdPlanner) -> None:
    restarts = {}
    for node in nodes:
        host, spec = given.observed.hosts[node], given.specs[node].containers[layout.API_SERVER]
        found = drift.of_container(spec, host)
        if found and host.api_ready:
            restarts[node] = found
            stages.proxies_updated.after(stages.claimed[node])
        elif found:
            step = rolling.run(graph, given, node, actions.RunContainer(spec, found.exists), found.reason)
            stages.local_api[node] = step.after(stages.etcd_grown, stages.claimed[node])
            stages.apis_started.after(step)
            if in_the_way := tuple(
                n for n in (layout.API_PROXY, layout.API_SERVERS) if drift.installed(n, host)
            ):
                reason = "the API server takes its port"
                step.after(
                    graph.add(
                        node, actions.Uninstall(in_the_way), reason, stages.etcd_grown, stages.claimed[node]
                    )
                )

    if restarts and given.scope.down and etcd.live_leavers:
        raise RefusedError(
            f"removing a live etcd member restarts the API servers, "
            f"which is unsafe while {given.scope.down[0]} is down",
            code="host_down",
            node=etcd.live_leavers[0],
            remedy=f"Bring {given.scope.down[0]} back, or run `kdeploy remove-node {given.scope.down[0]}` first.",
        )
    etcd_changes = etcd.changes_members or any(
        Role.ETCD in record.roles for record in given.membership.leaving
    )
    if etcd_changes or not given.scope.membership_only:
        last = rolling.restart_in_turn(
            graph, given, layout.API_SERVER, restarts, nodes, stages.proxies_updated
        )
        stages.apis_restarted.after(last)


def _elected(graph: Graph, stages: Stages, given: PlanInput, name: str) -> None:
    restarts = {}
    started = graph.milestone(f"{name} started", stages.apis_restarted, stages.upgraded)
    for node in (node for node, spec in given.specs.items() if name in spec.containers):
        spec = given.specs[node].containers[name]
        found = drift.of_container(spec, given.observed.hosts[node])
        if found and found.running:
            restarts[node] = found
        elif found:
            action = actions.RunContainer(spec, found.exists)
            needs = (stages.claimed[node], stages.local_api.get(node), stages.upgraded, stages.writable)
            started.after(graph.add(node, action, found.reason, *needs))
    # Elected components have no quorum to keep, and a crashing one must not hold up its own repair.
    stages.controllers_restarted.after(rolling.restart_in_turn(graph, given, name, restarts, (), started))
    if not stages.upgraded:  # which itself waits for the old API servers to stop
        stages.apis_stopped.after(started)
