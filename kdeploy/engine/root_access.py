"""Opens root shells on many hosts. A host that fails is left out, and shows in `HostPool.failures`."""

import threading
from collections.abc import Sequence
from contextlib import suppress

from kdeploy.config import Node
from kdeploy.engine.host_pool import HostPool
from kdeploy.steps.control import StoppedError


def start_helpers(pool: HostPool, entries: Sequence[Node]) -> list[Node]:
    """Start the helper container on each host that has its image. Return the entries whose hosts lack it."""
    started = pool.each(lambda entry: pool.helper.start(pool.host(entry)), entries)
    return [entry for entry, outcome in zip(entries, started, strict=True) if outcome is False]


def install_helpers(pool: HostPool, entries: Sequence[Node]) -> None:
    """Pull the helper's image on each host, and start the helper."""
    pool.each(lambda entry: pool.helper.install(pool.host(entry)), entries)


def connect_in_background(
    pool: HostPool, entries: Sequence[Node], with_helper: Sequence[Node], *, may_pull: bool
) -> None:
    """Log in to the hosts, and start the helper on some, while the caller goes on with other work."""

    def connect(entry: Node) -> None:
        if entry in with_helper and not pool.is_closing:
            pool.helper.try_start(pool.host(entry), may_pull=may_pull)

    def connect_all() -> None:
        with suppress(StoppedError, RuntimeError):  # the run, or Python itself, has ended first
            pool.each(connect, entries)

    threading.Thread(target=connect_all, daemon=True).start()
