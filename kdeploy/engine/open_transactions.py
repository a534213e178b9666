"""After a failed run, rolls back the nodes that it stopped in the middle of a transaction."""

from contextlib import suppress

from kdeploy.engine.graph_run import Outcome
from kdeploy.model.events import Notice
from kdeploy.model.results import Status
from kdeploy.plan.actions import ChangesPart, Commit, ProveNetwork
from kdeploy.plan.graph import Plan
from kdeploy.steps import transaction
from kdeploy.steps.context import Context
from kdeploy.steps.control import StoppedError
from kdeploy.support import parallel


def roll_back_open_transactions(context: Context, plan: Plan, outcome: Outcome) -> None:
    """Roll back etcd and control-plane nodes one at a time, and then the workers together."""
    commits = {n: c for n, c in open_transactions(plan, outcome).items() if n not in context.rolled_back}

    def roll_back(node: str) -> None:
        for line in transaction.roll_back(context, node, commits[node].spec).lines:
            context.control.emit(
                Notice(f"the change to this node did not finish. {line}", node, warning=True)
            )

    with suppress(StoppedError):  # the lock is lost, so the next run has to do it
        for node in (node for node in commits if node in context.critical):
            roll_back(node)
        parallel.each(
            roll_back, [n for n in commits if n not in context.critical], context.config.concurrency
        )


def open_transactions(plan: Plan, outcome: Outcome) -> dict[str, Commit]:
    """Return, by node, the commits that were not reached and whose changes are to be rolled back.

    A transaction that an earlier run opened is among them only if a change has failed in this run. Otherwise the
    next run may still finish it.
    """
    begun: set[str] = set()
    has_failed = False
    unreached: dict[str, Commit] = {}
    for step, report in zip(plan.steps, outcome.steps, strict=True):
        node, action = step.node or "", step.action
        has_run = report.status is not Status.SKIPPED or report.seconds > 0  # or it gave up halfway
        if isinstance(action, ChangesPart) and action.transaction and has_run:
            begun.add(node)
            has_failed |= report.status is Status.FAILED
        elif isinstance(action, ProveNetwork):
            has_failed |= report.status is Status.FAILED
        elif isinstance(action, Commit) and report.status is Status.DONE:
            begun.discard(node)
        elif isinstance(action, Commit) and report.status is Status.SKIPPED:
            unreached.setdefault(node, action)
    return {
        node: commit for node, commit in unreached.items() if node in begun or (commit.resumes and has_failed)
    }
