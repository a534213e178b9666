"""One command's hold on a cluster: its configuration, state, connections and locks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from kdeploy.config import Node
from kdeploy.engine.host_lock import host_lock, is_users_own
from kdeploy.engine.host_pool import HostPool
from kdeploy.engine.run_options import RunOptions
from kdeploy.state.lock import local_lock
from kdeploy.state.model import State
from kdeploy.state.store import Store
from kdeploy.steps.control import Control, StoppedError
from kdeploy.support.errors import KdeployError, RefusedError, combine


@dataclass(frozen=True, kw_only=True)
class Session(RunOptions):
    command: str
    store: Store
    pool: HostPool
    control: Control

    def require_state(self) -> State:
        if not self.store.state:
            raise RefusedError(
                f"there is no state file at {self.files.state}",
                code="state_missing",
                remedy="If the cluster exists, run `kdeploy state recover`; otherwise run `kdeploy up`.",
            )
        return self.store.state

    def check_takeover(self) -> None:
        if self.store.state and self.store.state.is_converting and self.command not in ("up", "plan"):
            raise RefusedError(
                "the takeover from RKE has not finished",
                code="unfinished",
                remedy="Finish it with `kdeploy up`, or go back with `kdeploy import-rke --undo`.",
            )

    def check_intent(self) -> None:
        self.check_takeover()
        intent = self.store.state.intent if self.store.state else None
        if intent and self.command not in (intent.command, *intent.allows):
            raise RefusedError(
                f"`kdeploy {intent.command}` was started and has not finished",
                code="unfinished",
                remedy=f"Run `kdeploy {intent.command}` again, with the same arguments, to finish it.",
            )


@contextmanager
def reading(options: RunOptions, command: str, *, damaged_ok: bool = False) -> Iterator[Session]:
    """Takes no lock."""
    store = Store(options.files.state, options.passphrase)
    try:
        store.load()
    except RefusedError as error:
        if not (damaged_ok and error.code == "state_unreadable"):
            raise
    control = Control(options.config, options.listener)
    pool = HostPool(options.config, store.state, control, options.bundle)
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
    """Holds the local lock and the hosts' locks. Whatever is observed inside stays true.

    Every host has its root shell, unless the caller names the hosts that it observes before it uses them.
    """
    with ExitStack() as stack:
        holder = stack.enter_context(local_lock(options.files.state, command, options.lock_timeout))
        session = stack.enter_context(reading(options, command, damaged_ok=damaged_ok))
        pool, state = session.pool, session.store.state
        records = state.nodes if state else ()
        known = {entry.name: pool.record_of(entry) for entry in session.config.nodes}
        listed = {record.host_id for record in known.values() if record}
        unlisted = [pool.entry_for(record) for record in records if record.host_id not in listed]
        entries = [*session.config.nodes, *unlisted]
        was_critical = {record.login.address for record in records if record.is_critical}
        critical = [entry for entry in entries if entry.is_critical or entry.address in was_critical]

        def check_first_install() -> None:
            if may_create and not state and (failures := pool.failures(critical)):
                raise combine(failures)

        rootless: list[Node] = []
        if to_observe:
            pool.converges = True
            workers = [entry for entry in to_observe(session) if entry not in critical]
            may_exist = bool(state) or damaged_ok
            new = {entry for entry in workers if not known[entry.name] and (state or not may_exist)}
            pool.connect_ahead(workers, new)
            rootless = pool.where(is_users_own, critical) if may_exist else []
            entries = [entry for entry in critical if entry not in rootless]
        lacking = pool.connect(entries)
        check_first_install()
        pool.install_helper(lacking)
        check_first_install()
        hosts = {pool.host(entry): None for entry in critical if not pool.failure(entry)}
        as_user = {pool.host(entry) for entry in rootless}
        stack.enter_context(host_lock(list(hosts), holder, options.lock_timeout, session.control, as_user))
        try:
            yield session
        except KdeployError:
            raise
        except StoppedError:
            if cause := session.control.abort_cause:
                raise cause from None
            raise
        except BaseException:
            # Steps must have stopped by the time that the locks are given up.
            session.control.abort()
            raise
