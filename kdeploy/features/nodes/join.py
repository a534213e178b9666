"""Joins new hosts with the applied configuration, and changes the other nodes only as far as they have to follow."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from kdeploy.engine import missing_values, preflight, revisions
from kdeploy.engine.applied_config import AppliedConfig
from kdeploy.engine.host_observations import HostObservations, observe_joining
from kdeploy.engine.node_specs import node_specs
from kdeploy.engine.session import Session
from kdeploy.features.converge.change import Change, change_for, warn_of_left_addons
from kdeploy.features.nodes.newcomers import Newcomers, applied_entries, merged_entries, require_applied
from kdeploy.model.results import Result
from kdeploy.plan.scope import Scope
from kdeploy.state import history
from kdeploy.support.errors import KdeployError


@dataclass(frozen=True)
class JoinRequest:
    newcomers: Newcomers
    skip_checks: Collection[str] = ()
    cert_dir: Path | None = None
    dry_run: bool = False


def examine(session: Session, request: JoinRequest) -> HostObservations:
    """Observe the cluster with its newcomers. Raise an error unless they are fit, and all their values are here."""
    observations = _with_revision(session, observe_joining(session, request.cert_dir), request.newcomers)
    specs = node_specs(session.config, observations.state, observations)
    for name in request.newcomers.names:
        parts: list[missing_values.Part] = [*specs[name].containers.values(), *specs[name].setups.values()]
        missing_values.require_values(observations.applied, ((name, part) for part in parts))
    if not request.dry_run:  # the checks open ports on the hosts
        preflight.require_fit(session, preflight.examine_changing(session, observations, request.skip_checks))
    return observations


def plan(session: Session, observations: HostObservations, request: JoinRequest) -> Change:
    return change_for(session, observations, Scope(membership_only=True, joining=request.newcomers.names))


def carry_out(change: Change, request: JoinRequest) -> Result:
    """Write the newcomers' entries and run the plan, or with `dry_run` only return its steps."""
    session, newcomers = change.session, request.newcomers
    change.refuse_unintended()
    warn_of_left_addons(session, change.observations, with_charts=False)
    if newcomers.advice:
        session.control.warn(newcomers.advice)
    if request.dry_run:
        return change.preview()
    preflight.require_free_vip(session, change.observations, change.plan, request.skip_checks)
    # The file comes first. After a kill, `up` then finishes the join, where otherwise it would undo it.
    if newcomers.edit:
        newcomers.edit.write()
    result = change.apply()
    if change.plan.held:
        remedy = "Bring up or remove the hosts that are down, then run the command again."
        raise result.failing(KdeployError(change.held_back, code="incomplete", remedy=remedy))
    return result


def _with_revision(
    session: Session, observations: HostObservations, newcomers: Newcomers
) -> HostObservations:
    """Return the observations of a run that records the new entries. New nodes get the last finished settings."""
    before = require_applied(session)
    entries = merged_entries(applied_entries(before), newcomers.entries)
    state = revisions.with_entries(session, observations.state, entries)
    numbers = {r.host_id: r.revision or history.cluster_revision(state).number for r in state.nodes}
    observations = replace(observations, state=state).with_records(
        lambda r: r.but(revision=numbers[r.host_id])
    )
    return observations.working_from(AppliedConfig(observations.state, before.finder))
