"""Plans reboots, restarts and defragmentation: one node after another, in the order that keeps a cluster serving."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from kdeploy.desired import layout
from kdeploy.desired.model import NodeSpec
from kdeploy.features.maintenance import actions
from kdeploy.plan.actions import ClearEtcdAlarms, Vacate
from kdeploy.plan.graph import Graph, Plan, Step
from kdeploy.plan.rolling import has_outage

Specs = Mapping[str, NodeSpec]
REPLICATED = (layout.ETCD, layout.API_SERVER)


@dataclass(frozen=True)
class RebootRequest:
    nodes: tuple[str, ...] = ()
    command: str | None = None
    if_required: bool = False
    drain: bool = True


def plan_reboots(
    specs: Specs, nodes: Sequence[str], begun: Collection[str], request: RebootRequest, run: str, batch: int
) -> Plan:
    """`begun` are the nodes that an earlier run has already told to reboot. They finish first."""
    graph = Graph()
    critical = [spec for spec in specs.values() if spec.record.is_critical]
    control_plane = tuple(spec for spec in critical if layout.API_SERVER in spec.containers)

    def turn(node: str, last: Step | None) -> Step:
        spec, peers = specs[node], tuple(peer for peer in critical if peer.record.name != node)
        if request.drain and node not in begun:
            last = graph.add(node, Vacate(control_plane), "its host reboots", last)
        if request.command and node not in begun:
            last = graph.add(node, actions.RunCommand(request.command, run), "given with --run", last)
        pauses = any(_pauses(specs, name) for name in REPLICATED if name in spec.containers)
        reason = (
            "it was under way" if node in begun else "if it needs one" if request.if_required else "asked for"
        )
        reason += "; the API will be down meanwhile, as too few nodes run etcd or an API server" * pauses
        last = graph.add(node, actions.Reboot(spec, peers, request.if_required, pauses), reason, last)
        last = graph.add(node, actions.ProveNode(spec), "before the next node's turn", last)
        return graph.add(node, actions.Reopen(), "its turn is over", last)

    resumed = graph.milestone("resumed", *(turn(node, None) for node in nodes if node in begun))
    _in_turn([specs[node] for node in nodes if node not in begun], batch, turn, resumed)
    return graph.finish()


def plan_restarts(specs: Specs, name: str, nodes: Sequence[str], batch: int) -> Plan:
    graph, pauses = Graph(), _pauses(specs, name)
    copies = [node for node, spec in specs.items() if name in spec.containers and name in REPLICATED]
    reason = "asked for" + f"; the API will be down for a few seconds, as too few nodes run {name}" * pauses

    def turn(node: str, last: Step | None) -> Step:
        peers = tuple(other for other in copies if other != node)
        return graph.add(
            node, actions.RestartContainer(specs[node].containers[name], peers, pauses), reason, last
        )

    _in_turn([specs[node] for node in nodes], batch, turn, None)
    return graph.finish()


def plan_runtime_restarts(specs: Specs, nodes: Sequence[str], batch: int) -> Plan:
    graph = Graph()

    def turn(node: str, last: Step | None) -> Step:
        return graph.add(node, actions.RestartRuntime(), "asked for", last)

    _in_turn([specs[node] for node in nodes], batch, turn, None)
    return graph.finish()


def plan_defragmentation(members: Sequence[str], *, compact: bool, is_full: bool) -> Plan:
    """`members` ends with the leader."""
    graph, pauses = Graph(), has_outage(layout.ETCD, len(members))
    last = graph.add(None, actions.CompactEtcd(), "drop its history") if compact else None
    reason = "free its unused space" + "; the API waits meanwhile, as too few nodes run etcd" * pauses
    for node in members:
        last = graph.add(node, actions.Defragment(pauses), reason, last)
    if is_full:
        graph.add(None, ClearEtcdAlarms(), "it is full, and refuses writes", last)
    return graph.finish()


def _pauses(specs: Specs, name: str) -> bool:
    return has_outage(name, sum(name in spec.containers for spec in specs.values()))


def _in_turn(
    specs: Sequence[NodeSpec], batch: int, turn: Callable[[str, Step | None], Step], last: Step | None
) -> None:
    """etcd and control-plane nodes singly, then workers in batches. No batch starts before one node has passed."""
    workers: list[Step] = []
    for index, spec in enumerate(sorted(specs, key=lambda spec: not spec.record.is_critical)):
        if spec.record.is_critical or not index:
            last = turn(spec.record.name, last)
        else:
            workers.append(turn(spec.record.name, last if len(workers) < batch else workers[-batch]))
