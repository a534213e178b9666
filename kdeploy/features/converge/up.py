"""`plan` and `up`."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from kdeploy.config import Node
from kdeploy.engine import preflight, state_copies
from kdeploy.engine.etcd_path import with_etcd_series
from kdeploy.engine.execution import StepLog, context_for
from kdeploy.engine.host_observations import HostObservations, observe_listed
from kdeploy.engine.plan_input import open_connections, plan_input
from kdeploy.engine.reservations import with_reservations
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import Session, changing, reading
from kdeploy.features.converge import advice, node_names, review, saved_plan, update_only, usable
from kdeploy.features.converge.change import Change
from kdeploy.features.converge.consent import Consent
from kdeploy.features.converge.newcomers import unconcerned_workers
from kdeploy.features.takeover import takeover
from kdeploy.model import findings
from kdeploy.model.results import Result, Status, StepReport
from kdeploy.plan import actions, guards, limit
from kdeploy.plan.inputs import PlanInput
from kdeploy.plan.scope import EVERYTHING, Scope
from kdeploy.steps import objects
from kdeploy.steps.context import DrainOptions
from kdeploy.support import parallel
from kdeploy.support.errors import InputError, KdeployError, RefusedError, combine


@dataclass(frozen=True)
class Request:
    consent: Consent = field(default_factory=Consent)
    drain: DrainOptions = field(default_factory=DrainOptions)
    recover_state: bool = False
    cert_dir: Path | None = None
    skip_checks: Collection[str] = ()
    update_only: bool = False
    init: bool = False
    limit: tuple[str, ...] = ()
    reviewed: saved_plan.SavedPlan | None = None


def up(options: RunOptions, request: Request) -> Result:
    if not request.recover_state:
        takeover.require_import(options.files)

    def to_observe(session: Session) -> list[Node]:
        outside = unconcerned_workers(session, request.limit)
        return [entry for entry in session.config.nodes if entry.name not in outside]

    with changing(
        options, "up", damaged_ok=request.recover_state, may_create=True, to_observe=to_observe
    ) as session:
        if request.recover_state:
            state_copies.fetch_newest(session)
            takeover.require_import(options.files)
        if request.reviewed:
            request.reviewed.require_cluster(session)
        session.check_intent()
        open_connections(session, asks_by_name=bool(request.limit))
        observations, scope = _observe_hosts(session, request)
        # The checks of new hosts need no plan, so they run while it is made.
        fitness = parallel.started(
            lambda: (
                []
                if request.init
                else preflight.examine_changing(session, observations, request.skip_checks, scope)
            )
        )
        change = Change.of(session, observations, _plan_input(session, observations, scope))
        if request.reviewed:
            request.reviewed.require_same(change, review.described(change), request.cert_dir)
        advice.mention_new_choices(session, change.plan)
        if request.init:
            return _write_first_state(change)
        preflight.require_fit(session, fitness.result())
        preflight.require_free_vip(session, change.observations, change.plan, request.skip_checks)
        takeover.require_ready(session, change.observations, request.skip_checks)
        _check_edits(change)
        request.consent.require_for(change)
        _refuse_if_all_is_held(change)
        change, result = _apply(change, request)
        takeover.warn_of_old_keys(session, change.given.state)
        with result.on_errors():
            _require_complete(change, request)
        return result


def up_as_planned(options: RunOptions, request: Request, path: Path) -> Result:
    if request.limit or request.update_only or request.init:
        raise InputError(
            "a saved plan runs as it is, so --plan takes no --limit, --update-only or --init",
            remedy="Give --limit to `plan --out`, which saves it with the plan.",
        )
    reviewed = saved_plan.read(path)
    try:
        return up(options, replace(request, reviewed=reviewed, limit=reviewed.limit))
    except RefusedError as error:
        if error.code == "state_stale":
            raise saved_plan.stale(error.message) from error
        raise


def plan(options: RunOptions, request: Request, out: Path | None = None) -> Result:
    if out:
        saved_plan.require_place(out)
    if not request.recover_state:
        takeover.require_import(options.files)
    with reading(options, "plan", damaged_ok=request.recover_state) as session:
        if request.recover_state:
            state_copies.fetch_newest(session, keep=False)
            if not session.store.state:
                takeover.require_import(options.files)
        session.check_intent()
        change = _planned_in_spite_of_absences(session, request)
        advice.mention_new_choices(session, change.plan)
        result = replace(change.preview(), steps=review.described(change))
        with result.on_errors():
            _check_edits(change)
            if change.absent:
                raise combine(list(change.absent.values()))
        if out:
            saved_plan.write(out, change, result.steps, request.limit, request.cert_dir)
        return result


def _planned_in_spite_of_absences(session: Session, request: Request) -> Change:
    observations, given = _observe(session, request)
    try:
        return Change.of(session, observations, given)
    except RefusedError as refusal:
        if not observations.absent:
            raise
        session.control.warn(f"`up` would be refused: {refusal}")
        raise combine(list(observations.absent.values())) from refusal


def _observe(session: Session, request: Request) -> tuple[HostObservations, PlanInput]:
    observations, scope = _observe_hosts(session, request)
    return observations, _plan_input(session, observations, scope)


def _observe_hosts(session: Session, request: Request) -> tuple[HostObservations, Scope]:
    only = frozenset(node_names.resolve(session, request.limit)) if request.limit else None
    outside = unconcerned_workers(session, request.limit)
    observations = with_etcd_series(session, observe_listed(session, request.cert_dir, outside))
    for name, seen in observations.seen.items():
        guards.check_drop_ins(name, seen)
    if observations.state.rke and observations.state.rke.stage != "done" and only:
        raise limit.unsafe("the takeover from RKE has not finished")
    if observations.state.is_converting:
        takeover.require_as_imported(session, observations)
    scope = update_only.scope(session, observations) if request.update_only else EVERYTHING
    scope = replace(scope, only=only)
    return with_reservations(session, observations, scope), scope


def _plan_input(session: Session, observations: HostObservations, scope: Scope) -> PlanInput:
    given = plan_input(session, observations, scope)
    advice.give(session, given, observations.clients)
    return given


def _write_first_state(change: Change) -> Result:
    """`--init`: a new cluster's keys go into the local state file, and nothing starts."""
    if change.session.store.state:
        return Result()
    change.session.store.save(change.given.state, change.session.command)
    return Result((StepReport(None, actions.SaveState.verb, "new cluster", Status.DONE),))


def _check_edits(change: Change) -> None:
    session = change.session
    change.refuse_slips()
    if change.given.observed.api:
        objects.rehearse_addons(context_for(session, change.observations), change.plan)


def _refuse_if_all_is_held(change: Change) -> None:
    if change.plan.held and not change.plan.steps and (absent := change.observations.absent.values()):
        # A worker that is down holds nothing back.
        cause = min(absent, key=lambda error: error.node not in change.given.scope.down)
        raise RefusedError(
            f"{change.held_back} while {cause.node} is down: {cause.message}",
            code="host_down",
            node=cause.node,
            remedy=f"{cause.remedy or 'Bring it back.'} "
            f"If it is gone for good, run `kdeploy remove-node {cause.node}`.",
        )


def _apply(change: Change, request: Request) -> tuple[Change, Result]:
    """Damage to a stopped etcd member shows only once it has been started, so it takes a second plan."""
    try:
        return change, change.apply(request.drain)
    except KdeployError as failure:
        if not (
            failure.code == "etcd_damaged" and (second := _plan_to_rejoin(change, request, failure.node))
        ):
            raise
        change.session.control.warn(f"{failure.message}. It joins again with fresh data.", failure.node)
        begun = tuple(
            step for step in (failure.result or Result()).steps if step.status is not Status.SKIPPED
        )
    with StepLog() as log:
        log.add(Result(begun))
        return second, log.add(second.apply(request.drain))


def _plan_to_rejoin(first: Change, request: Request, node: str | None) -> Change | None:
    session = first.session
    if session.control.aborted.is_set() or request.reviewed:
        return None
    session.control.stopping.clear()
    with suppress(KdeployError):
        second = Change.of(session, *_observe(session, request))
        _check_edits(second)
        request.consent.require_nothing_more(first.given.membership, second.given, second.plan)
        if any(isinstance(step.action, actions.JoinEtcd) and step.node == node for step in second.plan.steps):
            return second
    return None


def _require_complete(change: Change, request: Request) -> None:
    if absent := list(change.absent.values()):
        raise combine(absent)
    if change.plan.held:
        raise KdeployError(change.held_back, code="incomplete", remedy="Run `kdeploy up` again.")
    if findings.ENDPOINT not in request.skip_checks:
        usable.require_endpoint(change.session, change.observations)
