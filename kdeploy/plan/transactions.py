"""Plans a node's transaction: its changes one after another, and then a commit.

Each step keeps a rollback copy on the host before it changes its part. If one fails, every part that has such a
copy is rolled back. The commit deletes the copies.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from kdeploy.config import Role
from kdeploy.desired.model import NodeSpec
from kdeploy.plan import actions, drift
from kdeploy.plan.graph import ByNode, Graph, Step
from kdeploy.plan.inputs import PlanInput
from kdeploy.plan.node_changes import NodeChanges, Round
from kdeploy.plan.part_changes import PartChange
from kdeploy.plan.rollout import roll_out
from kdeploy.plan.run import Run


def restart_nodes(
    run: Run,
    round_: Round,
    ready: ByNode,
    *after: Step | None,
    started: ByNode | None = None,
    then: Callable[[str, Step], Step] = lambda _, committed: committed,
) -> Step:
    """Roll out one round's transactions. A node's turn also waits for its step in `ready`, and ends with `then`.

    From its kubelet's round on, it waits for its step in `started` too. Before that, a kubelet that cannot start
    does not hold up a change of etcd or the control plane.
    """
    graph, scope = run.graph, run.plan_input.scope

    def turn(name: str, last: Step | None) -> Step:
        node = run.nodes[name]
        own = started[name] if started and round_ >= node.kubelets_round else None
        parts, start = node.transactions.get(round_, ()), graph.milestone("its turn", last, ready[name], own)
        if round_ is Round.ETCD and node.starts_in_transaction:  # the API server's start belongs to it too
            return then(name, _change_parts(graph, run.plan_input, node.spec, parts, start)[0])
        earlier = _uncommitted(node, round_)
        return then(name, change_node(graph, run.plan_input, node.spec, parts, start, earlier))

    def urgency(node: NodeChanges) -> tuple[int, ...]:
        """A bad file shows only where it is read, so the nodes with the most readers go first."""
        readers = sum(part.reads_files for part in node.transactions.get(round_, ()))
        return not scope.covers(node.name), -readers, Role.ETCD not in node.spec.record.roles

    changing = [n for n in run.nodes.values() if round_ in n.transactions or _uncommitted(n, round_)]
    return roll_out(
        graph,
        [node.spec.record for node in sorted(changing, key=urgency)],
        turn,
        graph.milestone("ready to restart", *after),
        batch=run.plan_input.desired.worker_batch,
        unfinished={node.name for node in changing if node.is_unfinished},
    )


def change_node(
    graph: Graph,
    plan_input: PlanInput,
    spec: NodeSpec,
    parts: Sequence[PartChange],
    after: Step | None,
    earlier: Sequence[str] = (),
) -> Step:
    """Add one transaction, with a drain where one is due. Its commit also covers the parts named in `earlier`."""
    node = spec.record.name
    last, is_drained = _change_parts(graph, plan_input, spec, parts, after)
    resumes = drift.has_open_transaction(plan_input.observed.hosts[node])
    last = commit(graph, spec, [*earlier, *(part.name for part in parts)], last, resumes=resumes)
    return graph.add(node, actions.Uncordon(), "the node's restarts are done", last) if is_drained else last


def start_part(graph: Graph, node: NodeChanges, part: PartChange, *needs: Step | None) -> Step:
    """Add the step that starts a part outside its node's turn. If it takes another's place, it can be rolled back."""
    joins = _joins_transaction(node, part)
    replaces = part.is_container and (part.drift.running or drift.has_rollback(part.name, node.host))
    action = replace(part.action, transaction=node.spec if joins or replaces else None)
    step = graph.add(node.name, action, part.reason, *needs, isolated=node.is_isolated)
    return commit(graph, node.spec, [part.name], step) if replaces and not joins else step


def commit(
    graph: Graph, spec: NodeSpec, parts: Sequence[str], after: Step | None, *, resumes: bool = False
) -> Step:
    """Add the step that ends a transaction."""
    if not graph.covers(spec.record.name):
        return graph.milestone("left for a later run", after)
    action = actions.Commit(spec, tuple(parts), resumes)
    return graph.add(spec.record.name, action, f"delete the rollback copies of {', '.join(parts)}", after)


def _change_parts(
    graph: Graph, plan_input: PlanInput, spec: NodeSpec, parts: Sequence[PartChange], after: Step | None
) -> tuple[Step, bool]:
    """Add a step for each part, in order. Return the last, and whether the node is drained on the way."""
    node, last, is_drained = spec.record.name, after or graph.milestone("start"), False
    for part in parts:
        if part.disturbs_pods and not is_drained and _can_drain(plan_input, spec):
            drain = actions.Vacate(tuple(plan_input.specs_with(Role.CONTROLPLANE)))
            last, is_drained = graph.add(node, drain, f"before {part.name} restarts", last), True
        last = graph.add(node, replace(part.action, transaction=spec), part.reason, last)
    return last, is_drained


def _joins_transaction(node: NodeChanges, part: PartChange) -> bool:
    is_early = part is node.early_files or (part.is_container and part in node.starts)
    return is_early and node.starts_in_transaction


def _uncommitted(node: NodeChanges, round_: Round) -> list[str]:
    """Name the parts that changed before a node's turn in this round, and whose commit has waited for it."""
    if not node.starts_in_transaction:
        return []
    started = (p for p in (*filter(None, [node.early_files]), *node.starts) if _joins_transaction(node, p))
    parts = (*started, *node.transactions.get(Round.ETCD, ()))
    return [part.name for part in parts if node.round_of_commit(part) is round_]


def _can_drain(plan_input: PlanInput, spec: NodeSpec) -> bool:
    """Only a live kubelet can confirm that a pod has stopped."""
    api, name = plan_input.observed.api, spec.record.name
    is_alive = api is not None and name in api.live_nodes and name in api.nodes
    return plan_input.drains_for_restarts and Role.WORKER in spec.record.roles and is_alive
