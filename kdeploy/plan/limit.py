"""Refuses a `--limit` that would leave the cluster worse than no run at all."""

from collections.abc import Iterator

from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.desired.setups.host import NETWORK_FILES, PEERS_FILE
from kdeploy.plan import actions, drift
from kdeploy.plan.graph import Graph, Step
from kdeploy.plan.inputs import PlanInput
from kdeploy.support.errors import RefusedError, some


def unsafe(cause: str, needed: list[str] | None = None) -> RefusedError:
    remedy = f"Add {some(needed)} to it, or leave it out." if needed else "Run the command without it."
    return RefusedError(f"--limit is not safe here: {cause}", code="unsafe_limit", remedy=remedy)


def check(graph: Graph, given: PlanInput) -> None:
    """Call it once every step is planned."""
    if given.scope.only is None:
        return
    if not given.observed.api:
        raise unsafe("the cluster has no API that answers")
    if given.observed.alarms:
        raise unsafe("etcd has an alarm, which concerns all of its members")
    outside = [r.name for r in given.staying(Role.CONTROLPLANE) if not given.scope.covers(r.name)]
    if outside and given.desired.encryption_stages:
        raise unsafe("every API server has to follow a change of encryption", outside)
    for cause, steps in _needs(graph.left, given):
        if needed := sorted({step.node for step in steps if step.node}):
            raise unsafe(cause, needed)


def _needs(left: list[Step], given: PlanInput) -> Iterator[tuple[str, list[Step]]]:
    """Each with the steps that it would need, of those that were left."""
    if _changes_members(given):
        yield (
            "every node has to follow when a node leaves, or when etcd or the control plane changes hosts",
            left,
        )
    starts = [
        (step, step.action.container.name) for step in left if isinstance(step.action, actions.RunContainer)
    ]
    if given.upgrading:
        yield (
            "in an upgrade, every API server goes first",
            [s for s, name in starts if name == layout.API_SERVER],
        )
    yield (
        "an etcd member or an API server has stopped, and has to start first",
        [
            step
            for step, name in starts
            if name in (layout.ETCD, layout.API_SERVER)
            and not given.observed.hosts[step.node or ""].runs(name)
        ],
    )
    yield (
        "on the static network, pods could not reach each other until every node has the new routes and settings",
        [step for step in left if _changes_static_network(step, given)],
    )


def _changes_members(given: PlanInput) -> bool:
    membership, hosts = given.membership, given.observed.hosts
    return bool(membership.leaving or membership.replaced) or any(
        drift.installed(name, hosts[node]) != (name in spec.containers)
        for node, spec in given.specs.items()
        for name in (layout.ETCD, layout.API_SERVER)
    )


def _changes_static_network(step: Step, given: PlanInput) -> bool:
    if not (isinstance(step.action, actions.ApplySetup) and step.node):
        return False
    host = given.observed.hosts[step.node]
    files = tuple(file for file in step.action.setup.files if file.path in (*NETWORK_FILES, PEERS_FILE))
    return layout.KUBELET in host.containers and bool(drift.differing_files(files, host))
