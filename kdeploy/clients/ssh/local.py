"""What all connections share on the operator's machine. Each file is read once, when first needed."""

import threading
from collections import defaultdict
from pathlib import Path

from kdeploy.clients.ssh.host_keys import KnownHosts, KnownKey
from kdeploy.clients.ssh.identities import Keyring
from kdeploy.clients.ssh.ssh_config import Route, SshConfig
from kdeploy.clients.ssh.target import SshTarget

_HANDSHAKES = 8  # sshd starts dropping connections at 10 that have not logged in


class LocalSide:
    """The operator's SSH configuration, keys and known_hosts files."""

    def __init__(self) -> None:
        self.keyring = Keyring()
        self._lock = threading.Lock()
        self._config: SshConfig | None = None
        self._known_hosts: dict[Path, KnownHosts] = {}
        self._gates: dict[object, threading.Semaphore] = defaultdict(lambda: threading.Semaphore(_HANDSHAKES))

    def route(self, target: SshTarget) -> Route:
        """Complete a target from ~/.ssh/config."""
        with self._lock:
            self._config = config = self._config or SshConfig()
        return config.route(target)

    def known_keys(self, route: Route) -> list[KnownKey]:
        """Return the keys that the known_hosts files list for a host."""
        with self._lock:
            for path in route.known_hosts_files:
                if path not in self._known_hosts:
                    self._known_hosts[path] = KnownHosts(path)
        files = (self._known_hosts[path] for path in route.known_hosts_files)
        return [key for file in files for key in file.lookup(route.known_as)]

    def handshake_gate(self, route: Route) -> threading.Semaphore:
        """Return the semaphore that keeps the handshakes with one sshd within its MaxStartups.

        All ProxyCommands share one, as they usually log in to the same jump host.
        """
        with self._lock:
            return self._gates[None if route.proxy_command else (route.jump, route.host, route.port)]
