"""What surrounds a rolling change: the snapshot before it, and the record of how far a new version has come."""

from kdeploy.catalogue import version_in
from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.model.observed import member_name
from kdeploy.plan import actions, drift, versions
from kdeploy.plan.graph import Graph, Step
from kdeploy.plan.inputs import PlanInput
from kdeploy.plan.stages import Stages
from kdeploy.state.model import Upgrade
from kdeploy.support.errors import RefusedError
from kdeploy.support.image_reference import ImageReference


class RecordUpgrade(actions.Action):
    verb = "record version"
    upgrade: Upgrade | None


def check(given: PlanInput) -> None:
    for spec in given.specs.values():
        etcd = spec.containers.get(layout.ETCD)
        if etcd and (target := version_in(ImageReference.parse(etcd.image).tag)):
            versions.check_etcd_step(given.observed.etcd_versions, target)
    if not given.upgrading:
        return
    assert given.state.upgrade
    back = f"set `kubernetes_version: v{given.state.upgrade.api_servers}`"
    if given.scope.down:
        name = given.scope.down[0]
        raise RefusedError(
            f"Kubernetes cannot be upgraded while {name} is down",
            code="host_down",
            node=name,
            remedy=f"Bring it back, or {back} and run `kdeploy remove-node {name}`.",
        )
    joining = any(not spec.record.joined for spec in given.specs.values())
    if joining and any(record.joined for record in given.membership.leaving):
        # The newcomers would have to wait for the API servers, and those for the drain that needs the newcomers.
        raise RefusedError(
            "one run cannot add nodes, remove nodes and upgrade Kubernetes",
            code="mixed_change",
            remedy=f"First {back} and change the nodes; then upgrade.",
        )


def plan_api_version(graph: Graph, stages: Stages, given: PlanInput) -> None:
    """From this step on there is no way back."""
    if given.upgrading and (upgrade := given.state.upgrade):
        version = given.state.kubernetes_version
        action = RecordUpgrade(upgrade.but(api_servers=version))
        stages.upgraded = graph.add(None, action, f"every API server runs {version}", stages.apis_stopped)


def plan_end(graph: Graph, given: PlanInput) -> None:
    everyone = all(record.name in given.specs or not record.joined for record in given.membership.staying)
    if given.state.upgrade and everyone and not (graph.held or graph.left or given.scope.membership_only):
        reason = f"every node runs {given.state.kubernetes_version}"
        graph.add(None, RecordUpgrade(None), reason, *graph.steps)


def plan_snapshot(graph: Graph, stages: Stages, given: PlanInput) -> None:
    """Call it once the restarts are planned."""
    restarts = [step for step in graph.steps if _is_risky(step, given) and not _follows_snapshot(step)]
    if restarts and not given.scope.membership_only and (donor := _donor(given)):
        version = given.state.kubernetes_version
        reason = f"before the upgrade to {version}" if given.upgrading else "before the restarts"
        snapshot = graph.add(
            donor, actions.SnapshotEtcd(), reason, stages.etcd_repaired, stages.claimed[donor]
        )
        for step in restarts:
            step.after(snapshot)


def _is_risky(step: Step, given: PlanInput) -> bool:
    if not isinstance(step.action, actions.RunContainer) or not step.node:
        return False
    name, host = step.action.container.name, given.observed.hosts[step.node]
    if name == layout.ETCD:
        return host.runs(name) and _is_healthy(step.node, given)
    return name in layout.CONTROL_PLANE and (given.upgrading or host.runs(name))


def _follows_snapshot(step: Step) -> bool:
    seen, waiting = set(), list(step.needs)
    while waiting:
        if (need := waiting.pop()) not in seen:
            seen.add(need)
            waiting += need.needs
    return any(isinstance(need.action, actions.SnapshotEtcd) for need in seen)


def _is_healthy(node: str, given: PlanInput) -> bool:
    return any(member.healthy and member.name == member_name(node) for member in given.observed.members)


def _donor(given: PlanInput) -> str | None:
    """etcdctl runs in the member's container and needs its files, so a damaged one will not do."""
    for record in sorted(given.staying(Role.ETCD), key=lambda record: not given.scope.covers(record.name)):
        if (spec := given.specs.get(record.name)) and _is_healthy(record.name, given):
            found = drift.of_container(spec.containers[layout.ETCD], given.observed.hosts[record.name])
            if not found or (found.running and not found.damaged):
                return record.name
    return None
