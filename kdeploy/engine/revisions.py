"""Works out the revision that a run records."""

from collections.abc import Collection
from dataclasses import replace

from kdeploy.config.recording import Recording, record
from kdeploy.config.written import Settings, node_name
from kdeploy.engine.host_observations import HostObservations
from kdeploy.engine.session import Session
from kdeploy.engine.user_sources import UserSources
from kdeploy.plan.membership import Records
from kdeploy.state import history, kept_secrets
from kdeploy.state.model import State
from kdeploy.state.store import writer


def load_sources(session: Session) -> UserSources:
    """Read the manifests and the charts that the cluster file names."""
    return session.control.retry(
        lambda: UserSources.load(session.config, session.cluster_file.written.settings)
    )


def recording_of_file(session: Session, cluster_id: str, sources: UserSources) -> Recording:
    """Return what a revision would record of the cluster file as it is now."""
    recording = record(session.cluster_file.written, cluster_id)[0]
    return replace(recording, fingerprints={**recording.fingerprints, **sources.fingerprints(cluster_id)})


def applying_file(session: Session, observations: HostObservations, sources: UserSources) -> HostObservations:
    """For `up`: return the observations of a run that records the cluster file, and applies it."""
    recording = recording_of_file(session, observations.state.cluster_id, sources)
    return replace(applying(session, observations, recording), sources=sources)


def applying(
    session: Session, observations: HostObservations, recording: Recording, *, to_all: bool = False
) -> HostObservations:
    """Return the observations of a run that applies `recording`, which becomes the state's newest revision.

    A new node gets this revision at once. With `to_all`, every node does.
    """
    stamps = {stamp for seen in observations.seen.values() for stamp in seen.revisions.values()}
    state = history.with_revision(observations.state, recording, writer(session.command), stamps)
    is_new = state.history != observations.state.history
    # A file that says the same as a script is a file to go on from. A restore keeps all but the nodes as they were.
    if is_new or (session.files.has_file and session.command in ("up", "plan")):
        from_file = session.files.has_file and (not session.applied or session.applied.revision.from_file)
        state = history.with_source(state, from_file=from_file)
    number = state.history[-1].number
    changed = replace(observations, state=state, revision=number)
    return changed.with_records(
        lambda r: r.but(revision=number) if to_all or not (r.revision or r.joined) else r
    )


def without_removed_nodes(session: Session, state: State, removed: Collection[str]) -> State:
    """For `remove-node`: return the state with a revision that lacks the entries of these nodes."""
    if not session.applied:
        return state
    newest, find = state.history[-1], Records(session.applied.state.nodes).find
    gone = {
        entry.name
        for entry in session.applied.newest_config.nodes
        if (found.name if (found := find(entry)) else entry.name) in removed
    }
    recording = history.recording_of(newest)
    if not (gone & set(map(node_name, recording.settings["nodes"]))):
        return state
    entries = [entry for entry in recording.settings["nodes"] if node_name(entry) not in gone]
    return with_entries(session, state, entries)


def with_entries(session: Session, state: State, entries: list[Settings]) -> State:
    """Return the state with a revision that differs from the newest only in its entries of `nodes`."""
    newest = state.history[-1]
    recording = history.recording_of(newest)
    recording = replace(recording, settings=recording.settings | {"nodes": entries})
    if recording.digest() == newest.digest:
        return state
    stamps = range(min(r.revision for r in state.nodes), newest.number + 1)
    state = history.with_revision(state, recording, writer(session.command), stamps)
    state = history.with_source(state, from_file=newest.from_file and session.files.has_file)
    current = [r.name for r in state.nodes if r.revision == newest.number]
    return history.with_progress(state, state.history[-1].number, current, finished=newest.finished)


def keep_secrets(session: Session, state: State) -> None:
    """Keep the secrets that `state`'s revisions had in place on this machine, for when the file has others."""
    secrets = record(session.cluster_file.written, state.cluster_id)[1]
    saved = session.store.state.history if session.store.state else ()
    kept_secrets.keep(session.store, state.cluster_id, secrets, history.secrets_of((*saved, *state.history)))
