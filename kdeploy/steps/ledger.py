"""Saves the state during a run: locally first, then on each control-plane and etcd host."""

import threading
from collections.abc import Callable, Mapping

from kdeploy import parallel
from kdeploy.clients.host import Host
from kdeploy.desired import layout
from kdeploy.desired.model import File
from kdeploy.state.model import State
from kdeploy.state.store import Store
from kdeploy.steps.files import write_script


def copy_files(store: Store) -> tuple[File, File]:
    assert store.header
    return File(layout.STATE_COPY, store.content.decode()), File(
        layout.STATE_HEADER, store.header.model_dump_json()
    )


class Ledger:
    def __init__(self, store: Store, command: str, holders: Mapping[str, Host]) -> None:
        self._store, self._command, self._holders = store, command, holders
        self._excused: set[str] = set()
        self._lock = threading.Lock()

    @property
    def state(self) -> State:
        assert self._store.state
        return self._store.state

    @property
    def content(self) -> bytes:
        """The state file as last saved."""
        with self._lock:
            return self._store.content

    def save(self, state: State) -> None:
        with self._lock:
            self._save(state)

    def update(self, change: Callable[[State], State]) -> None:
        with self._lock:
            self._save(change(self.state))

    def excuse(self, node: str) -> None:
        """Send no more copies to a host that is about to be cleaned."""
        with self._lock:
            self._excused.add(node)

    def readmit(self, node: str) -> None:
        with self._lock:
            if node in self._excused and node in self._holders:
                self._send([node])
                self._excused.remove(node)

    def _save(self, state: State) -> None:
        if state != self._store.state or self._store.awaits_encryption:
            self._store.save(state, self._command)
        self._send([node for node in self._holders if node not in self._excused])

    def _send(self, nodes: list[str]) -> None:
        script = write_script(copy_files(self._store))
        parallel.each(lambda node: self._holders[node].root.run(script), nodes)
