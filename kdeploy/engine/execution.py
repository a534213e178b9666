"""Runs a plan."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace

from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.engine.graph_run import GraphRun, Outcome
from kdeploy.engine.host_observations import HostObservations
from kdeploy.engine.open_transactions import roll_back_open_transactions
from kdeploy.engine.session import Session
from kdeploy.model.results import Result, StepReport
from kdeploy.plan.graph import Plan, Step
from kdeploy.steps.behaviours.registry import BEHAVIOURS
from kdeploy.steps.context import Context, DrainOptions, HostContext
from kdeploy.steps.dispatch import Performers, perform
from kdeploy.steps.state_writer import StateWriter
from kdeploy.support.errors import KdeployError


def context_for(
    session: Session, observations: HostObservations, drain: DrainOptions | None = None
) -> Context:
    """Gather what steps need to work on the observed cluster."""
    holders = {name: observations.hosts[name] for name in observations.state_holders}
    return Context(
        config=session.config,
        control=session.control,
        hosts=observations.hosts,
        critical={record.name for record in observations.state.nodes if record.is_critical},
        images=session.pool.images,
        clients=observations.clients,
        writer=StateWriter(session.store, session.command, holders, session.control),
        host_ids={record.name: record.host_id for record in observations.staying},
        facts={name: seen.facts for name, seen in observations.seen.items()},
        behaviours=BEHAVIOURS,
        drain=drain or DrainOptions(),
        vacant={
            (node, name)
            for node, seen in observations.seen.items()
            if not seen.containers
            for name in COMPONENTS
        },
    )


def run_plan(
    context: HostContext,
    plan: Plan,
    performers: Performers | None = None,
    *,
    before_change: Callable[[], None] = lambda: None,
) -> Outcome:
    """Run a plan's steps. `before_change` is called ahead of each step that changes something that runs."""

    def work(step: Step) -> None:
        if step.action and not step.action.is_preparation:
            before_change()
        perform(context, step, performers or {})

    outcome = GraphRun(plan, work, context.control, context.config.concurrency, context.critical).run()
    if outcome.errors and isinstance(context, Context):
        roll_back_open_transactions(context, plan, outcome)
    if cause := context.control.abort_cause:
        return Outcome(outcome.steps, (cause, *outcome.errors))
    return outcome


class StepLog(AbstractContextManager["StepLog"]):
    """Gathers the steps of a command that runs several plans, for its result or its error."""

    def __init__(self) -> None:
        self._steps: tuple[StepReport, ...] = ()

    def add(self, result: Result) -> Result:
        """Append a plan's steps, and return its result with all the steps so far."""
        self._steps += result.steps
        return replace(result, steps=self._steps)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, KdeployError):
            error.result = self.add(error.result or Result(failed_nodes=(error.node,) if error.node else ()))
