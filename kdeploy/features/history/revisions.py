"""`history`, `history show` and `history diff`. They need only the state file, and contact no host."""

from datetime import datetime

from kdeploy.config.placeholders import placeholder
from kdeploy.config.written import Written
from kdeploy.engine.applied_config import AppliedConfig
from kdeploy.engine.revision_file import RevisionFile, as_cluster_file, by_name
from kdeploy.engine.user_sources import CHART, MANIFEST
from kdeploy.model.files import ClusterFiles
from kdeploy.model.reports import RevisionReport
from kdeploy.model.results import Difference
from kdeploy.plan.differences import Differ, masked
from kdeploy.state import history
from kdeploy.state.model import Revision, State
from kdeploy.state.store import Store
from kdeploy.support.errors import InputError, RefusedError


def listing(store: Store) -> list[RevisionReport]:
    """List the revisions that the state keeps, oldest first."""
    state = _require_state(store)
    return [
        RevisionReport(
            number=revision.number,
            time=datetime.fromisoformat(revision.writer.time),
            user=revision.writer.user,
            machine=revision.writer.machine,
            command=revision.writer.command,
            finished=revision.finished,
            nodes=tuple(record.name for record in state.nodes if record.revision == revision.number),
        )
        for revision in state.history
    ]


def show(store: Store, files: ClusterFiles, present: Written, number: int) -> RevisionFile:
    """Write a revision as a cluster file. `present` is whatever the cluster file holds now, if anything."""
    state = _require_state(store)
    return as_cluster_file(AppliedConfig.of(state, store, files.folder, present, _numbered(state, number)))


def diff(store: Store, first: int, second: int | None) -> list[Difference]:
    """List what changes from one revision to another, by default the newest, with secrets masked."""
    state = _require_state(store)
    pair = _numbered(state, first), state.history[-1] if second is None else _numbered(state, second)
    old, new = map(history.recording_of, pair)
    differ = Differ(map(placeholder, history.secrets_of(pair)))
    changes = list(differ.compare("", by_name(old.settings), by_name(new.settings)))
    for name in sorted({*old.fingerprints, *new.fingerprints}):
        before, after = old.fingerprints.get(name), new.fingerprints.get(name)
        if name.startswith((MANIFEST, CHART)) and before != after:
            changes.append(
                Difference(name, before and f"content {before[:8]}", after and f"content {after[:8]}")
            )
        elif before and after and before != after:
            changes.append(masked(name, before, after))
    return changes


def _require_state(store: Store) -> State:
    store.load()
    if not store.state:
        raise RefusedError(
            f"there is no state file at {store.path}",
            code="state_missing",
            remedy="If the cluster exists, run `kdeploy state recover`; otherwise run `kdeploy up`.",
        )
    return store.state


def _numbered(state: State, number: int) -> Revision:
    if found := next((revision for revision in state.history if revision.number == number), None):
        return found
    remedy = (
        "Run `kdeploy history` to list the revisions."
        if state.history
        else "The next `kdeploy up` records the first revision."
    )
    raise InputError(f"the state has no revision {number}", code="unknown_revision", remedy=remedy)
