"""`remove`: takes the whole cluster down."""

from dataclasses import replace

from kdeploy.errors import RefusedError
from kdeploy.events import Notice
from kdeploy.operations.assessment import connect
from kdeploy.operations.execution import context_for, run_plan
from kdeploy.operations.session import Confirm, Session, Workspace, changing
from kdeploy.operations.survey import survey_recorded
from kdeploy.plan import actions
from kdeploy.plan.graph import Graph
from kdeploy.plan.roster import match
from kdeploy.results import Result
from kdeploy.runner.graph_run import combine
from kdeploy.state.model import Intent

COMMAND = "remove"


def remove(workspace: Workspace, *, yes: bool, confirm: Confirm | None) -> Result:
    with changing(workspace, COMMAND) as session:
        if not session.store.state:
            return _nothing_recorded(session)
        session.check_takeover()
        survey = survey_recorded(session, check_settings=False)
        names = [record.name for record in survey.roster.staying]
        question = f"Delete the cluster and all of its data from {', '.join(names)}?"
        if not (yes or (confirm and confirm(question))):
            raise RefusedError(
                "the cluster was not removed", code="not_confirmed", remedy="Pass --yes to confirm."
            )

        graph = Graph()
        noted = graph.add(
            None, actions.SaveState(survey.state.but(intent=Intent(command=COMMAND))), "note the removal"
        )
        for record in survey.roster.staying:
            if record.name in survey.hosts:
                action = actions.CleanHost(record.host_id, keep_etcd_data=False)
                graph.add(record.name, action, "the cluster is being removed", noted, isolated=True)
        outcome = run_plan(context_for(session, survey, connect(survey)), survey, graph.finish())

        errors = list(outcome.errors)
        for name, error in survey.absent.items():
            if name in survey.entries:
                error.remedy = (
                    "Run `kdeploy remove` again once it is up. To give it up, first delete its entry."
                )
                errors.append(error)
            elif name not in survey.roster.blank:
                session.control.warn(f"not cleaned: {error.message}", name)
        for leftover in survey.state.leftovers:
            session.control.warn(
                f"not cleaned: {leftover.login.address} was down when it was removed", leftover.name
            )
        result = Result(outcome.steps)
        if errors:
            raise replace(result, failed_nodes=tuple(e.node for e in errors if e.node)).failing(
                combine(errors)
            )
        session.files.kubeconfig.unlink(missing_ok=True)
        session.store.retire()
        return result


def _nothing_recorded(session: Session) -> Result:
    """Without the state nothing says what is ours, so hosts that hold a cluster are refused."""
    entries = session.config.nodes
    match(entries, session.fleet.observe(entries), None)
    if failures := [failure for entry in entries if (failure := session.fleet.failure(entry))]:
        raise combine(failures)
    session.control.emit(Notice("these hosts hold no cluster"))
    return Result()
