"""`etcd recover`: rebuilds etcd from one member's current data after its quorum is lost."""

from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.engine import node_names
from kdeploy.engine.execution import StepLog, context_for, run_plan
from kdeploy.engine.host_observations import HostObservations, observe_recorded
from kdeploy.engine.missing_values import require_values
from kdeploy.engine.plan_input import gather_plan_input
from kdeploy.engine.run_options import Confirm, RunOptions
from kdeploy.engine.session import changing
from kdeploy.features.backups.planner import without_lost_members
from kdeploy.features.converge.change import change_for
from kdeploy.model.observed import Observed
from kdeploy.model.results import Result
from kdeploy.plan import actions
from kdeploy.plan.etcd_changes import refuse_in_doubt
from kdeploy.plan.graph import Graph, Plan
from kdeploy.plan.inputs import PlanInput
from kdeploy.plan.scope import MEMBERSHIP
from kdeploy.state.model import Intent
from kdeploy.support.errors import InputError, RefusedError

COMMAND = "etcd recover"
_STOPPED = (layout.API_SERVER, layout.ETCD)
_REBUILT = Intent(command=COMMAND, details={"stage": "rebuilt"})


def recover(options: RunOptions, survivor: str, *, confirm: Confirm | None) -> Result:
    """Make `survivor` the only etcd member, then join the others again and start the API servers."""
    with changing(options, COMMAND) as session, StepLog() as log:
        session.check_intent()
        if session.require_state().intent != _REBUILT:
            observations = observe_recorded(session)
            plan_input = gather_plan_input(session, observations, MEMBERSHIP)
            name = _member_named(node_names.resolve_one(session, survivor), observations, plan_input)
            stopped = (spec.containers.get(c) for spec in plan_input.specs.values() for c in _STOPPED)
            require_values(observations.applied, ((None, part) for part in stopped if part))
            _require_rebuildable(name, plan_input, confirm)
            log.add(run_plan(context_for(session, observations), _plan_rebuild(plan_input, name)).require())
        # What remains is an ordinary repair: members that are still there join, and the API servers start.
        change = change_for(session, observe_recorded(session), MEMBERSHIP)
        result = log.add(change.apply())
        change.end_intent()
        return result


def _member_named(name: str, observations: HostObservations, plan_input: PlanInput) -> str:
    """Return the name of a node, or raise an error unless it is an etcd node that answers."""
    if name not in (members := [record.name for record in plan_input.staying(Role.ETCD)]):
        known = ", ".join(members) or "none, because the cluster uses an external etcd"
        raise InputError(
            f"{name} is not an etcd node of this cluster", remedy=f"The etcd nodes are: {known}."
        )
    if name in observations.absent:
        raise observations.absent[name]
    return name


def _require_rebuildable(name: str, plan_input: PlanInput, confirm: Confirm | None) -> None:
    """Refuse unless the quorum is lost, the survivor has data, and the user confirms."""
    if not (plan_input.state.intent and plan_input.state.intent.command == COMMAND):
        _require_lost_quorum(plan_input.observed)
    if not plan_input.observed.hosts[name].has_etcd_data:
        raise RefusedError(
            "this host has no etcd data", code="no_data", node=name, remedy="Name another etcd node."
        )
    if confirm and not confirm(
        f"Make {name} the only etcd member? Any writes that this member did not receive will be lost."
    ):
        raise RefusedError("the recovery was not confirmed, so etcd was left as it is", code="not_confirmed")


def _require_lost_quorum(observed: Observed) -> None:
    # An API server is ready only while it can read from etcd.
    if observed.members or any(host.api_ready for host in observed.hosts.values()):
        raise RefusedError(
            "etcd has quorum, so there is nothing to recover",
            code="has_quorum",
            remedy="To repair an etcd member, run `kdeploy up`. To remove a dead one, run `kdeploy remove-node`.",
        )
    refuse_in_doubt(observed)


def _plan_rebuild(plan_input: PlanInput, survivor: str) -> Plan:
    """Plan to stop etcd and the API servers, rebuild the survivor, and set the other members' data aside."""
    graph, hosts = Graph(), plan_input.observed.hosts
    noted = graph.add(
        None,
        actions.SaveState(plan_input.state.but(intent=Intent(command=COMMAND))),
        "record that the recovery has started",
    )
    for name, seen in hosts.items():
        # An API server's cache may be ahead of the survivor's data.
        if running := tuple(filter(seen.runs, _STOPPED)):
            graph.add(
                name, actions.StopContainers(running), "nothing may write to etcd during the recovery", noted
            )
    stopped = graph.everything_so_far()
    spec = plan_input.specs[survivor].containers[layout.ETCD]
    rebuilt = graph.add(
        survivor, actions.RebuildEtcd(spec), "this node becomes the only etcd member", stopped
    )
    cleared = [
        graph.add(
            name, actions.Uninstall((layout.ETCD,)), "this member's data is from before the recovery", rebuilt
        )
        for name, seen in hosts.items()
        if name != survivor and seen.has_etcd_data
    ]
    state = plan_input.state.but(nodes=without_lost_members(plan_input.state.nodes, hosts), intent=_REBUILT)
    graph.add(None, actions.SaveState(state), "record the new etcd members", rebuilt, *cleared)
    return graph.finish()
