"""`cert rotate` and `encrypt rotate-key`: each stage records new keys, then is an ordinary rolling change."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from kdeploy.clients.kubernetes import ApiError
from kdeploy.errors import InputError, KdeployError, RefusedError
from kdeploy.events import Notice
from kdeploy.operations import issuing, new_keys
from kdeploy.operations.assessment import assess, connect
from kdeploy.operations.converge import carry_out
from kdeploy.operations.execution import context_for
from kdeploy.operations.session import Session, Workspace, changing
from kdeploy.operations.survey import Survey, survey_recorded
from kdeploy.plan.actions import SnapshotEtcd
from kdeploy.plan.planner import make_plan
from kdeploy.results import Result
from kdeploy.state.model import ENCRYPTION, Intent, State
from kdeploy.steps.context import Context

# A host may die midway, and a rotation cannot finish while it is a member.
_RESCUES = ("remove-node", "etcd recover")
_PUBLISHED = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication"


def rotate_certificates(workspace: Workspace, services: Collection[str]) -> Result:
    names = new_keys.certificates_of(services)
    with changing(workspace, "cert rotate") as session:
        survey = _survey(session)
        state, intent = survey.state, _intent(session, certificates=" ".join(sorted(names)))
        issuing.check_authorities(state)
        if state.intent != intent:
            state = new_keys.with_new_certificates(session.config, state, names).but(intent=intent)
        result, context = _roll(session, survey, state)
        _finish(context)
        return result


def rotate_authorities(workspace: Workspace) -> Result:
    with changing(workspace, "cert rotate --rotate-ca") as session:
        survey, intent, first = _survey(session), _intent(session), Result()
        state = survey.state
        if not (state.intent or state.former_authorities):
            _require_up(survey, list(survey.absent))
            state = new_keys.with_new_authorities(session.config, state)
        if state.former_authorities:
            session.control.emit(Notice("stage 1 of 2: new certificates, with both authorities trusted"))
            first, context = _roll(session, survey, state.but(intent=intent))
            survey = _survey(session)
            state = new_keys.without_former_authorities(survey.state)
        session.control.emit(Notice("stage 2 of 2: only the new authorities are trusted"))
        try:
            result, context = _roll(session, survey, state.but(intent=intent))
        except KdeployError as error:
            so_far = error.result or Result()
            raise replace(so_far, steps=first.steps + so_far.steps).failing(error) from None
        context.control.obtain(
            "the API to publish the new authorities", lambda: _publish(context), "component"
        )
        _finish(context)
        return replace(result, steps=first.steps + result.steps)


def rotate_encryption_key(workspace: Workspace) -> Result:
    settings = workspace.config.services.kube_api.secrets_encryption_config
    if settings.custom_config or not settings.enabled:
        raise InputError(
            "its keys are in your `custom_config`" if settings.enabled else "Secrets are not encrypted",
            code="no_encryption_key",
            remedy=f"Edit `{ENCRYPTION}` and run `kdeploy up`.",
        )
    with changing(workspace, "encrypt rotate-key") as session:
        survey = _survey(session)
        state = survey.state
        if not state.intent:
            if state.encryption != "on":
                raise _unsettled("a change of encryption")
            state = new_keys.with_new_encryption_key(state).but(intent=_intent(session))
        result, context = _roll(session, survey, state)
        _finish(context)
        return result


def _intent(session: Session, **details: str) -> Intent:
    return Intent(command=session.command, details=details, allows=_RESCUES)


def _survey(session: Session) -> Survey:
    session.check_intent()
    survey = survey_recorded(session)
    if survey.state.upgrade or session.require_state().upgrade:
        raise _unsettled("an upgrade")
    if not survey.state.intent and (
        survey.unlisted
        or survey.roster.replaced
        or not all(record.joined or record.name in survey.absent for record in survey.roster.staying)
    ):
        raise _unsettled("a change of nodes")
    _require_up(survey, [r.name for r in survey.roster.staying if r.is_critical and r.name in survey.absent])
    if not survey.state.intent:
        _name_pending_edits(session, survey)
    return survey


def _name_pending_edits(session: Session, survey: Survey) -> None:
    """A component restarts with its settings as they are now, so they go out with the new keys."""
    pending: dict[tuple[str, str], list[str]] = defaultdict(list)
    situation = assess(session, survey).situation
    # Without the API, as when certificates have expired, everything would look changed.
    for step in make_plan(situation).steps if situation.observed.api else ():
        if step.action and not (step.action.is_preparation or isinstance(step.action, SnapshotEtcd)):
            pending[step.action.title, step.reason] += filter(None, [step.node])
    for (title, reason), nodes in pending.items():
        place = f" on {', '.join(nodes[:5])}{' and more' * (len(nodes) > 5)}" if nodes else ""
        session.control.warn(f"this also makes a change that `up` had pending: {title}{place} ({reason})")


def _unsettled(what: str) -> RefusedError:
    return RefusedError(f"{what} has not finished", code="unfinished", remedy="Run `kdeploy up` first.")


def _require_up(survey: Survey, absent: list[str]) -> None:
    for name in absent:
        raise RefusedError(
            f"keys cannot be rotated while {name} is down: {survey.absent[name].message}",
            code="host_down",
            node=name,
            remedy=f"Bring it back, or run `kdeploy remove-node {name}`.",
        )


def _roll(session: Session, survey: Survey, state: State) -> tuple[Result, Context]:
    """Returns once every node that answers runs with `state`."""
    records = {record.host_id: record for record in state.nodes}
    staying = tuple(records[record.host_id] for record in survey.roster.staying)
    survey = replace(survey, state=state, roster=replace(survey.roster, staying=staying))
    assessment = assess(session, survey)
    # Pods go on running while a kubelet takes its new certificate.
    made = make_plan(replace(assessment.situation, drain_for_restarts=False))
    result = carry_out(session, assessment, made)
    if made.held:
        message, remedy = f"held back: {', '.join(made.held[:5])}", f"Run `kdeploy {session.command}` again."
        raise result.failing(KdeployError(message, code="incomplete", remedy=remedy))
    return result, context_for(session, survey, connect(survey))


def _publish(context: Context) -> None:
    """API servers only ever add to this list, and extension servers such as metrics-server trust all of it."""
    state = context.state
    data = {
        "client-ca-file": state.trusted("cluster"),
        "requestheader-client-ca-file": state.trusted("front-proxy"),
    }
    try:
        context.api.patch(_PUBLISHED, {"data": data})
    except ApiError as error:
        if error.status != 404:
            raise


def _finish(context: Context) -> None:
    context.ledger.update(lambda state: state.but(intent=None))
