"""Plans what leaves: whole nodes, and the roles that a staying node gives up."""

from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.plan import actions, drift
from kdeploy.plan.control_plane import ELECTED
from kdeploy.plan.graph import Graph, Step
from kdeploy.plan.inputs import PlanInput
from kdeploy.plan.nodes import is_demoted
from kdeploy.plan.stages import Stages


def plan_dropped_roles(graph: Graph, stages: Stages, given: PlanInput) -> dict[str, Step]:
    """Returns, by node, the step that frees the API server's port."""
    vacated = {}
    for name, host in given.observed.hosts.items():
        spec = given.specs.get(name)
        roles = spec.record.roles if spec else frozenset()
        reason = "it gave up the role" if spec else "the node is leaving"
        # The API server last, so that the others can give up their leases.
        parts = (
            *ELECTED[::-1],
            layout.API_SERVER,
            *(("state",) if spec and not spec.record.is_critical else ()),
        )
        kept = spec.containers if spec else {}
        unwanted = tuple(part for part in parts if part not in kept and drift.installed(part, host))
        if unwanted:
            why = "it is no longer configured" if Role.CONTROLPLANE in roles else reason
            step = graph.add(
                name, actions.Uninstall(unwanted), why, stages.apis_restarted, stages.claimed.get(name)
            )
            stages.apis_stopped.after(step)
            if set(unwanted) & set(layout.CONTROL_PLANE):
                vacated[name] = step
        formed = given.state.etcd_cluster_id is not None
        if spec and formed and Role.ETCD not in roles and drift.installed(layout.ETCD, host):
            last = _move_snapshots(graph, given, name, stages.etcd_shrunk)
            graph.add(name, actions.Uninstall((layout.ETCD,)), reason, last, stages.claimed[name])
    return vacated


def plan_replacements(graph: Graph, given: PlanInput, api_up: Step) -> dict[str, Step]:
    """Returns, by name, the step after which a new host may take that name."""
    freed: dict[str, Step] = {}
    for record in given.membership.replaced:
        reason = "another host takes its name"
        retired = graph.add(record.name, actions.RetireNode(record), reason, api_up, freed.get(record.name))
        # Forgotten before the successor registers, or a second attempt would delete the successor's Node.
        freed[record.name] = graph.add(record.name, actions.ForgetNode(record, cleaned=True), reason, retired)
    return freed


def plan_drain(graph: Graph, stages: Stages, given: PlanInput) -> None:
    hosts, api = given.observed.hosts, given.observed.api
    leaving = [record.name for record in given.membership.leaving if not api or record.name in api.nodes]
    demoted = [name for name in given.specs if is_demoted(given, name)]
    if not (names := (*leaving, *demoted)):
        return
    routed = [
        graph.add(name, actions.ApplySetup(setup), "reach the joining nodes", stages.saved)
        for name, setup in given.desired.interim_routes.items()
        if name in leaving and drift.of_setup(setup, hosts[name])
    ]
    action = actions.Drain(names, frozenset(names) - hosts.keys())
    node, reason = (
        (names[0], "move its pods") if len(names) == 1 else (None, f"move the pods of {', '.join(names)}")
    )
    stages.drained.after(graph.add(node, action, reason, stages.apis_started, *stages.newcomers, *routed))


def plan_departures(graph: Graph, stages: Stages, given: PlanInput) -> None:
    for record in given.membership.leaving:
        name, reason = record.name, "it is leaving the cluster"
        last = graph.add(name, actions.RetireNode(record), reason, stages.etcd_shrunk)
        if name in given.observed.hosts:
            last = _move_snapshots(graph, given, name, last)
            last = graph.add(name, actions.CleanHost(record.host_id), reason, last)
        elif name not in given.membership.blank:
            reason = "its host did not answer and stays uncleaned"
        cleaned = name in given.observed.hosts or name in given.membership.blank
        graph.add(name, actions.ForgetNode(record, cleaned), reason, last)


def _move_snapshots(graph: Graph, given: PlanInput, name: str, last: Step) -> Step:
    """Call it once etcd's changes are planned, as they take snapshots too."""
    hosts = given.observed.hosts
    gets_one = any(
        step.node == name and isinstance(step.action, actions.SnapshotEtcd) for step in graph.steps
    )
    target = next((record.name for record in given.staying(Role.ETCD) if record.name in hosts), None)
    if not (target and (hosts[name].has_snapshots or gets_one)):
        return last
    return graph.add(name, actions.MoveSnapshots(target), f"to {target}: they hold the cluster's keys", last)
