"""`plan` and `up`."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from kdeploy.config import Node, Role
from kdeploy.engine import node_names, preflight, revisions, state_copies, uploads
from kdeploy.engine.early_connections import open_connections
from kdeploy.engine.etcd_path import with_etcd_series
from kdeploy.engine.execution import StepLog, context_for
from kdeploy.engine.host_observations import HostObservations, observe_listed
from kdeploy.engine.plan_input import gather_plan_input
from kdeploy.engine.reservations import with_reservations
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import Session, changing, reading
from kdeploy.features.converge import advice, review, saved_plan, stale_file, update_only, usable
from kdeploy.features.converge.change import Change
from kdeploy.features.converge.consent import Consent
from kdeploy.features.converge.newcomers import unconcerned_workers
from kdeploy.features.takeover import takeover
from kdeploy.model import findings
from kdeploy.model.results import Result, Status, StepReport
from kdeploy.plan import actions, guards, limit
from kdeploy.plan.inputs import PlanInput
from kdeploy.plan.scope import EVERYTHING, Scope
from kdeploy.state.model import names_with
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
    """Make the cluster match its file, and record that file as the applied configuration."""
    uploads.require_encryption(uploads.scheduled_target(options.config), options.passphrase)
    if not request.recover_state:
        takeover.require_import(options.files)

    def to_observe(session: Session) -> list[Node]:
        outside = unconcerned_workers(session, request.limit)
        return [entry for entry in session.config.nodes if entry.name not in outside]

    with changing(
        options, "up", damaged_ok=request.recover_state, may_create=True, to_observe=to_observe
    ) as session:
        if request.recover_state:
            _recover_state(session, keep=True)
            takeover.require_import(options.files)
        if request.reviewed:
            request.reviewed.require_cluster(session)
        session.check_intent()
        open_connections(session)
        observations, scope = _observe_hosts(session, request)
        stale_file.require_reconciled(session, observations.state, yes=request.consent.yes)
        # The checks of new hosts need no plan, so they run while it is made.
        fitness = parallel.started(
            lambda: (
                []
                if request.init
                else preflight.examine_changing(session, observations, request.skip_checks, scope)
            )
        )
        plan_input = _advised_plan_input(session, observations, scope)
        change = Change.of(session, observations, plan_input, with_helm=not request.init)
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
        stale_file.withdraw_offer(session)
        takeover.warn_of_old_keys(session, change.plan_input.state)
        with result.on_errors():
            _require_complete(change, request)
        return result


def up_as_planned(
    options: RunOptions, request: Request, path: Path, run: Callable[[RunOptions, Request], Result] = up
) -> Result:
    """Apply a saved plan with `run`. Fail without changes if the cluster or the file has changed since."""
    if request.limit or request.update_only or request.init:
        raise InputError(
            "a saved plan runs as it is, so --plan takes no --limit, --update-only or --init",
            remedy="Give --limit to `plan --out`, which saves it with the plan.",
        )
    reviewed = saved_plan.read(path)
    try:
        return run(options, replace(request, reviewed=reviewed, limit=reviewed.limit))
    except RefusedError as error:
        if error.code == "state_stale":
            raise saved_plan.stale(error.message) from error
        raise


def plan(options: RunOptions, request: Request, out: Path | None = None) -> Result:
    """Return the steps that `up` would run, and save them to `out`."""
    uploads.require_encryption(uploads.scheduled_target(options.config), options.passphrase)
    if out:
        saved_plan.PLAN_FILE.check(out)
    if not request.recover_state:
        takeover.require_import(options.files)
    with reading(options, "plan", damaged_ok=request.recover_state) as session:
        if request.recover_state:
            _recover_state(session, keep=False)
            if not session.store.state:
                takeover.require_import(options.files)
        session.check_intent()
        change = _planned_in_spite_of_absences(session, request)
        advice.mention_new_choices(session, change.plan)
        try:
            stale_file.require_reconciled(session, change.observations.state, yes=False)
        except RefusedError as refusal:
            session.control.warn(f"`up` would be refused: {refusal}")
        result = replace(change.preview(), steps=review.described(change))
        with result.on_errors():
            _check_edits(change)
            if change.absent:
                raise combine(list(change.absent.values()))
        if out:
            saved_plan.write(out, change, result.steps, request.limit, request.cert_dir)
        return result


def _recover_state(session: Session, *, keep: bool) -> None:
    """Take the hosts' state. With `keep`, write it here, and offer the applied configuration if that is due."""
    replaced = session.store.state
    state_copies.fetch_newest(session, keep=keep)
    if session.store.state != replaced:
        stale_file.compare_after_recovery(session, replaced, offer=keep)


def _planned_in_spite_of_absences(session: Session, request: Request) -> Change:
    """Make the plan. If it is refused while hosts are down, those hosts are the error."""
    observations, plan_input = _observe(session, request)
    try:
        return Change.of(session, observations, plan_input)
    except RefusedError as refusal:
        if not observations.absent:
            raise
        session.control.warn(f"`up` would be refused: {refusal}")
        raise combine(list(observations.absent.values())) from refusal


def _observe(session: Session, request: Request) -> tuple[HostObservations, PlanInput]:
    observations, scope = _observe_hosts(session, request)
    return observations, _advised_plan_input(session, observations, scope)


def _observe_hosts(session: Session, request: Request) -> tuple[HostObservations, Scope]:
    """Observe the hosts, and work out the run's scope and the state that it records."""
    sources = parallel.started(lambda: revisions.load_sources(session))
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
    observations = with_reservations(session, observations, scope)
    return revisions.applying_file(session, observations, sources.result()), scope


def _advised_plan_input(session: Session, observations: HostObservations, scope: Scope) -> PlanInput:
    plan_input = gather_plan_input(session, observations, scope)
    advice.give(session, plan_input, observations.clients)
    return plan_input


def _write_first_state(change: Change) -> Result:
    """Write a new cluster's keys to the local state file and start nothing, for --init."""
    if change.session.store.state:
        return Result()
    revisions.keep_secrets(change.session, change.plan_input.state)
    change.session.store.save(change.plan_input.state, change.session.command)
    return Result((StepReport(None, actions.SaveState.verb, "new cluster", Status.DONE),))


def _check_edits(change: Change) -> None:
    """Refuse a deletion that a typo explains, and a manifest that the API server would reject."""
    session = change.session
    change.refuse_unintended()
    if change.plan_input.observed.api:
        objects.rehearse_addons(context_for(session, change.observations), change.plan)


def _refuse_if_all_is_held(change: Change) -> None:
    """Refuse a run that could do nothing but record its revision, because a host is down."""
    recorded = change.session.store.state
    only_records = recorded is not None and recorded.history != change.plan_input.state.history
    steps = [s for s in change.plan.steps if not (only_records and isinstance(s.action, actions.SaveState))]
    if change.plan.held and not steps and (absent := change.observations.absent.values()):
        # A worker that is down holds nothing back.
        cause = min(absent, key=lambda error: error.node not in change.plan_input.scope.down)
        raise RefusedError(
            f"{change.held_back} while {cause.node} is down: {cause.message}",
            code="host_down",
            node=cause.node,
            remedy=f"{cause.remedy or 'Bring it back.'} "
            f"If it is gone for good, run `kdeploy remove-node {cause.node}`.",
        )


def _apply(change: Change, request: Request) -> tuple[Change, Result]:
    """Run the plan, and a second one if the first has met a fault that `up` can work around."""
    try:
        return change, change.apply(request.drain)
    except KdeployError as failure:
        if not (
            second := _plan_to_rejoin(change, request, failure)
            or _plan_without_host(change, request, failure)
        ):
            raise
        begun = tuple(
            step for step in (failure.result or Result()).steps if step.status is not Status.SKIPPED
        )
    with StepLog() as log:
        log.add(Result(begun))
        return second, log.add(second.apply(request.drain))


def _plan_to_rejoin(first: Change, request: Request, failure: KdeployError) -> Change | None:
    """If a stopped etcd member has turned out to be damaged once started, return a plan in which it joins again."""
    second = _plan_again(first, request) if failure.code == "etcd_damaged" else None
    steps = second.plan.steps if second else ()
    if not any(isinstance(step.action, actions.JoinEtcd) and step.node == failure.node for step in steps):
        return None
    first.session.control.warn(f"{failure.message}. It joins again with fresh data.", failure.node)
    return second


def _plan_without_host(first: Change, request: Request, failure: KdeployError) -> Change | None:
    """If a control-plane host has died while images were shared, return the plan for a cluster with that host down.

    That is done only while nothing that runs has changed, so it is as if the host had been down from the start.
    """
    reports = zip(first.plan.steps, (failure.result or Result()).steps, strict=False)
    begun = [step.action for step, report in reports if step.action and report.status is not Status.SKIPPED]
    serves = failure.node in names_with(Role.CONTROLPLANE, first.observations.staying)
    if not (serves and failure.code == "ssh_unreachable" and begun and all(a.is_preparation for a in begun)):
        return None
    second = _plan_again(first, request)
    return second if second and failure.node in second.absent else None


def _plan_again(first: Change, request: Request) -> Change | None:
    """Observe the cluster anew, and return its plan, unless that is refused or needs further consent."""
    session = first.session
    if session.control.aborted.is_set() or request.reviewed:
        return None
    session.control.stopping.clear()
    with suppress(KdeployError):
        second = Change.of(session, *_observe(session, request))
        _check_edits(second)
        request.consent.require_nothing_more(first.plan_input.membership, second.plan_input, second.plan)
        return second
    return None


def _require_complete(change: Change, request: Request) -> None:
    """Fail if a host was down, a change was held back, or `api_endpoint` does not answer."""
    # Hosts that the caller has left out are its own to report, unless a change had to wait for them.
    excused = () if change.plan.held else change.session.absent
    if absent := [error for error in change.absent.values() if error.node not in excused]:
        raise combine(absent)
    if change.plan.held:
        raise KdeployError(change.held_back, code="incomplete", remedy="Run `kdeploy up` again.")
    if findings.ENDPOINT not in request.skip_checks:
        usable.require_endpoint(change.session, change.observations)
