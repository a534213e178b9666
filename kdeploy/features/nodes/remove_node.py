"""`remove-node`."""

from collections.abc import Sequence
from dataclasses import replace

from kdeploy.config import editing
from kdeploy.config.machine_lists.rows import Row
from kdeploy.engine import revisions
from kdeploy.engine.desired_cluster import copies_to_renew
from kdeploy.engine.execution import context_for, run_plan
from kdeploy.engine.host_observations import HostObservations, observe_recorded
from kdeploy.engine.node_names import Named, Names, split
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import Session, changing, reading
from kdeploy.features.converge.change import change_for, warn_of_left_addons
from kdeploy.features.converge.consent import Consent
from kdeploy.features.nodes.leftovers import clean_leftovers
from kdeploy.features.nodes.newcomers import file_of_entries
from kdeploy.model.events import Notice
from kdeploy.model.results import Result
from kdeploy.plan import actions
from kdeploy.plan.graph import Graph
from kdeploy.plan.membership import Records
from kdeploy.plan.scope import MEMBERSHIP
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
    with (reading if dry_run else changing)(options, "remove-node") as session:
        session.check_intent()
        hosts = _hosts_named(session, names)
        wanted = {host.name for host in hosts if not host.leftover}
        observations = observe_recorded(session, wanted)
        entries = _entries(session, observations, wanted)
        if observations.membership.leaving:
            change = change_for(session, observations, MEMBERSHIP)
            if edit and (removal := _removal(session, entries)):
                removal.check()
            change.refuse_unintended()
            warn_of_left_addons(session, observations, with_charts=False)
            if not dry_run:
                consent.require_for_nodes(change)
            result = change.preview() if dry_run else change.apply(drain)
        else:
            result = _renew_copies(session, observations, dry_run)
        if not dry_run:
            _record_removal(session, observations, wanted)
            _drop_entries(session, entries, edit)
        leftovers = [host.leftover for host in hosts if host.leftover]
        cleaning = clean_leftovers(session, observations, leftovers, dry_run=dry_run, must_answer=False)
        return replace(result, steps=(*result.steps, *cleaning.steps))


def _hosts_named(session: Session, words: Sequence[str]) -> list[Named]:
    """Return the hosts that the words mean. A node that has been removed already is no error, and a typo is."""
    session.require_state()
    names, hosts = Names(session, for_removal=True), list[Named]()
    for word in split(words):
        if names.is_gone(word):
            session.control.emit(Notice(f"{word} is not in the cluster, so there is nothing to remove"))
        else:
            hosts += names.require(word)
    return hosts


def _entries(session: Session, observations: HostObservations, wanted: set[str]) -> set[str]:
    """Return the names under which the cluster file lists the nodes to remove."""
    leaving, find = observations.membership.leaving, Records(observations.state.nodes).find
    contacts = filter(None, (observations.entries.get(record.name) for record in leaving))
    places = {(entry.address, entry.port) for entry in contacts}
    names = {
        entry.name
        for entry in session.cluster_file.nodes
        if entry.name in wanted or find(entry) in leaving or (entry.address, entry.port) in places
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
    removed |= wanted | {node.name for node in state.former_nodes} - {record.name for record in state.nodes}
    if (after := revisions.without_removed_nodes(session, state, removed)) != state:
        writer = context_for(session, observations).writer
        for record in observations.membership.leaving:
            writer.excuse(record.name)  # its host has just been cleaned
        writer.save(after)


def _rows(session: Session, entries: set[str]) -> dict[str, Row]:
    """Return those of the entries that come from machine lists, which kdeploy never edits."""
    sources = session.cluster_file.sources
    return {name: row for name in sorted(entries) if sources and (row := sources.row_of(name))}


def _removal(session: Session, entries: set[str]) -> editing.NodeEdit | None:
    """Return the edit of the file that holds `nodes`, if one of the entries is there."""
    own = entries - _rows(session, entries).keys()
    return editing.removal(file_of_entries(session), own) if own else None


def _drop_entries(session: Session, entries: set[str], may_edit: bool) -> None:
    """Take the entries out of their file, or say where they still stand."""
    warn, rows = session.control.warn, _rows(session, entries)
    if not session.cluster_file.salvaged:
        warn(
            "cluster.yml cannot be read: if it still lists a removed node, the next `up` will add that node again"
        )
        return
    for name, row in rows.items():
        warn(
            f"{row} still lists {name}: remove it from the source of that machine list, or the next "
            "`up` will add it again"
        )
    if (removal := _removal(session, entries)) and may_edit:
        removal.write()
    elif removal:
        warn(
            f"cluster.yml still lists {', '.join(sorted(entries - rows.keys()))}: the next `up` would add it again"
        )


def _renew_copies(session: Session, observations: HostObservations, dry_run: bool) -> Result:
    """Renew the copies of the state that the last step of an earlier removal did not reach."""
    graph = Graph()
    if reason := copies_to_renew(session, observations):
        graph.add(None, actions.SaveState(observations.state), reason)
    plan = graph.finish()
    return Result(plan.reports) if dry_run else run_plan(context_for(session, observations), plan).require()
