"""Keeps an old cluster file from undoing a colleague's work once the state has been recovered."""

from contextlib import suppress
from dataclasses import replace

from kdeploy.config.recording import Recording
from kdeploy.engine import revisions
from kdeploy.engine.applied_config import AppliedConfig
from kdeploy.engine.revision_file import as_cluster_file, flattened
from kdeploy.engine.session import Session
from kdeploy.engine.user_sources import CHART, MANIFEST, UserSources
from kdeploy.features.converge import other_source
from kdeploy.state import history
from kdeploy.state.model import State
from kdeploy.support.atomic import write_private
from kdeploy.support.errors import KdeployError, RefusedError, some

_HEADING = b"# The applied configuration, offered by kdeploy."


def compare_after_recovery(session: Session, replaced: State | None, *, offer: bool = True) -> None:
    """Say how the cluster file relates to the applied configuration. `replaced` is the former local state.

    If the file would undo a change that the former state did not know of, the applied configuration is written
    beside it, which makes `up` refuse. So it is for a file that equals an earlier revision, but only in
    `state recover`: for `up --recover-state` that is an ordinary revert.
    """
    state = session.store.state
    if not (state and state.history):
        return
    newest, recording = state.history[-1], _present_recording(session, state)
    if recording.digest() == newest.digest:
        return
    name, made = session.files.label, f"revision {newest.number}, which {newest.writer} applied"
    before = replaced.history[-1] if replaced and replaced.history else None
    if before and (
        lacking := _lacking(history.recording_of(before), history.recording_of(newest), recording)
    ):
        session.control.warn(f"{name} is missing changes from {made}: {some(lacking)}")
    elif not before and (same := [r for r in state.history if r.digest == recording.digest()]):
        session.control.warn(
            f"{name} matches the older revision {same[-1].number}, so `up` would undo {made}"
        )
        offer = offer and session.command == "state recover"
    else:
        offer = False
        if session.command == "state recover":
            session.control.warn(f"{name} differs from {made}; see `kdeploy history` and `kdeploy plan`")
    if offer:
        _offer(session, state)


def require_reconciled(session: Session, state: State, *, yes: bool) -> None:
    """Refuse an `up` that would record a new revision while the offered file waits. `state` is what it would save."""
    other_source.require_same_source(session, state, yes=yes)
    offered, saved = _offered(session), session.store.state
    if (
        yes
        or not (offered and saved and saved.history)
        or state.history[-1].digest == saved.history[-1].digest
    ):
        return
    with suppress(OSError):
        if session.files.has_file and offered == session.files.config.read_bytes():
            return
    raise RefusedError(
        f"{session.files.label} would undo changes that {saved.history[-1].writer} applied",
        code="config_stale",
        remedy=f"Get the cluster.yml that they applied, or copy the missing changes from {session.files.applied} "
        "into yours and then delete that file. To apply yours as it is, pass --yes.",
    )


def withdraw_offer(session: Session) -> None:
    """Delete the offered file, once `up` has accepted the cluster file."""
    if _offered(session):
        session.files.applied.unlink()


def _present_recording(session: Session, state: State) -> Recording:
    """Return what `up` would record. Manifests and charts that cannot be read here are taken to be unchanged."""
    config = session.cluster_file.salvaged
    with suppress(KdeployError):
        if config:
            sources = UserSources.load(config, session.cluster_file.written.settings)
            return revisions.recording_of_file(session, state.cluster_id, sources)
    recording = revisions.recording_of_file(session, state.cluster_id, UserSources())
    recorded = {k: v for k, v in state.history[-1].fingerprints.items() if k.startswith((MANIFEST, CHART))}
    return replace(recording, fingerprints={**recording.fingerprints, **recorded})


def _lacking(before: Recording, after: Recording, present: Recording) -> list[str]:
    """List the keys that changed from `before` to `after`, and that `present` still has as they were before."""
    old, new, own = map(flattened, (before, after, present))
    return sorted(key for key in {*old, *new} if own.get(key) == old.get(key) != new.get(key))


def _offer(session: Session, state: State) -> None:
    """Write the newest revision beside the cluster file."""
    path, newest = session.files.applied, state.history[-1]
    if path.exists() and not _offered(session):
        raise RefusedError(
            f"the state was recovered, but the applied configuration cannot be written, because {path} already exists",
            code="config_stale",
            remedy="Before you run `up`, compare your cluster.yml with the output of "
            f"`kdeploy history show {newest.number}`.",
        )
    present = session.cluster_file.written
    shown = as_cluster_file(AppliedConfig.of(state, session.store, session.files.folder, present, newest))
    notes = "".join(f"# {' '.join(note.splitlines())}\n" for note in shown.warnings)
    write_private(path, _HEADING + f" Revision {newest.number}.\n{notes}{shown.text}".encode())
    session.control.warn(
        f"the applied configuration was written to {path}, and `up` refuses to undo it while that file exists; "
        f"copy the missing changes to your cluster.yml, then delete {path}"
    )


def _offered(session: Session) -> bytes | None:
    """Return the offered file's content. A file of that name that kdeploy did not write does not count."""
    with suppress(OSError):
        if (content := session.files.applied.read_bytes()).startswith(_HEADING):
            return content
    return None
