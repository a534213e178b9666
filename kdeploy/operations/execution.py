"""Runs a plan against the surveyed hosts."""

from kdeploy.clients.cluster import ClusterClients
from kdeploy.operations.assessment import state_holders
from kdeploy.operations.session import Session
from kdeploy.operations.survey import Survey
from kdeploy.plan.graph import Plan, Step
from kdeploy.runner.graph_run import GraphRun, Outcome
from kdeploy.steps.context import Context, DrainOptions
from kdeploy.steps.dispatch import perform
from kdeploy.steps.ledger import Ledger


def context_for(
    session: Session, survey: Survey, clients: ClusterClients, drain: DrainOptions | None = None
) -> Context:
    holders = {name: survey.hosts[name] for name in state_holders(survey)}
    ledger = Ledger(session.store, session.command, holders, session.control)
    host_ids = {record.name: record.host_id for record in survey.roster.staying}
    facts = {name: seen.facts for name, seen in survey.seen.items()}
    return Context(session.config, clients, ledger, session.control, host_ids, facts, drain or DrainOptions())


def run_plan(context: Context, survey: Survey, plan: Plan, *, advances: bool = False) -> Outcome:
    """With `advances`, the state gets a new generation before the first change, even if it says the same."""

    def work(step: Step) -> None:
        if advances and step.action and not step.action.is_preparation:
            context.ledger.note_change()
        perform(context, step)

    critical = {record.name for record in survey.state.nodes if record.is_critical}
    outcome = GraphRun(plan, work, context.control, context.config.concurrency, critical).run()
    if cause := context.control.abort_cause:
        return Outcome(outcome.steps, (cause, *outcome.errors))
    return outcome
