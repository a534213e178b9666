"""`remove`: takes the whole cluster down."""

from collections.abc import Iterator

from kdeploy.clients.snapshots import names, on_host
from kdeploy.desired import layout
from kdeploy.engine.execution import StepLog, context_for, run_plan
from kdeploy.engine.host_observations import HostObservations, observe_recorded
from kdeploy.engine.run_options import Confirm, RunOptions
from kdeploy.engine.session import Session, changing
from kdeploy.features.converge.kubeconfig import delete_kubeconfig
from kdeploy.features.nodes.planner import LAST_SNAPSHOT, TakeLastSnapshot, plan_one, plan_teardown
from kdeploy.model.events import Notice
from kdeploy.model.results import Result
from kdeploy.plan.membership import Membership, match
from kdeploy.state.model import REMOVAL
from kdeploy.steps.context import Context
from kdeploy.support.errors import KdeployError, RefusedError, combine


def remove(options: RunOptions, *, yes: bool, confirm: Confirm | None) -> Result:
    """Clean every host after a confirmation, and then retire the state file and delete the kubeconfig."""
    with changing(options, REMOVAL) as session, StepLog() as log:
        if not session.store.state:
            return _remove_without_state(session)
        session.check_takeover()
        observations = observe_recorded(session, check_settings=False)
        if not yes:
            _confirm_removal(observations.membership, confirm)
        context = context_for(session, observations)
        snapshot = _last_snapshot(context, observations, log)
        plan = plan_teardown(observations.state, observations.membership, observations.hosts, snapshot)
        result = log.add(run_plan(context, plan).require(*_uncleaned_host_errors(session, observations)))
        delete_kubeconfig(session)
        session.store.retire()
        return result


def _last_snapshot(context: Context, observations: HostObservations, log: StepLog) -> str:
    """Take a snapshot unless an earlier try at the removal has begun. Return its name, or empty text without one."""
    intent, members = observations.state.intent, observations.running(layout.ETCD)
    if intent and intent.command == REMOVAL:
        return intent.details.get(LAST_SNAPSHOT, "")
    name = names.stamped("before-remove")
    for node in (node for node in members if context.clients.etcd(node).is_healthy()):
        plan = plan_one(node, TakeLastSnapshot(name), "before the cluster is removed")
        outcome = run_plan(context, plan, {TakeLastSnapshot: _take_snapshot})
        if not outcome.errors:
            log.add(outcome.require())
            context.control.emit(Notice(f"the last snapshot is {on_host.path_of(context.paths, name)}", node))
            return name
        context.control.warn(f"could not take a snapshot on this host: {outcome.errors[0].message}", node)
    if any(seen.has_etcd_data for seen in observations.own.values()):
        context.control.warn(
            "no final snapshot could be taken, so etcd's data is moved aside instead of deleted"
        )
    return ""


def _take_snapshot(context: Context, node: str, action: TakeLastSnapshot) -> None:
    timeout = context.config.services.etcd.backup_config.timeout
    on_host.take(context.host(node), context.paths, action.name, context.writer.content, timeout)


def _confirm_removal(membership: Membership, confirm: Confirm | None) -> None:
    nodes = ", ".join(record.name for record in membership.staying)
    if not (confirm and confirm(f"Delete the cluster and all of its data from {nodes}?")):
        raise RefusedError(
            "the cluster was not removed", code="not_confirmed", remedy="Pass --yes to confirm."
        )


def _uncleaned_host_errors(session: Session, observations: HostObservations) -> Iterator[KdeployError]:
    """Yield an error for each listed host that did not answer.

    A host that the cluster file no longer lists is given up, with a warning.
    """
    for name, error in observations.absent.items():
        if name in observations.entries:
            error.remedy = (
                "Run `kdeploy remove` again once the host is up. To skip the host, first delete its "
                "entry from cluster.yml."
            )
            yield error
        elif name not in observations.membership.blank:
            session.control.warn(f"not cleaned: {error.message}", name)
    for leftover in observations.state.leftovers:
        place = leftover.login.place
        session.control.warn(
            f"not cleaned: run `kdeploy reset-host {place} --yes` once the host is up", leftover.name
        )


def _remove_without_state(session: Session) -> Result:
    """Handle `remove` without a state file. Nothing then says what is ours, so a host with a cluster is refused."""
    entries = session.config.nodes
    match(entries, session.pool.observe(entries), None)
    if failures := session.pool.failures(entries):
        raise combine(failures)
    session.control.emit(Notice("there is no cluster on these hosts"))
    return Result()
