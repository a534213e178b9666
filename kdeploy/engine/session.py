"""Opens a cluster for one command: its state, its connections and, to change it, its locks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from kdeploy.config import Node
from kdeploy.engine import root_access
from kdeploy.engine.host_lock import host_lock, ssh_user_owns_lock
from kdeploy.engine.host_pool import HostPool
from kdeploy.engine.run_options import RunOptions
from kdeploy.state.lock import local_lock
from kdeploy.state.model import REMOVAL, Intent, State
from kdeploy.state.store import Store
from kdeploy.steps.control import Control, StoppedError
from kdeploy.support.errors import KdeployError, RefusedError, combine

_WAYS_OUT = {
    "reboot": "To cancel it, run `kdeploy reboot --cancel`.",
    "cert rotate": "To cancel it, run `kdeploy cert rotate --cancel`.",
    "cert rotate --rotate-ca": "To cancel it, run `kdeploy cert rotate --cancel`.",
    "cert rotate --all-keys": "To cancel it, run `kdeploy cert rotate --cancel`.",
    "encrypt rotate-key": "To cancel it, run `kdeploy encrypt rotate-key --cancel`.",
    "etcd recover": "To abandon it, restore a snapshot with `kdeploy etcd snapshot-restore`.",
    "etcd snapshot-restore": "To abandon it, restore another snapshot.",
    REMOVAL: "If you want the cluster back, restore its last snapshot afterwards with `kdeploy etcd snapshot-restore`.",
}


@dataclass(frozen=True, kw_only=True)
class Session(RunOptions):
    """What a command works with, from `reading` or `changing`."""

    command: str
    store: Store
    pool: HostPool
    control: Control
    may_change: bool = False
    """It holds the locks."""

    def require_state(self) -> State:
        """Return the state, or refuse the command if there is none."""
        if not self.store.state:
            raise RefusedError(
                f"there is no state file at {self.files.state}",
                code="state_missing",
                remedy="If the cluster exists, run `kdeploy state recover`; otherwise run `kdeploy up`.",
            )
        return self.store.state

    def check_takeover(self) -> None:
        """Refuse any command but `up` and `plan` while a takeover from RKE is unfinished."""
        if self.store.state and self.store.state.is_converting and self.command not in ("up", "plan"):
            raise RefusedError(
                "the takeover from RKE has not finished",
                code="unfinished",
                remedy="Finish it with `kdeploy up`, or roll it back with `kdeploy import-rke --undo`.",
            )

    def check_intent(self) -> None:
        """Refuse the command if another operation was interrupted and has to be finished first."""
        self.check_takeover()
        intent = self.store.state.intent if self.store.state else None
        if intent and self.command not in (intent.command, *intent.allows):
            raise unfinished(intent)


def unfinished(intent: Intent) -> RefusedError:
    """Return the refusal that says how to finish an interrupted operation, and how to give it up."""
    way_out = _WAYS_OUT.get(intent.command, "")
    return RefusedError(
        f"`kdeploy {intent.command}` was started and has not finished",
        code="unfinished",
        remedy=f"Run `kdeploy {intent.command}` again, with the same arguments, to finish it. {way_out}".strip(),
    )


@contextmanager
def reading(options: RunOptions, command: str, *, damaged_ok: bool = False) -> Iterator[Session]:
    """Open a session that takes no lock. With `damaged_ok`, an unreadable state counts as none."""
    store = Store(options.files.state, options.passphrase)
    try:
        store.load()
    except RefusedError as error:
        if not (damaged_ok and error.code == "state_unreadable"):
            raise
    if options.applied:  # another run may have changed it while this one waited for the lock
        options = options.following(store)
    control = Control(options.config, options.listener)
    pool = HostPool(options.config, store.state, control, options.bundle)
    pool.own_entries = options.own_entries
    pool.remember(options.absent, options.host_keys)
    try:
        yield Session(**vars(options), command=command, store=store, pool=pool, control=control)
    finally:
        pool.close(gently=not control.aborted.is_set())


@contextmanager
def changing(
    options: RunOptions,
    command: str,
    *,
    damaged_ok: bool = False,
    may_create: bool = False,
    to_observe: Callable[[Session], Sequence[Node]] | None = None,
) -> Iterator[Session]:
    """Open a session that holds the local lock and the hosts' locks, so that what it observes stays true.

    `may_create` allows a new cluster, whose etcd and control-plane hosts must then all answer.
    Every host gets a root shell first, unless `to_observe` names the hosts that the caller will observe.
    Those get one only when they need it.
    """
    with (
        local_lock(options.files.state, command, options.lock_timeout) as holder,
        reading(options, command, damaged_ok=damaged_ok) as session,
    ):
        pool, has_state = session.pool, bool(session.store.state)
        entries = _listed_and_recorded(session)
        to_lock = _lock_holders(session, entries)
        without_root: list[Node] = []
        if to_observe:
            pool.is_converging = True
            may_exist = has_state or damaged_ok
            workers = [entry for entry in to_observe(session) if entry not in to_lock]
            _connect_to_workers(session, workers, may_exist)
            without_root = _lockable_without_root(session, to_lock) if may_exist else []
            entries = [entry for entry in to_lock if entry not in without_root]
        _open_root_shells(pool, entries, required=to_lock if may_create and not has_state else ())
        hosts = list(dict.fromkeys(pool.host(entry) for entry in to_lock if not pool.failure(entry)))
        as_user = {pool.host(entry) for entry in without_root}
        with (
            host_lock(hosts, holder, options.lock_timeout, session.control, as_user),
            _stopping_steps_on_interrupt(session.control),
        ):
            yield replace(session, may_change=True)


def _listed_and_recorded(session: Session) -> list[Node]:
    """Return cluster.yml's entries, and one for each node of the state that the file no longer lists."""
    pool, state = session.pool, session.store.state
    listed = {record.host_id for record in map(pool.record_of, session.config.nodes) if record}
    unlisted = [record for record in (state.nodes if state else ()) if record.host_id not in listed]
    return [*session.config.nodes, *map(pool.entry_for, unlisted)]


def _lock_holders(session: Session, entries: Sequence[Node]) -> list[Node]:
    """Return the entries whose hosts run etcd or the control plane, now or after this run."""
    state = session.store.state
    recorded = {record.login.address for record in (state.nodes if state else ()) if record.is_critical}
    return [entry for entry in entries if entry.is_critical or entry.address in recorded]


def _connect_to_workers(session: Session, workers: Sequence[Node], may_exist: bool) -> None:
    """Log in to the workers, and start the helper on new ones, while the lock is being taken."""
    has_state = bool(session.store.state)
    # Without the state of a cluster that may exist, no host is known to be new.
    knows_new = has_state or not may_exist
    # Starting a helper is work on a host, which `concurrency` bounds.
    has_room = len(workers) <= session.config.concurrency
    new = [entry for entry in workers if knows_new and has_room and not session.pool.record_of(entry)]
    # A first install pulls nothing until its etcd and control-plane hosts have answered.
    root_access.connect_in_background(session.pool, workers, new, may_pull=has_state)


def _lockable_without_root(session: Session, entries: Sequence[Node]) -> list[Node]:
    pool, retry = session.pool, session.control.retry
    answers = pool.each(lambda entry: retry(lambda: ssh_user_owns_lock(pool.host(entry))), entries)
    return [entry for entry, answer in zip(entries, answers, strict=True) if answer is True]


def _open_root_shells(pool: HostPool, entries: Sequence[Node], required: Sequence[Node]) -> None:
    """Start the helper on each host. If a `required` host fails, raise its error and pull nothing more."""
    lacking_image = root_access.start_helpers(pool, entries)
    if not pool.failures(required):
        root_access.install_helpers(pool, lacking_image)
    if failures := pool.failures(required):
        raise combine(failures)


@contextmanager
def _stopping_steps_on_interrupt(control: Control) -> Iterator[None]:
    """Stop all steps before the locks are released. If the run was aborted, raise the cause."""
    try:
        yield
    except KdeployError:
        raise
    except StoppedError:
        if cause := control.abort_cause:
            raise cause from None
        raise
    except BaseException:
        control.abort()
        raise
