"""Saves the state during a run: locally first, then on each control-plane and etcd host."""

import threading
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path

from kdeploy.clients.host import Host
from kdeploy.desired import layout
from kdeploy.desired.model import File
from kdeploy.state import snapshot_key
from kdeploy.state.model import Header, State
from kdeploy.state.store import Store
from kdeploy.steps import state_patch
from kdeploy.steps.control import Control
from kdeploy.steps.files import write_script
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError
from kdeploy.support.templating import render


def copy_files(store: Store) -> tuple[File, File, File]:
    """Return the files of a host's copy of the state: its content, the key for uploads, and its header."""
    assert store.header
    return (
        File(layout.STATE_COPY, store.content.decode()),
        File(layout.UPLOAD_KEY, snapshot_key.for_hosts(store.content, store.passphrase), secret=True),
        File(layout.STATE_HEADER, store.header.model_dump_json()),
    )


class StateWriter:
    """Saves the state for the steps of a run, from any thread. `holders` are the hosts that keep a copy."""

    def __init__(self, store: Store, command: str, holders: Mapping[str, Host], control: Control) -> None:
        self._store, self._command, self._holders, self._control = store, command, holders, control
        self._excused: set[str] = set()
        self._lock = threading.Lock()
        self._has_advanced = False

    @property
    def state(self) -> State:
        assert self._store.state
        return self._store.state

    @property
    def command(self) -> str:
        return self._command

    @property
    def path(self) -> Path:
        return self._store.path

    @property
    def content(self) -> bytes:
        """The state file as last saved."""
        with self._lock:
            return self._store.content

    def save(self, state: State) -> None:
        """Save the state locally, if it has changed, and send it to the hosts."""
        with self._lock:
            self._save(state)

    def update(self, change: Callable[[State], State]) -> None:
        """Apply a change to the latest state, and save the result."""
        with self._lock:
            self._save(change(self.state))

    def note_change(self) -> None:
        """Save a new generation unless this run has done so, which makes older checkouts stale."""
        with self._lock:
            if not self._has_advanced:
                self._save(self.state, anyway=True)

    def excuse(self, node: str) -> None:
        """Send no more copies to a host that is about to be cleaned."""
        with self._lock:
            self._excused.add(node)

    def readmit(self, node: str) -> None:
        """Send copies to an excused host again, starting with the present state."""
        with self._lock:
            if node in self._excused and node in self._holders:
                self._send([node])
                self._excused.remove(node)

    def _save(self, state: State, *, anyway: bool = False) -> None:
        self._control.require_hold()
        is_new = anyway or state != self._store.state or self._store.awaits_encryption
        before = self._store.content
        if is_new:
            self._store.save(state, self._command)
        self._send([node for node in self._holders if node not in self._excused], before)
        self._has_advanced |= is_new

    def _send(self, nodes: list[str], before: bytes = b"") -> None:
        """Write the state on these hosts, unless another run has written a later one there.

        `before` is the content that they probably have, so that a patch may do.
        """
        guard = render("host/state-guard.sh.j2", path=layout.STATE_HEADER, header=self._store.header)
        copy, *small = copy_files(self._store)
        patch, making = state_patch.script(before, self._store.content), threading.Lock()
        made = cache(lambda: guard + write_script([copy, *small]))

        def whole() -> str:
            with making:  # it takes several times the state's size in memory
                return made()

        def send(node: str) -> None:
            run = partial(self._holders[node].root.run, repeatable=True)
            if not patch or (other := run(guard + patch + write_script(small))) == state_patch.DIFFERS:
                other = run(whole())
            if other:
                raise KdeployError(
                    f"{Header.model_validate_json(other).writer} has written the state since this run began",
                    code="state_stale",
                    node=node,
                    remedy="Get the cluster.yml that was used for that run, and fetch the state with "
                    "`kdeploy state recover`.",
                )

        parallel.each(send, nodes)
