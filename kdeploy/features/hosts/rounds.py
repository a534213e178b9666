"""`up` with `--prepare` or `--wait-for-hosts`: one ordinary `up` for each group of hosts that arrives."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

from kdeploy.config import Node
from kdeploy.engine import node_names
from kdeploy.engine.execution import StepLog
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import Session, reading
from kdeploy.features.converge import early_refusals, up
from kdeploy.features.converge.request import Request
from kdeploy.features.converge.standing_consent import StandingConsent
from kdeploy.features.hosts.intake import Intake, Readiness, taking_in
from kdeploy.model.results import Result
from kdeploy.support.errors import InputError, KdeployError, RefusedError, combine


def up_in_rounds(options: RunOptions, request: Request, readiness: Readiness) -> Result:
    """Run `up` with the hosts that are there, and again as late workers come. Fail if one never does.

    The first round waits for every etcd and control-plane host. No lock is held between rounds.
    """
    with StepLog() as log, reading(options, "up", damaged_ok=request.recover_state) as session:
        early_refusals.before_waiting(session, request)
        entries = node_names.entries_within(session, request.limit)
        is_single = bool(request.reviewed or request.init)
        required = {entry.name for entry in entries if entry.is_critical or is_single}
        request = replace(request, consent=StandingConsent.of(request.consent))
        with taking_in(options, session, entries, readiness, log) as intake:
            intake.guard = partial(early_refusals.before_installing, request=request)
            state = session.store.state
            is_founding = not (request.recover_state or (state and state.has_started))
            newcomers = {entry.name for entry in entries if not _has_joined(session, entry)}
            rounds = _Rounds(intake, request, required, newcomers, log)
            while intake.admit(required, all_or_none=is_founding or bool(request.reviewed)):
                rounds.run_one()
            outcome = replace(rounds.last or Result(), steps=())  # the log has them
            intake.require_all(outcome)
            return log.add(outcome)


@dataclass
class _Rounds:
    """Runs the rounds, and keeps a reboot, or one new worker's failure, from ending them."""

    intake: Intake
    request: Request
    required: Collection[str]
    """The hosts that a round waits for."""
    newcomers: Collection[str]
    """The hosts that were no nodes when the command began."""
    log: StepLog
    last: Result | None = None
    """The result of the last round that ran."""

    def run_one(self) -> None:
        """Run `up` on the hosts that are ready."""
        options = self.intake.options
        try:
            result = up.up(options, self.request)
        except KdeployError as error:
            if not self._sets_aside(error, options.absent):
                raise self._with_other_failures(error) from error.__cause__
            if not error.result:  # nothing ran, so the other hosts have yet to have their turn
                if self.intake.ready and error.node not in self.required:
                    self.run_one()
                return
            result = error.result
        self.last = self.log.add(result)
        self.request = replace(self.request, recover_state=False)

    def _sets_aside(self, error: KdeployError, absent: Collection[str]) -> bool:
        """Set aside the host that caused an error, if the run can go on without it. Return whether it can."""
        name, result = error.node, error.result or Result()
        if isinstance(error, InputError | RefusedError) or name is None or name not in self.intake.ready:
            return False
        # A change that fails on a live node may be a bad one, and must not go on to the next node.
        if result.changed and {name, *result.failed_nodes} - {*absent, *self.newcomers}:
            return False
        if self.intake.wait_again_if_rebooted(name):
            return True
        # As in any `up`, a failed check stops the first round before it starts.
        if name in self.required or name not in self.newcomers or not (self.last or error.result):
            return False
        self.intake.give_up(name, error)
        return True

    def _with_other_failures(self, error: KdeployError) -> KdeployError:
        """Add to a round's error the hosts that had failed before it, unless it is about one of them."""
        if error.node in self.intake.failures:
            return error
        return combine([error, *self.intake.failures.values()])


def _has_joined(session: Session, entry: Node) -> bool:
    return bool((record := session.pool.record_of(entry)) and record.joined)
