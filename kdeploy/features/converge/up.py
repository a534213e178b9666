"""`plan` and `up`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from kdeploy.config import Node
from kdeploy.engine import preflight, revisions, state_copies, uploads
from kdeploy.engine.early_connections import open_connections
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import Session, changing, reading
from kdeploy.features.converge import (
    advice,
    edit_checks,
    observing,
    replanning,
    review,
    saved_plan,
    stale_file,
    usable,
)
from kdeploy.features.converge.change import Change
from kdeploy.features.converge.newcomers import unconcerned_workers
from kdeploy.features.converge.request import Request
from kdeploy.features.takeover import takeover
from kdeploy.model import findings
from kdeploy.model.results import Result, Status, StepReport
from kdeploy.plan import actions
from kdeploy.support import parallel
from kdeploy.support.errors import InputError, KdeployError, RefusedError, combine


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
        observations, scope = observing.observe_hosts(session, request)
        stale_file.require_reconciled(session, observations.state, yes=request.consent.yes)
        examine_hosts = partial(preflight.examine_changing, session, observations, request.skip_checks, scope)
        # The checks of new hosts need no plan, so they run while it is made.
        with parallel.meanwhile(lambda: [] if request.init else examine_hosts()) as fitness:
            plan_input = observing.advised_plan_input(session, observations, scope)
            change = Change.of(session, observations, plan_input, with_helm=not request.init)
            if request.reviewed:
                request.reviewed.require_same(change, review.described(change), request.cert_dir)
        advice.mention_new_choices(session, change.plan)
        if request.init:
            return _write_first_state(change)
        preflight.require_fit(session, fitness.result())
        preflight.require_free_vip(session, change.observations, change.plan, request.skip_checks)
        takeover.require_ready(session, change.observations, request.skip_checks)
        edit_checks.check_edits(change)
        request.consent.require_for(change)
        _refuse_if_all_is_held(change)
        change, result = replanning.apply(change, request)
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
            "you cannot use --limit, --update-only or --init with --plan, because a saved plan runs unchanged",
            remedy="To limit a saved plan, pass --limit to `kdeploy plan --out`.",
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
            edit_checks.check_edits(change)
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
    observations, plan_input = observing.observe(session, request)
    try:
        return Change.of(session, observations, plan_input)
    except RefusedError as refusal:
        if not observations.absent:
            raise
        session.control.warn(f"`up` would be refused: {refusal}")
        raise combine(list(observations.absent.values())) from refusal


def _write_first_state(change: Change) -> Result:
    """Write a new cluster's keys to the local state file and start nothing, for --init."""
    if change.session.store.state:
        return Result()
    revisions.keep_secrets(change.session, change.plan_input.state)
    change.session.store.save(change.plan_input.state, change.session.command)
    return Result((StepReport(None, actions.SaveState.verb, "new cluster", Status.DONE),))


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
            remedy=f"{cause.remedy or 'Bring the host back up.'} If the host is permanently lost, run "
            f"`kdeploy remove-node {cause.node}`.",
        )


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
