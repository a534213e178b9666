"""Cleans the hosts that were down when they left the cluster."""

from collections.abc import Sequence
from dataclasses import replace

from kdeploy.config import Node, Role
from kdeploy.engine.execution import context_for, run_plan
from kdeploy.engine.host_observations import HostObservations
from kdeploy.engine.root_access import install_helpers, start_helpers
from kdeploy.engine.session import Session
from kdeploy.features.nodes.planner import plan_leftovers
from kdeploy.model.results import Result
from kdeploy.observe import stray_host
from kdeploy.observe.stray_host import StrayHostOutput
from kdeploy.state.model import Leftover, names_with
from kdeploy.support.errors import KdeployError


def clean_leftovers(
    session: Session,
    observations: HostObservations,
    leftovers: Sequence[Leftover],
    *,
    dry_run: bool,
    must_answer: bool,
) -> Result:
    """Clean each of these hosts that answers and still has its ID, and forget it."""
    reached, connections = {}, dict(observations.hosts)
    for leftover in leftovers:
        contact = session.pool.entry_for(leftover)
        try:
            found = examine(session, contact, may_pull=not dry_run)
        except KdeployError as error:
            forget = (
                f"If the host is permanently lost, run `kdeploy reset-host {leftover.login.place} --forget`."
            )
            if must_answer:
                error.remedy = f"{error.remedy or ''} {forget}".strip()
                raise
            session.control.warn(
                f"the host of this removed node still cannot be cleaned: {error.message}. {forget}",
                leftover.name,
            )
        else:
            is_there = found.known_as is not None and found.known_as.host_id == leftover.host_id
            reached[leftover] = found.has_snapshots if is_there else None
            connections[leftover.login.place] = session.pool.host(contact)
    members = names_with(Role.ETCD, observations.staying)
    plan = plan_leftovers(reached, next((name for name in members if name in observations.hosts), None))
    if dry_run or not plan.steps:
        return Result(plan.reports)
    context = context_for(session, replace(observations, hosts=connections))
    for record in observations.membership.leaving:
        context.writer.excuse(record.name)  # its host has just been cleaned
    return run_plan(context, plan).require()


def examine(session: Session, contact: Node, *, may_pull: bool) -> StrayHostOutput:
    """Log in to a host that may be no node, and read what it is."""
    pool = session.pool
    lacking = start_helpers(pool, [contact])
    if may_pull:
        install_helpers(pool, lacking)
    if failure := pool.failure(contact):
        raise failure
    return session.control.retry(lambda: stray_host.read(pool.host(contact), pool.paths))
