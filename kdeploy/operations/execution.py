"""Runs a plan against the surveyed hosts."""

from functools import partial

from kdeploy.clients.cluster import ClusterClients
from kdeploy.operations.assessment import state_holders
from kdeploy.operations.session import Session
from kdeploy.operations.survey import Survey
from kdeploy.plan.graph import Plan
from kdeploy.runner.graph_run import GraphRun, Outcome
from kdeploy.steps.context import Context, DrainOptions
from kdeploy.steps.dispatch import perform
from kdeploy.steps.ledger import Ledger


def context_for(
    session: Session, survey: Survey, clients: ClusterClients, drain: DrainOptions | None = None
) -> Context:
    ledger = Ledger(
        session.store, session.command, {name: survey.hosts[name] for name in state_holders(survey)}
    )
    host_ids = {record.name: record.host_id for record in survey.roster.staying}
    facts = {name: seen.facts for name, seen in survey.seen.items()}
    return Context(session.config, clients, ledger, session.control, host_ids, facts, drain or DrainOptions())


def run_plan(context: Context, survey: Survey, plan: Plan) -> Outcome:
    critical = {record.name for record in survey.state.nodes if record.is_critical}
    outcome = GraphRun(
        plan, partial(perform, context), context.control, context.config.concurrency, critical
    ).run()
    if cause := context.control.abort_cause:
        return Outcome(outcome.steps, (cause, *outcome.errors))
    return outcome
