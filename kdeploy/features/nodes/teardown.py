"""`remove`: takes the whole cluster down."""

from collections.abc import Iterator

from kdeploy.engine.execution import context_for, run_plan
from kdeploy.engine.host_observations import HostObservations, observe_recorded
from kdeploy.engine.run_options import Confirm, RunOptions
from kdeploy.engine.session import Session, changing
from kdeploy.features.nodes.planner import plan_teardown
from kdeploy.model.events import Notice
from kdeploy.model.results import Result
from kdeploy.plan.membership import Membership, match
from kdeploy.state.model import REMOVAL
from kdeploy.support.errors import KdeployError, RefusedError, combine


def remove(options: RunOptions, *, yes: bool, confirm: Confirm | None) -> Result:
    """Clean every host after a confirmation, and then retire the state file and delete the kubeconfig."""
    with changing(options, REMOVAL) as session:
        if not session.store.state:
            return _remove_without_state(session)
        session.check_takeover()
        observations = observe_recorded(session, check_settings=False)
        if not yes:
            _confirm_removal(observations.membership, confirm)
        plan = plan_teardown(observations.state, observations.membership, observations.hosts)
        outcome = run_plan(context_for(session, observations), plan)
        result = outcome.require(*_uncleaned_host_errors(session, observations))
        session.files.kubeconfig.unlink(missing_ok=True)
        session.store.retire()
        return result


def _confirm_removal(membership: Membership, confirm: Confirm | None) -> None:
    names = ", ".join(record.name for record in membership.staying)
    if not (confirm and confirm(f"Delete the cluster and all of its data from {names}?")):
        raise RefusedError(
            "the cluster was not removed", code="not_confirmed", remedy="Pass --yes to confirm."
        )


def _uncleaned_host_errors(session: Session, observations: HostObservations) -> Iterator[KdeployError]:
    """Yield an error for each listed host that did not answer.

    A host that the cluster file no longer lists is given up, with a warning.
    """
    for name, error in observations.absent.items():
        if name in observations.entries:
            error.remedy = "Run `kdeploy remove` again once it is up. To give it up, first delete its entry."
            yield error
        elif name not in observations.membership.blank:
            session.control.warn(f"not cleaned: {error.message}", name)
    for leftover in observations.state.leftovers:
        session.control.warn(
            f"not cleaned: {leftover.login.address} was down when it was removed", leftover.name
        )


def _remove_without_state(session: Session) -> Result:
    """Handle `remove` without a state file. Nothing then says what is ours, so a host with a cluster is refused."""
    entries = session.config.nodes
    match(entries, session.pool.observe(entries), None)
    if failures := session.pool.failures(entries):
        raise combine(failures)
    session.control.emit(Notice("these hosts hold no cluster"))
    return Result()
