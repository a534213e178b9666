"""Wakes a wait as soon as the Kubernetes API reports a change."""

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from urllib.parse import quote

from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.clients.ssh.http_pool import Pipe
from kdeploy.support.errors import KdeployError

# While every watch is up, a check of its own only has to notice what the API cannot tell, such as a crash.
_POLL_SECONDS_WHILE_WATCHING = 0.5


def of_object(collection: str, name: str) -> str:
    """Return the path and query that watch one object of a collection."""
    return f"{collection}?fieldSelector=metadata.name%3D{quote(name, safe='')}"


class Watch(AbstractContextManager["Watch"]):
    """Watches collections in the API, so that a wait can sleep until one of them changes.

    It only says when to check again, so a watch that fails leaves the wait to poll.
    """

    def __init__(self, api: KubernetesClient, paths: Sequence[str]) -> None:
        """Prepare to watch `paths`, each of which is a collection's path with a query."""
        self._api, self._paths = api, paths
        self._changed = threading.Event()
        self._lock = threading.Lock()
        self._open_pipes: list[Pipe] = []
        self._has_begun = self._has_ended = False

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._has_ended, pipes = True, list(self._open_pipes)
        for pipe in pipes:
            pipe.close()

    def pause(self, polling: float) -> None:
        """Sleep until the next change or the next poll, whichever comes first.

        `polling` is the interval while a watch is down. Most conditions hold at once, so only the first pause
        starts the watches.
        """
        if not self._has_begun:
            self._has_begun = True
            for path in self._paths:
                threading.Thread(target=self._follow, args=(path,), daemon=True).start()
        is_watching = len(self._open_pipes) == len(self._paths)
        if self._changed.wait(max(polling, _POLL_SECONDS_WHILE_WATCHING) if is_watching else polling):
            self._changed.clear()

    def _follow(self, path: str) -> None:
        """Open one watch, and follow it until it ends."""
        # The server begins with the present state, so nothing since the last check is missed.
        with suppress(KdeployError):
            if pipe := self._api.preferred_server.subscribe(f"{path}&watch=1&resourceVersion=0"):
                try:
                    self._signal_changes(pipe)
                finally:
                    pipe.close()

    def _signal_changes(self, pipe: Pipe) -> None:
        """Wake the waiter each time that data arrives on a watch, and once more when it ends."""
        with self._lock:
            if self._has_ended:
                return
            self._open_pipes.append(pipe)
        with suppress(KdeployError, OSError):
            is_accepted = pipe.recv(1 << 16).startswith(b"HTTP/1.1 200")
            while is_accepted and not self._has_ended:
                self._changed.set()
                is_accepted = bool(pipe.recv(1 << 16))
        with self._lock:
            self._open_pipes.remove(pipe)
        self._changed.set()
