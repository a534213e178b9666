"""All the SSH connections of one run."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace

from kdeploy.clients.ssh.connection import SshConnection
from kdeploy.clients.ssh.dialer import Dialer
from kdeploy.clients.ssh.internals import Link
from kdeploy.clients.ssh.local import LocalSide
from kdeploy.clients.ssh.target import SshTarget, endpoint
from kdeploy.support.errors import KdeployError

_FILES_WANTED = 8192


class SshPool(AbstractContextManager["SshPool"]):
    """Holds one connection for each host and bastion, and closes them together."""

    def __init__(
        self,
        timeout: float,
        warn: Callable[[str], None] = lambda _: None,
        with_pin: Callable[[SshTarget], SshTarget] = lambda jump: jump,
    ) -> None:
        """`timeout` limits connecting and logging in. A host that is silent six times as long is dropped.

        `warn` hears of lines in ssh_config and known_hosts that are not honoured. `with_pin` adds the state's
        key to a ProxyJump host.
        """
        self._timeout = timeout
        self._with_pin = with_pin
        self._local = LocalSide(warn)
        self._lock = threading.Lock()
        self._nodes: dict[SshTarget, SshConnection] = {}
        self._bastions: dict[SshTarget, SshConnection] = {}
        self._closed = False
        _allow_many_sockets()

    def __exit__(self, *_: object) -> None:
        self.close()

    def connection(self, target: SshTarget) -> SshConnection:
        """Return the target's connection, which logs in on first use."""
        return self._cached(self._nodes, target)

    def scan_host_key(self, target: SshTarget) -> str:
        """Return the key that a host shows, without verifying it or logging in. A bastion is still verified."""
        try:
            return self._dialer(target).scan()
        except KdeployError as error:
            error.node = target.name
            raise

    def jump_hosts(self, target: SshTarget) -> Iterator[SshTarget]:
        """Yield the bastion and the ProxyJump hosts on the way to a target, the nearest to it first."""
        while jump := self._local.route(target).jump:
            yield (target := self._identified(jump))

    def jump_host_keys(self) -> dict[str, str]:
        """Return the keys to pin for the jump hosts that were logged in to, by name."""
        with self._lock:
            return {jump.name: key for jump, ssh in self._bastions.items() if (key := ssh.key_to_pin)}

    def place(self, target: SshTarget) -> str:
        """Return the host and port that a target stands for."""
        return self._local.route(target).place

    def close(self) -> None:
        with self._lock:
            self._closed = True
            # Outermost first: closing a host writes to its bastion, which may be stuck.
            connections = [*reversed(self._bastions.values()), *self._nodes.values()]
        for connection in connections:
            connection.mark_closed()
        for connection in connections:
            connection.close()
        self._local.keyring.close()

    def _cached(self, cache: dict[SshTarget, SshConnection], target: SshTarget) -> SshConnection:
        with self._lock:
            if target not in cache or cache[target].closed:
                shared = cache is self._bastions
                cache[target] = SshConnection(target, self._timeout, self._dialer(target), shared=shared)
                if self._closed:
                    cache[target].close()
            return cache[target]

    def _dialer(self, target: SshTarget) -> Dialer:
        return Dialer(target, self._timeout, self._local, self._bastion)

    def _bastion(self, target: SshTarget) -> Link:
        return self._cached(self._bastions, self._identified(target)).link()

    def _identified(self, jump: SshTarget) -> SshTarget:
        """Give a ProxyJump host its name in the state and its pinned key. Its alias may differ between operators."""
        if not jump.is_proxy_jump:
            return jump
        route = self._local.route(jump)
        return self._with_pin(replace(jump, name=endpoint(route.principal, route.port)))


def _allow_many_sockets() -> None:
    """Raise the soft limit on open files. The usual 256 or 1024 is too few for one socket per host."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _FILES_WANTED if hard == resource.RLIM_INFINITY else min(_FILES_WANTED, hard)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
