"""`plan` and `up`, and the part of them that `remove-node` and `etcd recover` share."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

from kdeploy.desired import api_server
from kdeploy.errors import KdeployError, RefusedError
from kdeploy.operations import bundled, narrowing, preflight, recover_state, slips, takeover, usable
from kdeploy.operations.assessment import Assessment, assess
from kdeploy.operations.etcd_path import with_etcd_series
from kdeploy.operations.execution import context_for, run_plan
from kdeploy.operations.kubeconfig import write_kubeconfig
from kdeploy.operations.session import Confirm, Session, Workspace, changing, reading
from kdeploy.operations.survey import survey_listed
from kdeploy.plan import guards
from kdeploy.plan.actions import JoinEtcd
from kdeploy.plan.graph import Plan
from kdeploy.plan.planner import make_plan
from kdeploy.plan.roster import Roster
from kdeploy.plan.situation import Situation
from kdeploy.preflight import findings
from kdeploy.results import Result, Status
from kdeploy.runner.control import StoppedError
from kdeploy.runner.graph_run import combine
from kdeploy.state.model import State
from kdeploy.steps import objects, trials
from kdeploy.steps.context import Context, DrainOptions


@dataclass(frozen=True)
class Consent:
    """How far the caller agrees to nodes being removed."""

    yes: bool = False
    remove: bool = True
    confirm: Confirm | None = None

    def require_for_roles(self, before: State | None, roster: Roster) -> None:
        had = {record.host_id: record.roles for record in (before.nodes if before else ()) if record.joined}
        for record in roster.staying:
            if not (lost := " and ".join(sorted(had.get(record.host_id, frozenset()) - record.roles))):
                continue
            if not self.remove:
                raise RefusedError(
                    f"the cluster file no longer gives it {lost}, and --no-remove was given",
                    code="removal_declined",
                    node=record.name,
                    remedy="Put its roles back, or run `kdeploy up` without --no-remove.",
                )
            if not self.yes and self.confirm and not self.confirm(f"Take {lost} away from {record.name}?"):
                raise RefusedError(f"{record.name} keeps its roles", code="removal_declined")

    def require(self, roster: Roster) -> None:
        if not (names := ", ".join(record.name for record in roster.leaving if record.joined)):
            return
        if not self.remove:
            raise RefusedError(
                f"the cluster file no longer lists {names}, and --no-remove was given",
                code="removal_declined",
                remedy="List them again, or run `kdeploy remove-node` for them.",
            )
        if not self.yes:
            guards.check_removal_size(roster)
            if self.confirm and not self.confirm(f"Drain {names} and remove from the cluster?"):
                raise RefusedError(f"{names} stay in the cluster", code="removal_declined")

    def require_nothing_more(self, agreed: Roster, situation: Situation, made: Plan) -> None:
        """For a second plan in one run, which may see deletions that the first could not."""
        if not self.remove:
            slips.refuse_deletions(situation, made)
        if more := {r.name for r in situation.roster.leaving} - {r.name for r in agreed.leaving}:
            raise RefusedError(f"nobody agreed to remove {', '.join(sorted(more))}", code="removal_declined")


def plan(workspace: Workspace, cert_dir: Path | None = None) -> Result:
    takeover.require_import(workspace.files)
    with reading(workspace, "plan") as session:
        session.check_intent()
        session.fleet.connect(session.config.nodes)
        assessment = _assess(session, cert_dir)
        absent = list(assessment.survey.absent.values())
        try:
            made = make_plan(assessment.situation)
        except RefusedError as refusal:
            if not absent:
                raise
            session.control.warn(f"`up` would be refused: {refusal}")
            raise combine(absent) from refusal
        if workspace.bundle:
            made = bundled.from_bundle(session, assessment, made, workspace.bundle)
        result = preview(session, assessment, made)
        try:
            _check_edits(workspace, session, assessment, made)
        except KdeployError as error:
            raise result.failing(error) from None
        if absent:
            raise result.failing(combine(absent))
        return result


def up(
    workspace: Workspace,
    consent: Consent,
    drain: DrainOptions,
    *,
    recover: bool,
    cert_dir: Path | None = None,
    skip_checks: Collection[str] = (),
    update_only: bool = False,
    init: bool = False,
) -> Result:
    if not recover:
        takeover.require_import(workspace.files)
    with changing(workspace, "up", damaged_ok=recover, may_create=True) as session:
        if recover:
            recover_state.fetch_newest(session)
            takeover.require_import(workspace.files)
        session.check_intent()
        assessment = _assess(session, cert_dir)
        made = make_plan(assessment.situation)
        if init:
            return narrowing.write_first_state(session, assessment.survey)
        preflight.require_fit(session, assessment.survey, skip_checks)
        if update_only:
            made = narrowing.spare_control_plane(session, assessment.survey, made)
        if workspace.bundle:
            made = bundled.from_bundle(session, assessment, made, workspace.bundle)
        _check_edits(workspace, session, assessment, made)
        if not consent.remove:
            slips.refuse_deletions(assessment.situation, made)
        consent.require_for_roles(session.store.state, assessment.survey.roster)
        consent.require(assessment.survey.roster)
        absent = list(assessment.survey.absent.values())
        if made.held and not made.steps and absent:
            # A worker that is down holds nothing back.
            cause = min(absent, key=lambda error: error.node not in assessment.situation.down)
            raise RefusedError(
                f"{_held_back(made)} while {cause.node} is down: {cause.message}",
                code="host_down",
                node=cause.node,
                remedy=f"{cause.remedy or 'Bring it back.'} "
                f"If it is gone for good, run `kdeploy remove-node {cause.node}`.",
            )

        def replan() -> tuple[Assessment, Plan]:
            again = _assess(session, cert_dir)
            second = make_plan(again.situation)
            _check_edits(workspace, session, again, second)
            consent.require_nothing_more(assessment.survey.roster, again.situation, second)
            return again, second

        try:
            result = carry_out(session, assessment, made, drain)
        except KdeployError as error:
            if error.code != "etcd_damaged" or update_only or workspace.bundle:
                raise
            result, made = _replace_damaged_member(session, error, replan, drain)
        takeover.warn_of_old_keys(session, assessment.survey.state)
        if absent:
            raise result.failing(combine(absent))
        if made.held:
            raise result.failing(
                KdeployError(_held_back(made), code="incomplete", remedy="Run `kdeploy up` again.")
            )
        if findings.ENDPOINT not in skip_checks:
            try:
                usable.require_endpoint(session, assessment)
            except KdeployError as error:
                raise result.failing(error) from None
        return result


def _check_edits(workspace: Workspace, session: Session, assessment: Assessment, made: Plan) -> None:
    slips.check(session.config, workspace.warnings, assessment.situation, made)
    if assessment.situation.observed.api:
        objects.rehearse_addons(context_for(session, assessment.survey, assessment.clients), made)


def _replace_damaged_member(
    session: Session,
    failure: KdeployError,
    replan: Callable[[], tuple[Assessment, Plan]],
    drain: DrainOptions,
) -> tuple[Result, Plan]:
    """Damage to a stopped member shows only once it has been started, so the first plan could not know of it."""
    if session.control.aborted.is_set() or not failure.node:
        raise failure
    session.control.stopping.clear()
    try:
        assessment, made = replan()
    except KdeployError:
        raise failure from None
    if not any(isinstance(step.action, JoinEtcd) and step.node == failure.node for step in made.steps):
        raise failure
    session.control.warn(f"{failure.message}. It joins again with fresh data.", failure.node)
    earlier = tuple(step for step in (failure.result or Result()).steps if step.status is not Status.SKIPPED)
    result = carry_out(session, assessment, made, drain)
    return replace(result, steps=earlier + result.steps), made


def _assess(session: Session, cert_dir: Path | None) -> Assessment:
    survey = with_etcd_series(session, survey_listed(session, cert_dir))
    for name, seen in survey.seen.items():
        guards.check_drop_ins(name, seen)
    if survey.state.is_converting:
        takeover.require_as_imported(session, survey)
    return assess(session, survey)


def preview(session: Session, assessment: Assessment, made: Plan) -> Result:
    _warn(session, assessment, made)
    return Result(tuple(step.report() for step in made.steps), tuple(assessment.survey.absent))


def carry_out(
    session: Session, assessment: Assessment, made: Plan, drain: DrainOptions | None = None
) -> Result:
    """Runs the steps, then waits until the cluster is usable."""
    survey = assessment.survey
    _warn(session, assessment, made)
    context = context_for(session, survey, assessment.clients, drain)
    trials.try_restarts(context, made)
    outcome = run_plan(context, survey, made, advances=True)
    errors = list(outcome.errors)
    failed = {error.node for error in errors if error.node}
    result = Result(outcome.steps)
    try:
        if not session.control.stopping.is_set():
            _record_joined(context, result)
            result = replace(result, pending=usable.wait(context, assessment, made, failed))
    except KdeployError as error:
        errors.insert(0, error)
    except StoppedError:
        errors += filter(None, [session.control.abort_cause])

    def is_healthy(node: str) -> bool:
        return node in survey.hosts and context.clients.is_healthy(node, api_server.PROBE)

    if session.control.aborted.is_set():
        raise result.failing(combine(errors))
    if session.store.state and (
        not errors
        or any(record.joined for record in session.store.state.nodes)
        or any(map(is_healthy, context.clients.api_nodes))
    ):
        path = write_kubeconfig(session.files.kubeconfig, session.config, session.store.state, is_healthy)
        result = replace(result, kubeconfig=path.absolute())
    result = replace(
        result, failed_nodes=tuple(sorted({*survey.absent, *(e.node for e in errors if e.node)}))
    )
    if errors:
        raise result.failing(combine(errors))
    return result


def _record_joined(context: Context, result: Result) -> None:
    started = {
        step.node for step in result.steps if step.status is Status.DONE and step.action.endswith(" kubelet")
    }
    if any(record.name in started and not record.joined for record in context.state.nodes):
        context.ledger.update(
            lambda state: state.but(
                nodes=tuple(r.but(joined=r.joined or r.name in started) for r in state.nodes)
            )
        )


def _warn(session: Session, assessment: Assessment, made: Plan) -> None:
    survey, warn = assessment.survey, session.control.warn
    for name, error in survey.absent.items():
        warn(f"left as it is: {error.message}", name)
    if survey.unlisted and not assessment.situation.membership_only:
        warn(
            f"{', '.join(survey.unlisted)}: not removed while a new entry, perhaps the same host, does not answer"
        )
    if made.held:
        warn(_held_back(made))
    for leftover in survey.state.leftovers:
        warn(
            f"removed, but its host is not clean: run `kdeploy remove-node {leftover.name}` once it is up",
            leftover.name,
        )


def _held_back(made: Plan) -> str:
    more = f" and {len(made.held) - 5} more" if len(made.held) > 5 else ""
    return f"held back: {', '.join(made.held[:5])}{more}"
