"""`remove-node`."""

from collections.abc import Sequence
from dataclasses import replace

from kdeploy.config import Role, editing
from kdeploy.config.problems import closest
from kdeploy.engine import revisions
from kdeploy.engine.desired_cluster import copies_to_renew
from kdeploy.engine.execution import context_for, run_plan
from kdeploy.engine.host_observations import HostObservations, is_named, observe_recorded
from kdeploy.engine.root_access import install_helpers, start_helpers
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import Session, changing, reading
from kdeploy.features.converge.change import change_for, warn_of_left_addons
from kdeploy.features.converge.consent import Consent
from kdeploy.features.nodes.planner import plan_leftovers
from kdeploy.model.events import Notice
from kdeploy.model.observed import HostSeen
from kdeploy.model.results import Result
from kdeploy.plan.membership import Records
from kdeploy.plan.scope import MEMBERSHIP
from kdeploy.state.model import names_with
from kdeploy.steps.context import DrainOptions


def remove_nodes(
    options: RunOptions,
    names: Sequence[str],
    consent: Consent,
    drain: DrainOptions,
    *,
    dry_run: bool,
    edit: bool,
) -> Result:
    """Drain these nodes and take them out of the cluster, and with `edit` out of the cluster file."""
    wanted = {name.lower() for name in names}
    with (reading if dry_run else changing)(options, "remove-node") as session:
        session.check_intent()
        observations = observe_recorded(session, wanted)
        entries = _entries(session, observations, wanted)
        if observations.membership.leaving:
            change = change_for(session, observations, MEMBERSHIP)
            if edit and entries:
                editing.check_removable(session.files.config, entries)
            change.refuse_unintended()
            warn_of_left_addons(session, observations, with_charts=False)
            if dry_run:
                return change.preview()
            consent.require_for_nodes(change)
            result = change.apply(drain)
        else:
            result = _clean_leftovers(session, observations, wanted, dry_run)
        _mention_unknown(session, observations, wanted)
        if not dry_run:
            _record_removal(session, observations, wanted)
            _drop_entries(session, entries, edit)
        return result


def _entries(session: Session, observations: HostObservations, wanted: set[str]) -> set[str]:
    """Return the names under which the cluster file lists the nodes to remove."""
    leaving, find = observations.membership.leaving, Records(observations.state.nodes).find
    contacts = filter(None, (observations.entries.get(record.name) for record in leaving))
    places = {(entry.address, entry.port) for entry in contacts}
    names = {
        entry.name
        for entry in session.cluster_file.nodes
        if is_named(entry, wanted) or find(entry) in leaving or (entry.address, entry.port) in places
    }
    # An entry with an invalid value is missing from that list, and can still be taken out.
    if any(problem.key.startswith("nodes.") for problem in session.cluster_file.errors):
        names |= {record.name for record in leaving}
    return names


def _record_removal(session: Session, observations: HostObservations, wanted: set[str]) -> None:
    """Record a revision without the removed nodes. A run that was cut short may have removed them already."""
    if not session.applied:
        return
    state = session.require_state()
    removed = {record.name for record in observations.membership.leaving}
    removed |= {entry.name for entry in session.applied.newest_config.nodes if is_named(entry, wanted)}
    if (after := revisions.without_removed_nodes(session, state, removed)) != state:
        writer = context_for(session, observations).writer
        for record in observations.membership.leaving:
            writer.excuse(record.name)  # its host has just been cleaned
        writer.save(after)


def _drop_entries(session: Session, entries: set[str], may_edit: bool) -> None:
    """Take the entries out of the cluster file, or warn that it still lists them."""
    if not session.cluster_file.salvaged:
        session.control.warn(
            "the cluster file cannot be read: if it lists a removed node, `up` adds that again"
        )
    elif not entries:
        return
    elif may_edit:
        editing.remove_nodes(session.files.config, entries)
    else:
        session.control.warn(
            f"the cluster file still lists {', '.join(sorted(entries))}: `up` would add it again"
        )


def _clean_leftovers(
    session: Session, observations: HostObservations, wanted: set[str], dry_run: bool
) -> Result:
    """Clean the named hosts that were down when their nodes were removed."""
    pool, state = session.pool, observations.state
    leftovers = [item for item in state.leftovers if {item.name, item.login.address.lower()} & wanted]
    contacts = [pool.entry_for(leftover) for leftover in leftovers]
    lacking = start_helpers(pool, contacts)
    if not dry_run:
        install_helpers(pool, lacking)
    hosts, reached = dict(observations.hosts), []
    for leftover, contact, seen in zip(leftovers, contacts, pool.observe(contacts), strict=True):
        if isinstance(seen, HostSeen):
            hosts[leftover.login.address] = pool.host(contact)
            reached.append((leftover, seen))
        else:
            session.control.warn(f"its host still cannot be cleaned: {seen.message}", leftover.name)
    members = names_with(Role.ETCD, observations.staying)
    keeper = next((name for name in members if name in observations.hosts), None)
    plan = plan_leftovers(state, reached, keeper, copies_to_renew(session, observations))
    if dry_run:
        return Result(plan.reports)
    return run_plan(context_for(session, replace(observations, hosts=hosts)), plan).require()


def _mention_unknown(session: Session, observations: HostObservations, wanted: set[str]) -> None:
    """Say which of the names the cluster does not have."""
    known = {alias for record in observations.membership.leaving for alias in record.aliases}
    known |= {text for entry in session.cluster_file.nodes for text in (entry.name, entry.address.lower())}
    known |= {
        text for item in observations.state.leftovers for text in (item.name, item.login.address.lower())
    }
    for name in sorted(wanted - known):
        similar = closest(name, (record.name for record in observations.staying))
        hint = f" (did you mean {similar}?)" if similar else ""
        session.control.emit(Notice(f"{name} is not in the cluster, so there is nothing to remove{hint}"))
