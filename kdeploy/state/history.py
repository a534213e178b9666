"""The state's list of applied configurations: adding to it, reading it and keeping it small."""

import base64
import zlib
from collections.abc import Collection, Iterable
from typing import TypeGuard

from kdeploy.config import document
from kdeploy.config.placeholders import fingerprints_in
from kdeploy.config.recording import Recording
from kdeploy.config.yaml_writer import as_yaml
from kdeploy.state.model import NodeRecord, Revision, State, Writer

# The state is copied to every etcd and control-plane host whenever it is saved.
MOST_REVISIONS = 50
MOST_BYTES = 256 * 1024


def text_of(revision: Revision) -> str:
    """Return a revision's settings as YAML, with placeholders for its secrets."""
    return zlib.decompress(base64.b64decode(revision.settings)).decode()


def recording_of(revision: Revision) -> Recording:
    """Return a revision's settings as data, with its fingerprints."""
    return Recording(document.parse(text_of(revision)).data, revision.fingerprints)


def secrets_of(revisions: Iterable[Revision]) -> set[str]:
    """Return the fingerprints of the secrets that these revisions had in place."""
    return set(fingerprints_in(*map(text_of, revisions)))


def knows_what_runs(state: State | None) -> TypeGuard[State]:
    """Whether the revisions describe the cluster. For one from before them, that takes an `up` that finishes."""
    if not (state and state.history):
        return False
    return any(revision.finished for revision in state.history) or all(r.revision for r in state.nodes)


def cluster_revision(state: State) -> Revision:
    """Return the revision for whatever belongs to no one node: the last finished one, else the newest."""
    return next((revision for revision in reversed(state.history) if revision.finished), state.history[-1])


def revision_number(state: State, record: NodeRecord, stamp: int = 0) -> int:
    """Return the revision that a part of a node runs, given the number that its host has recorded for it."""
    kept = [revision.number for revision in state.history]
    wanted = max(record.revision, stamp if stamp <= kept[-1] else 0)
    return max((number for number in kept if number <= wanted), default=kept[0])


def with_revision(state: State, recording: Recording, writer: Writer, stamps: Collection[int] = ()) -> State:
    """Return the state whose newest revision is `recording`. It adds one only if the newest differs.

    `stamps` are the revisions that hosts have recorded for their parts. A state that came from a snapshot may be
    behind them, and a number must never mean two things.
    """
    digest, newest = recording.digest(), state.history[-1] if state.history else None
    highest = max((newest.number if newest else 0, *stamps))
    if newest and (newest.digest, newest.number) == (digest, highest):
        return state
    revision = Revision(
        number=highest + 1,
        writer=writer,
        settings=base64.b64encode(zlib.compress(as_yaml(recording.settings).encode())).decode(),
        fingerprints=dict(recording.fingerprints),
        digest=digest,
    )
    return _pruned(state.but(history=(*state.history, revision)), stamps)


def with_source(state: State, *, from_file: bool) -> State:
    """Return the state that records where its newest revision came from."""
    return state.but(history=(*state.history[:-1], state.history[-1].but(from_file=from_file)))


def with_progress(state: State, number: int, nodes: Collection[str], *, finished: bool) -> State:
    """Return the state in which these nodes run all of a revision, and in which that may be finished."""
    return state.but(
        nodes=tuple(r.but(revision=number) if r.name in nodes else r for r in state.nodes),
        history=tuple(r.but(finished=True) if finished and r.number == number else r for r in state.history),
    )


def _pruned(state: State, stamps: Collection[int]) -> State:
    """Drop the oldest revisions beyond the limits, but none that something still runs."""
    in_use = {record.revision for record in state.nodes} | {cluster_revision(state).number}
    oldest = min((record.revision for record in state.nodes), default=0)
    in_use |= {state.history[-1].number, *(stamp for stamp in stamps if stamp > oldest)}
    kept, size = [], 0
    for count, revision in enumerate(reversed(state.history), 1):
        size += len(revision.settings) + sum(
            len(key) + len(mark) for key, mark in revision.fingerprints.items()
        )
        if revision.number in in_use or (count <= MOST_REVISIONS and size <= MOST_BYTES):
            kept.append(revision)
    return state.but(history=tuple(reversed(kept)))
