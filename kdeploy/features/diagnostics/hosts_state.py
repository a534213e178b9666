"""Lets `status` work without a state file, from the copy that the hosts keep. That copy stays in memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from kdeploy.config import Node
from kdeploy.desired import layout
from kdeploy.engine import state_copies
from kdeploy.engine.session import Session
from kdeploy.support.errors import KdeployError, RefusedError, combine, some


@contextmanager
def borrowed(session: Session) -> Iterator[Session]:
    """Yield a session with the hosts' newest state, its applied configuration and its pinned host keys."""
    _fetch(session)
    options = session.following(session.store)
    pool = session.pool.for_state(options.config, session.store.state)
    try:
        yield replace(options, pool=pool)
    finally:
        pool.close(gently=not session.control.aborted.is_set())


def _fetch(session: Session) -> None:
    """Load the newest copy of the state into the session's store, or raise an error that says why there is none."""
    pool, holders = session.pool, [entry for entry in session.config.nodes if entry.is_critical]

    def is_set_up(entry: Node) -> bool:
        host = pool.host(entry)
        return not host.ssh.run(f"test -e {layout.IDENTITY}", timeout=host.timeout).status

    # This needs no Docker, so that bare hosts count as "no cluster" and not as broken.
    answers = pool.each(is_set_up, holders)
    members = tuple(entry for entry, answer in zip(holders, answers, strict=True) if answer is True)
    pool.allows_nat = True  # only the state knows whether the addresses are translated
    state_copies.fetch_newest(
        replace(session, config=session.config.model_copy(update={"nodes": members})), keep=False
    )
    if not session.store.state:
        raise _why_no_state(session, holders, members)


def _why_no_state(session: Session, holders: Sequence[Node], members: Sequence[Node]) -> KdeployError:
    no_file = f"there is no state file at {session.files.state}"
    if failures := session.pool.failures(holders):  # such a host may have a cluster
        error = combine(failures)
        error.message += (
            f"\nThe cluster's health is not known: {no_file}, and no host's copy of it could be read."
        )
        return error
    if members:
        return RefusedError(
            f"{no_file}, and no copy of it on {some([entry.name for entry in members])}",
            code="state_missing",
            remedy="Run `kdeploy up` on a machine that has the state file. That writes the hosts' copies again.",
        )
    is_rkes = session.files.rke_state.exists()
    return RefusedError(
        "there is no cluster: kdeploy has not set up any of the etcd and control-plane hosts "
        f"({some([entry.name for entry in holders])}), and {no_file}",
        code="no_cluster",
        remedy="To take over the cluster that RKE built, run `kdeploy import-rke`."
        if is_rkes
        else "Check the hosts' addresses. To create the cluster, run `kdeploy up`.",
    )
