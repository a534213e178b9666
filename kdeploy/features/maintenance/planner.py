"""Plans reboots, restarts and defragmentation: one node after another, in the order that keeps a cluster serving."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from kdeploy.desired import layout
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.desired.model import NodeSpec
from kdeploy.features.maintenance import actions
from kdeploy.plan.actions import SnapshotEtcd, Vacate
from kdeploy.plan.graph import Graph, Plan, Step
from kdeploy.plan.rollout import outage_note, pauses_api, roll_out

Specs = Mapping[str, NodeSpec]
REPLICATED = tuple(name for name, component in COMPONENTS.items() if component.copies_for_no_outage)


@dataclass(frozen=True)
class RebootRequest:
    """The arguments of `reboot`."""

    nodes: tuple[str, ...] = ()
    command: str | None = None
    if_required: bool = False
    drain: bool = True


def plan_reboots(
    specs: Specs, nodes: Sequence[str], begun: Collection[str], request: RebootRequest, run: str, batch: int
) -> Plan:
    """Plan a round of reboots. `begun` are the nodes that an earlier run has already told to reboot."""
    graph = Graph()
    critical = [spec for spec in specs.values() if spec.record.is_critical]
    control_plane = tuple(spec for spec in critical if layout.API_SERVER in spec.containers)

    def turn(node: str, last: Step | None) -> Step:
        spec, peers = specs[node], tuple(peer for peer in critical if peer.record.name != node)
        if request.drain and node not in begun:
            last = graph.add(node, Vacate(control_plane), "the host is about to reboot", last)
        if request.command and node not in begun:
            last = graph.add(node, actions.RunCommand(request.command, run), "given with --run", last)
        pauses = any(_causes_outage(specs, name) for name in REPLICATED if name in spec.containers)
        reason = (
            "an earlier run started this reboot"
            if node in begun
            else "if the host needs a reboot"
            if request.if_required
            else "asked for"
        )
        reason += (
            "; the API will be down during the reboot, because too few nodes run etcd or an API server"
            * pauses
        )
        last = graph.add(node, actions.Reboot(spec, peers, request.if_required, pauses), reason, last)
        last = graph.add(node, actions.ProveNode(spec), "check the node before the next one reboots", last)
        return graph.add(node, actions.Reopen(), "the node is healthy again", last)

    roll_out(graph, [specs[node].record for node in nodes], turn, batch=batch, unfinished=begun)
    return graph.finish()


def plan_restarts(specs: Specs, name: str, nodes: Sequence[str], batch: int) -> Plan:
    """Plan the restart of one component, as it is, on each of `nodes`."""
    graph, pauses = Graph(), _causes_outage(specs, name)
    copies = [node for node, spec in specs.items() if name in spec.containers and name in REPLICATED]
    reason = "asked for" + outage_note(name, len(copies))

    def turn(node: str, last: Step | None) -> Step:
        peers = tuple(other for other in copies if other != node)
        return graph.add(
            node, actions.RestartContainer(specs[node].containers[name], peers, pauses), reason, last
        )

    roll_out(graph, [specs[node].record for node in nodes], turn, batch=batch)
    return graph.finish()


def plan_runtime_restarts(specs: Specs, nodes: Sequence[str], batch: int) -> Plan:
    """Plan the restart of the pod runtime on each of `nodes`."""
    graph = Graph()

    def turn(node: str, last: Step | None) -> Step:
        return graph.add(node, actions.RestartRuntime(), "asked for", last)

    roll_out(graph, [specs[node].record for node in nodes], turn, batch=batch)
    return graph.finish()


def plan_data_moves(specs: Specs, nodes: Sequence[str], folder: str) -> Plan:
    """Plan a snapshot, and then the move of etcd's data on each of `nodes`."""
    graph, members = Graph(), [node for node, spec in specs.items() if layout.ETCD in spec.containers]
    reason, pauses = (
        f"to {folder}{outage_note(layout.ETCD, len(members))}",
        _causes_outage(specs, layout.ETCD),
    )

    def turn(node: str, last: Step | None) -> Step:
        peers = tuple(other for other in members if other != node)
        return graph.add(
            node,
            actions.MoveEtcdData(specs[node].containers[layout.ETCD], folder, peers, pauses),
            reason,
            last,
        )

    if nodes:
        snapshot = graph.add(nodes[0], SnapshotEtcd(), "before the data moves")
        roll_out(graph, [specs[node].record for node in nodes], turn, snapshot)
    return graph.finish()


def _causes_outage(specs: Specs, name: str) -> bool:
    """Return whether the API stops while one copy of a component does."""
    return pauses_api(name, sum(name in spec.containers for spec in specs.values()))
