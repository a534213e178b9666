"""Plans the API servers, controller managers and schedulers."""

from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.errors import RefusedError
from kdeploy.plan import actions, drift, rolling
from kdeploy.plan.etcd import EtcdPlanner
from kdeploy.plan.graph import Graph
from kdeploy.plan.situation import Situation, Stages


def plan_control_plane(graph: Graph, stages: Stages, situation: Situation, etcd: EtcdPlanner) -> None:
    nodes = [record.name for record in situation.staying(Role.CONTROLPLANE) if record.name in situation.specs]
    _api_servers(graph, stages, situation, nodes, etcd)
    if not situation.membership_only:
        for name in (layout.CONTROLLER_MANAGER, layout.SCHEDULER):
            _controller(graph, stages, situation, nodes, name)


def _api_servers(
    graph: Graph, stages: Stages, situation: Situation, nodes: list[str], etcd: EtcdPlanner
) -> None:
    restarts = {}
    for node in nodes:
        host, spec = situation.observed.hosts[node], situation.specs[node].containers[layout.API_SERVER]
        found = drift.of_container(spec, host)
        if found and host.api_ready:
            restarts[node] = found
            stages.proxies_updated.after(stages.claimed[node])
        elif found:
            step = graph.add(node, actions.RunContainer(spec, found.exists), found.reason)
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

    if restarts and situation.down and etcd.live_leavers:
        raise RefusedError(
            f"removing a live etcd member restarts the API servers, which is unsafe while {situation.down[0]} is down",
            code="host_down",
            node=etcd.live_leavers[0],
            remedy=f"Bring {situation.down[0]} back, or run `kdeploy remove-node {situation.down[0]}` first.",
        )
    etcd_changes = etcd.changes_members or any(
        Role.ETCD in record.roles for record in situation.roster.leaving
    )
    if etcd_changes or not situation.membership_only:
        last = rolling.restart_in_turn(
            graph, situation, layout.API_SERVER, restarts, nodes, stages.proxies_updated
        )
        stages.apis_restarted.after(last)


def _controller(graph: Graph, stages: Stages, situation: Situation, nodes: list[str], name: str) -> None:
    restarts = {}
    started = graph.milestone(f"{name} started", stages.apis_restarted, stages.upgraded)
    for node in nodes:
        spec = situation.specs[node].containers[name]
        found = drift.of_container(spec, situation.observed.hosts[node])
        if found and found.running:
            restarts[node] = found
        elif found:
            action = actions.RunContainer(spec, found.exists)
            needs = (stages.claimed[node], stages.local_api.get(node), stages.upgraded, stages.writable)
            started.after(graph.add(node, action, found.reason, *needs))
    # Elected components have no quorum to keep, and a crashing one must not hold up its own repair.
    stages.controllers_restarted.after(rolling.restart_in_turn(graph, situation, name, restarts, (), started))
    if not stages.upgraded:  # which itself waits for the old API servers to stop
        stages.apis_stopped.after(started)
