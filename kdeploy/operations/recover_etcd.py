"""`etcd recover`: rebuilds etcd from one member's current data after its quorum is lost."""

from dataclasses import replace

from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.errors import InputError, RefusedError
from kdeploy.observed import Observed
from kdeploy.operations.assessment import Assessment, assess
from kdeploy.operations.converge import carry_out
from kdeploy.operations.execution import context_for, run_plan
from kdeploy.operations.session import Confirm, Session, Workspace, changing
from kdeploy.operations.survey import survey_recorded
from kdeploy.plan import actions
from kdeploy.plan.etcd import refuse_in_doubt
from kdeploy.plan.graph import Graph, Plan
from kdeploy.plan.planner import make_plan
from kdeploy.results import Result
from kdeploy.runner.graph_run import combine
from kdeploy.state.model import Intent

COMMAND = "etcd recover"
_REBUILT = Intent(command=COMMAND, details={"stage": "rebuilt"})


def recover(workspace: Workspace, survivor: str, *, confirm: Confirm | None) -> Result:
    with changing(workspace, COMMAND) as session:
        session.check_intent()
        first = Result()
        if session.require_state().intent != _REBUILT:
            first = _rebuild(session, survivor.lower(), confirm)
        # What remains is an ordinary repair: members that are still there join, and the API servers start.
        assessment = assess(session, survey_recorded(session), membership_only=True)
        result = carry_out(session, assessment, make_plan(assessment.situation))
        context_for(session, assessment.survey, assessment.clients).ledger.update(
            lambda state: state.but(intent=None)
        )
        return replace(result, steps=first.steps + result.steps)


def _rebuild(session: Session, survivor: str, confirm: Confirm | None) -> Result:
    assessment = assess(session, survey_recorded(session), membership_only=True)
    survey, situation = assessment.survey, assessment.situation
    members = {
        text: r.name for r in situation.staying(Role.ETCD) for text in (r.name, r.login.address.lower(), r.ip)
    }
    if not (name := members.get(survivor)):
        known = ", ".join(sorted(set(members.values()))) or "none, as its etcd is external"
        raise InputError(
            f"{survivor} is not an etcd node of this cluster", remedy=f"Its etcd nodes are: {known}."
        )
    if name in survey.absent:
        raise survey.absent[name]
    intent = survey.state.intent
    if not (intent and intent.command == COMMAND):
        _require_lost_quorum(situation.observed)
    if not survey.seen[name].has_etcd_data:
        raise RefusedError(
            "this host has no etcd data", code="no_data", node=name, remedy="Name another member."
        )
    if confirm and not confirm(f"Make {name} the only etcd member? Writes that never reached it are lost."):
        raise RefusedError("etcd was left as it is", code="not_confirmed")
    outcome = run_plan(
        context_for(session, survey, assessment.clients), survey, _rebuild_plan(assessment, name)
    )
    if outcome.errors:
        raise Result(outcome.steps).failing(combine(outcome.errors))
    return Result(outcome.steps)


def _require_lost_quorum(observed: Observed) -> None:
    # An API server is ready only while it can read from etcd.
    if observed.members or any(host.api_ready for host in observed.hosts.values()):
        raise RefusedError(
            "etcd has its quorum, so there is nothing to recover",
            code="has_quorum",
            remedy="`kdeploy up` repairs members, and `kdeploy remove-node` takes dead ones out.",
        )
    refuse_in_doubt(observed)


def _rebuild_plan(assessment: Assessment, survivor: str) -> Plan:
    survey, graph = assessment.survey, Graph()
    noted = graph.add(
        None, actions.SaveState(survey.state.but(intent=Intent(command=COMMAND))), "note the recovery"
    )
    stopped = graph.milestone("stopped", noted)
    for name, seen in survey.seen.items():
        # An API server's cache may be ahead of the survivor's data.
        if running := tuple(filter(seen.runs, (layout.API_SERVER, layout.ETCD))):
            stopped.after(
                graph.add(name, actions.StopContainers(running), "nothing may write meanwhile", noted)
            )
    spec = assessment.situation.specs[survivor].containers[layout.ETCD]
    rebuilt = graph.add(survivor, actions.RebuildEtcd(spec), "it becomes the only member", stopped)
    cleared = [
        graph.add(name, actions.Uninstall((layout.ETCD,)), "its data belongs to the old membership", rebuilt)
        for name, seen in survey.seen.items()
        if name != survivor and seen.has_etcd_data
    ]
    # Should the lost members come back together, no API server may still have their addresses.
    nodes = tuple(
        r.but(roles=r.roles - {Role.ETCD}) if r.name in survey.absent else r for r in survey.state.nodes
    )
    state = survey.state.but(nodes=nodes, intent=_REBUILT)
    graph.add(None, actions.SaveState(state), "record the new membership", rebuilt, *cleared)
    return graph.finish()
