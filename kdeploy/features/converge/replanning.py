"""Runs the plan of an `up`, and plans a second time after two kinds of failure.

The failures are an etcd member whose data turns out to be damaged, and a control-plane host that dies while
images are shared.
"""

from contextlib import suppress

from kdeploy.config import Role
from kdeploy.engine.execution import StepLog
from kdeploy.features.converge import edit_checks, observing
from kdeploy.features.converge.change import Change
from kdeploy.features.converge.request import Request
from kdeploy.model.results import Result, Status
from kdeploy.plan import actions
from kdeploy.state.model import names_with
from kdeploy.support.errors import KdeployError


def apply(change: Change, request: Request) -> tuple[Change, Result]:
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
    first.session.control.warn(
        f"{failure.message}. The member will rejoin etcd with fresh data.", failure.node
    )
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
        second = Change.of(session, *observing.observe(session, request))
        edit_checks.check_edits(second)
        request.consent.require_nothing_more(first.plan_input.membership, second.plan_input, second.plan)
        return second
    return None
