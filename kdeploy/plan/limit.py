"""Refuses a `--limit` or `--update-only` that would leave the cluster worse than no run at all."""

from collections.abc import Iterator

from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.desired.components.declaration import Tier
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.desired.setups.host import NETWORK_FILES, PEERS_FILE
from kdeploy.plan import actions, drift
from kdeploy.plan.graph import Graph, Step
from kdeploy.plan.inputs import PlanInput
from kdeploy.support.errors import InputError, RefusedError, some


def unsafe(cause: str, needed: list[str] | None = None) -> RefusedError:
    """Return the refusal of a limit. `needed` are the nodes that would make it safe."""
    remedy = (
        f"Add {some(needed)} to --limit, or run the command without --limit."
        if needed
        else "Run the command without --limit."
    )
    return RefusedError(f"--limit is not safe here: {cause}", code="unsafe_limit", remedy=remedy)


def refuse_unsafe_scope(graph: Graph, plan_input: PlanInput) -> None:
    """Refuse a finished graph if its steps depend on some that `--limit` or `--update-only` has left out."""
    if plan_input.scope.only is not None:
        _check_limit(graph, plan_input)
    records_stage = any(isinstance(step.action, actions.RecordsStage) for step in graph.steps)
    if plan_input.scope.spares_control_plane and graph.left and (plan_input.state.upgrade or records_stage):
        raise InputError(
            "--update-only would skip restarts that an upgrade or a change of Secrets encryption needs",
            remedy="Run `kdeploy up` without --update-only.",
        )


def _check_limit(graph: Graph, plan_input: PlanInput) -> None:
    if not plan_input.observed.api:
        raise unsafe("the cluster is new, or no API server answers")
    if plan_input.observed.alarms:
        raise unsafe("etcd has an alarm, which affects all of its members")
    outside = [r.name for r in plan_input.staying(Role.CONTROLPLANE) if not plan_input.scope.covers(r.name)]
    if outside and plan_input.desired.encryption_stages:
        raise unsafe("a change of Secrets encryption must be applied to every API server", outside)
    for cause, steps in _needs(graph.left, plan_input):
        if needed := sorted({step.node for step in steps if step.node}):
            raise unsafe(cause, needed)


def _needs(left: list[Step], plan_input: PlanInput) -> Iterator[tuple[str, list[Step]]]:
    """Yield each cause for a refusal, with the steps that were left and that the run would need."""
    if _changes_members(plan_input):
        yield (
            "every node must be updated when a node is removed, or when etcd or control-plane nodes change",
            left,
        )
    starts = [
        (step, step.action.container.name) for step in left if isinstance(step.action, actions.RunContainer)
    ]
    if plan_input.upgrading:
        yield (
            "every API server must be upgraded before the other Kubernetes components",
            [s for s, name in starts if COMPONENTS[name].tier is Tier.API],
        )
    joining = {name for name, spec in plan_input.specs.items() if not spec.record.joined}
    if joining & set(plan_input.state.shut_out_hosts.values()):
        yield (
            "a new node reuses the name of a removed host that was not cleaned, so every API server must "
            "be updated to reject the old host",
            [s for s, name in starts if COMPONENTS[name].tier is Tier.API],
        )
    yield (
        "an etcd member or an API server has stopped and must be started first",
        [
            step
            for step, name in starts
            if COMPONENTS[name].tier in (Tier.DATASTORE, Tier.API)
            and not plan_input.observed.hosts[step.node or ""].runs(name)
        ],
    )
    yield (
        "on the static network, pods could not reach each other until every node has the new routes and settings",
        [step for step in left if _changes_static_network(step, plan_input)],
    )


def _changes_members(plan_input: PlanInput) -> bool:
    membership, hosts = plan_input.membership, plan_input.observed.hosts
    return bool(membership.leaving or membership.replaced) or any(
        drift.installed(name, hosts[node]) != (name in spec.containers)
        for node, spec in plan_input.specs.items()
        for name in (layout.ETCD, layout.API_SERVER)
    )


def _changes_static_network(step: Step, plan_input: PlanInput) -> bool:
    if not (isinstance(step.action, actions.ApplySetup) and step.node):
        return False
    host = plan_input.observed.hosts[step.node]
    files = tuple(file for file in step.action.setup.files if file.path in (*NETWORK_FILES, PEERS_FILE))
    return layout.KUBELET in host.containers and bool(drift.differing_files(files, host))
