"""`up` with `--prepare` or `--wait-for-hosts`: one ordinary `up` for each group of hosts that arrives."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from kdeploy.config import Node
from kdeploy.engine import node_names
from kdeploy.engine.execution import StepLog
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import Session, reading
from kdeploy.features.converge import early_refusals, up
from kdeploy.features.converge.standing_consent import StandingConsent
from kdeploy.features.hosts.intake import Intake, Readiness, taking_in
from kdeploy.model.results import Result
from kdeploy.support.errors import InputError, KdeployError, RefusedError, combine


def up_in_rounds(options: RunOptions, request: up.Request, readiness: Readiness) -> Result:
    """Run `up` with the hosts that are there, and again as late workers come. Fail if one never does.

    The first round waits for every etcd and control-plane host. No lock is held between rounds.
    """
    if readiness.prepare and (request.reviewed or request.init):
        flag = "--init starts" if request.init else "--plan runs only the saved steps, and installs"
        raise InputError(f"{flag} nothing, so it takes no --prepare", remedy="Run `kdeploy prepare` first.")
    with StepLog() as log, reading(options, "up", damaged_ok=request.recover_state) as session:
        early_refusals.before_waiting(session, request)
        entries = node_names.entries_within(session, request.limit)
        is_single = bool(request.reviewed or request.init)
        required = {entry.name for entry in entries if entry.is_critical or is_single}
        request = replace(request, consent=StandingConsent.of(request.consent))
        with taking_in(options, session, entries, readiness, log) as intake:
            intake.guard = partial(early_refusals.before_installing, request=request)
            is_founding = not (request.recover_state or _has_started(session))
            newcomers = {e.name for e in entries if e.name not in required and not _has_joined(session, e)}
            rounds = _Rounds(intake, request, newcomers, log)
            while intake.admit(required, all_or_none=is_founding or bool(request.reviewed)):
                rounds.run_one()
            intake.require_all(replace(rounds.last, steps=()))
            return replace(rounds.last, steps=log.add(Result()).steps)


class _Rounds:
    """Runs the rounds, and keeps one new worker's failure from costing the others their turn."""

    def __init__(self, intake: Intake, request: up.Request, newcomers: Collection[str], log: StepLog) -> None:
        self.last = Result()
        self._intake, self._request, self._newcomers, self._log = intake, request, newcomers, log
        self._is_first = True

    def run_one(self) -> None:
        """Run `up` on the hosts that are ready."""
        while True:
            options = self._intake.options
            try:
                self.last = self._log.add(up.up(options, self._request))
                break
            except KdeployError as error:
                if not self._sets_aside(error, options.absent):
                    raise self._with_other_failures(error) from error.__cause__
                if error.result:  # the round ran, and only that worker is missing
                    self.last = self._log.add(error.result)
                    break
        self._is_first = False
        self._request = replace(self._request, recover_state=False)

    def _sets_aside(self, error: KdeployError, absent: Collection[str]) -> bool:
        """Set aside the new worker that caused an error, if the run can go on without it. Return whether it can."""
        intake, name = self._intake, error.node
        others = set(error.result.failed_nodes if error.result else ()) - {*absent, *self._newcomers}
        if isinstance(error, InputError | RefusedError) or others:
            return False
        if name is None or name not in self._newcomers or name not in intake.ready:
            return False
        if intake.wait_again_if_rebooted(name):
            return True
        if self._is_first and not error.result:  # as in any `up`, a failed check stops it before it starts
            return False
        intake.give_up(name, error)
        return True

    def _with_other_failures(self, error: KdeployError) -> KdeployError:
        """Add to a round's error the hosts that had failed before it, unless it is about one of them."""
        if error.node in self._intake.failures:
            return error
        return combine([error, *self._intake.failures.values()])


def _has_started(session: Session) -> bool:
    state = session.store.state
    return bool(state and (state.etcd_cluster_id or any(record.joined for record in state.nodes)))


def _has_joined(session: Session, entry: Node) -> bool:
    return bool((record := session.pool.record_of(entry)) and record.joined)
