"""Keeps a cluster file from silently undoing what a script or a pipe has applied in its place."""

from kdeploy.engine.revision_file import flattened
from kdeploy.engine.session import Session
from kdeploy.state import history
from kdeploy.state.model import State
from kdeploy.support.errors import RefusedError, some


def require_same_source(session: Session, state: State, *, yes: bool) -> None:
    """Refuse a file's `up` that would change what came from no file. `state` is what that run would save."""
    saved = session.store.state
    if yes or not (session.files.has_file and saved and saved.history) or saved.history[-1].from_file:
        return
    applied, wanted = saved.history[-1], state.history[-1]
    if applied.digest == wanted.digest:
        return
    old, new = (flattened(history.recording_of(revision)) for revision in (applied, wanted))
    keys = sorted(key for key in {*old, *new} if old.get(key) != new.get(key))
    raise RefusedError(
        f"{applied.writer} applied a configuration from a script or a pipe, "
        f"and {session.files.config} differs from it{f' in {some(keys)}' if keys else ''}",
        code="config_stale",
        remedy="Apply your changes from the same script or pipe, or replace your file with the output of "
        f"`kdeploy history show {applied.number}`. To apply the file as it is, pass --yes.",
    )
