"""What all connections share on the operator's machine. Each file is read once, when first needed."""

import threading
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from kdeploy.clients.ssh.identities import Keyring
from kdeploy.clients.ssh.known_hosts import KnownHost, KnownHostsFile, look_up, read_revoked_keys
from kdeploy.clients.ssh.route import Route
from kdeploy.clients.ssh.ssh_config import SshConfig
from kdeploy.clients.ssh.target import SshTarget

_HANDSHAKES = 8  # sshd starts dropping connections at 10 that have not logged in


class LocalSide:
    """The operator's SSH configuration, keys and known_hosts files."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self.keyring = Keyring()
        self._lock = threading.Lock()
        self._warn = warn
        self._warned: set[str] = set()
        self._config: SshConfig | None = None
        self._known_hosts: dict[Path, KnownHostsFile] = {}
        self._revocations: dict[Path, KnownHost] = {}
        self._gates: dict[object, threading.Semaphore] = defaultdict(lambda: threading.Semaphore(_HANDSHAKES))

    def route(self, target: SshTarget) -> Route:
        """Complete a target from ssh_config."""
        with self._lock:
            self._config = config = self._config or SshConfig()
        return config.route(target)

    def known_host(self, route: Route) -> KnownHost:
        """Return what the known_hosts files and the RevokedHostKeys file say about a host."""
        listed = KnownHost()
        with self._lock:
            for path in route.known_hosts_files:
                if path not in self._known_hosts:
                    self._known_hosts[path] = KnownHostsFile(path)
            if route.revoked_keys:
                path, line = route.revoked_keys
                if path not in self._revocations:
                    self._revocations[path] = read_revoked_keys(path, line)
                listed = self._revocations[path]
        known = look_up(route, (self._known_hosts[path] for path in route.known_hosts_files))
        known.revoked += listed.revoked
        known.unread_revocations += listed.unread_revocations
        return known

    def warn_once(self, message: str) -> None:
        """Pass on a warning, unless it was given before. One line of ssh_config can apply to every host."""
        with self._lock:
            is_new = message not in self._warned
            self._warned.add(message)
        if is_new:
            self._warn(message)

    def handshake_gate(self, route: Route) -> threading.Semaphore:
        """Return the semaphore that keeps the handshakes with one sshd within its MaxStartups.

        All ProxyCommands share one, as they usually log in to the same jump host.
        """
        with self._lock:
            return self._gates[None if route.proxy_command else (route.jump, route.host, route.port)]
