"""`reboot`: drain, run a command, reboot, prove and uncordon, one node after another."""

from dataclasses import replace

from kdeploy.desired.model import digest
from kdeploy.engine.execution import context_for, run_plan
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import Session, changing, reading
from kdeploy.features.converge.consent import Consent
from kdeploy.features.maintenance import actions, planner, reboot_steps
from kdeploy.features.maintenance.planner import REPLICATED, RebootRequest
from kdeploy.features.maintenance.reboot_record import COMMAND, Round
from kdeploy.features.maintenance.running import Running
from kdeploy.model.events import Notice
from kdeploy.model.results import Result
from kdeploy.plan.graph import Plan
from kdeploy.steps import drain, upgrade
from kdeploy.steps.context import Context, DrainOptions
from kdeploy.steps.dispatch import Performers
from kdeploy.support import parallel
from kdeploy.support.errors import RefusedError, some

_PERFORMERS: Performers = {
    actions.RunCommand: reboot_steps.run_command,
    actions.Reboot: reboot_steps.reboot,
    actions.ProveNode: reboot_steps.prove_node,
    actions.Reopen: reboot_steps.reopen,
}


def reboot(
    options: RunOptions, request: RebootRequest, consent: Consent, draining: DrainOptions, *, dry_run: bool
) -> Result:
    """Reboot the chosen nodes in turn, or go on with the round that an earlier run left unfinished."""
    if not dry_run:
        _wait_for_rebooting_hosts(options)
    with (reading if dry_run else changing)(options, COMMAND) as session:
        session.check_intent()
        running = Running(session, request.nodes)
        context, current = (
            context_for(session, running.observations, draining),
            _resume_or_start_round(running, request),
        )
        waiting, begun = list(current.waiting), current.begun
        for component in REPLICATED:
            running.require_peers(component, waiting, excused=begun)
        running.require_up(waiting)
        if request.drain and not current.busy:
            _require_drainable(context, waiting)
        plan = planner.plan_reboots(running.specs, waiting, begun, request, current.run, running.batch)
        if dry_run:
            return Result(plan.reports)
        _confirm(consent, plan, waiting)
        if current != Round.of(context.state) and (waiting or context.state.intent):
            context.writer.update(current.recorded_in)
        return run_plan(context, plan, _PERFORMERS).require()


def cancel(options: RunOptions) -> Result:
    """Forget an unfinished round of reboots. Cordons stay until the next `up`."""
    with changing(options, COMMAND) as session:
        if current := Round.of(session.require_state()):
            writer = context_for(session, Running(session).observations).writer
            writer.update(replace(current, waiting={}).recorded_in)
            session.control.emit(
                Notice(
                    f"these nodes were not rebooted, or not checked after their reboot: {some(list(current.waiting))}"
                )
            )
        return Result()


def _wait_for_rebooting_hosts(options: RunOptions) -> None:
    """Wait for the hosts that an earlier run told to reboot.

    That comes before the locks are taken, because a host that does not answer then is left out of the whole
    run.
    """
    with reading(options, COMMAND) as session:
        current = Round.of(session.store.state)
        for record in session.require_state().nodes if current else ():
            if current and (boot := current.begun.get(record.name)):
                host = session.pool.host(session.pool.entry_of(record))
                reboot_steps.wait_until_back(session.control, host, boot, may_be_untouched=True)


def _resume_or_start_round(running: Running, request: RebootRequest) -> Round:
    """Return the unfinished round if it had the same arguments, or else a new one."""
    session = running.session
    earlier = Round.of(session.store.state)
    asked = digest(sorted(running.chosen) if request.nodes else (), request.command, request.if_required)
    if earlier and earlier.request == asked:
        session.control.emit(Notice(f"resuming an earlier run with {some(list(earlier.waiting))}"))
        return earlier
    nodes = list(running.chosen)
    # A corrected command may take the place of one that failed.
    if earlier and (left := [n for n in earlier.half_patched if not (request.command and n in nodes)]):
        raise RefusedError(
            f"the command of an earlier `kdeploy reboot --run` has not finished on {some(left)}",
            code="unfinished",
            node=left[0],
            remedy="Run that command again, as it was or with a corrected --run. To cancel it, run "
            "`kdeploy reboot --cancel`.",
        )
    if request.if_required and not request.command:
        running.require_up(nodes)
        nodes = _nodes_needing_reboot(session, running, nodes)
    return Round.new(asked, nodes, earlier)


def _nodes_needing_reboot(session: Session, running: Running, nodes: list[str]) -> list[str]:
    hosts = running.observations.hosts
    needs = parallel.each(
        lambda node: reboot_steps.is_required(hosts[node]), nodes, session.config.concurrency
    )
    return [node for node, is_required in zip(nodes, needs, strict=True) if is_required]


def _require_drainable(context: Context, nodes: list[str]) -> None:
    """Refuse at the start if a pod would block a drain, so that the round does not stop halfway."""
    settings = context.config.upgrade_strategy.node_drain_input

    def check(node: str) -> None:
        if found := upgrade.objections(context, drain.pods_on(context.api, node), settings):
            error = upgrade.undrainable(found)
            raise RefusedError(error.message, code=error.code, node=node, remedy=error.remedy)

    context.control.retry(lambda: parallel.each(check, nodes, context.config.concurrency))


def _confirm(consent: Consent, plan: Plan, nodes: list[str]) -> None:
    """Ask for confirmation. Where nobody can be asked, refuse only a reboot that pauses the API."""
    pauses = any(report.impact.pauses_api for report in plan.reports)
    if consent.yes or not nodes or not (pauses or consent.confirm):
        return
    outage = (
        " The API will be down during the reboot, because too few nodes run etcd or an API server." * pauses
    )
    if not (consent.confirm and consent.confirm(f"Reboot {some(nodes)}?{outage}")):
        raise RefusedError(
            f"nothing was rebooted.{outage}", code="not_confirmed", remedy="Pass --yes to confirm."
        )
