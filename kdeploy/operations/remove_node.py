"""`remove-node`."""

from collections.abc import Sequence
from dataclasses import replace

from kdeploy.config import Role, editing
from kdeploy.config.problems import closest
from kdeploy.events import Notice
from kdeploy.observed import HostSeen
from kdeploy.operations.assessment import assess, connect
from kdeploy.operations.converge import Consent, carry_out, preview
from kdeploy.operations.execution import context_for, run_plan
from kdeploy.operations.session import Session, Workspace, changing, reading
from kdeploy.operations.survey import Survey, is_named, survey_recorded
from kdeploy.plan import actions
from kdeploy.plan.graph import Graph
from kdeploy.plan.planner import make_plan
from kdeploy.results import Result
from kdeploy.runner.graph_run import combine
from kdeploy.steps.context import DrainOptions


def remove_nodes(
    workspace: Workspace,
    names: Sequence[str],
    consent: Consent,
    drain: DrainOptions,
    *,
    dry_run: bool,
    edit: bool,
) -> Result:
    wanted = {name.lower() for name in names}
    with (reading if dry_run else changing)(workspace, "remove-node") as session:
        session.check_intent()
        survey = survey_recorded(session, wanted)
        entries = {entry.name for entry in session.config.nodes if is_named(entry, wanted)}
        entries |= {
            survey.entries[record.name].name
            for record in survey.roster.leaving
            if record.name in survey.entries
        }
        if not survey.roster.leaving:
            result = _finish_leftovers(session, survey, wanted, dry_run)
        else:
            assessment = assess(session, survey, membership_only=True)
            made = make_plan(assessment.situation)
            if edit and entries:
                editing.check_removable(session.files.config, entries)
            if dry_run:
                return preview(session, assessment, made)
            consent.require(survey.roster)
            result = carry_out(session, assessment, made, drain)
        _mention_unknown(session, survey, wanted)
        if entries and not dry_run:
            if edit:
                editing.remove_nodes(session.files.config, entries)
            else:
                session.control.warn(
                    f"the cluster file still lists {', '.join(sorted(entries))}: `up` would add it again"
                )
        return result


def _finish_leftovers(session: Session, survey: Survey, wanted: set[str], dry_run: bool) -> Result:
    """Cleans hosts that were down when their nodes were removed."""
    leftovers = [item for item in survey.state.leftovers if {item.name, item.login.address.lower()} & wanted]
    contacts = [session.fleet.entry_for(leftover) for leftover in leftovers]
    lacking = session.fleet.connect(contacts)
    if not dry_run:
        session.fleet.install_helper(lacking)
    graph, hosts, settled = Graph(), dict(survey.hosts), []
    keepers = [r.name for r in survey.roster.staying if Role.ETCD in r.roles and r.name in survey.hosts]
    for leftover, contact, seen in zip(leftovers, contacts, session.fleet.observe(contacts), strict=True):
        if not isinstance(seen, HostSeen):
            session.control.warn(f"its host still cannot be cleaned: {seen.message}", leftover.name)
            continue
        settled.append(leftover)
        if seen.facts.identity and seen.facts.identity.host_id == leftover.host_id:
            hosts[leftover.login.address] = session.fleet.host(contact)
            address, reason, moved = leftover.login.address, "it was down when it was removed", None
            if seen.has_snapshots and keepers:
                moved = graph.add(address, actions.MoveSnapshots(keepers[0]), reason)
            graph.add(address, actions.CleanHost(leftover.host_id), reason, moved)
    if settled:
        state = survey.state.but(
            leftovers=tuple(item for item in survey.state.leftovers if item not in settled)
        )
        graph.add(None, actions.SaveState(state), "nothing is left to clean", *graph.steps)
    made = graph.finish()
    if dry_run:
        return Result(tuple(step.report() for step in made.steps))
    survey = replace(survey, hosts=hosts)
    outcome = run_plan(context_for(session, survey, connect(survey)), survey, made)
    if outcome.errors:
        raise Result(outcome.steps).failing(combine(outcome.errors))
    return Result(outcome.steps)


def _mention_unknown(session: Session, survey: Survey, wanted: set[str]) -> None:
    known = {text for r in survey.roster.leaving for text in (r.name, r.login.address.lower(), r.ip)}
    known |= {text for entry in session.config.nodes for text in (entry.name, entry.address.lower())}
    known |= {text for item in survey.state.leftovers for text in (item.name, item.login.address.lower())}
    for name in sorted(wanted - known):
        similar = closest(name, (record.name for record in survey.roster.staying))
        hint = f" (did you mean {similar}?)" if similar else ""
        session.control.emit(Notice(f"{name} is not in the cluster, so there is nothing to remove{hint}"))
