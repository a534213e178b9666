"""Every way of talking to one host, all over one SSH connection."""

import threading
from collections.abc import Sequence

from kdeploy.clients.docker_api import DockerApi
from kdeploy.clients.https import HttpClient, TlsIdentity
from kdeploy.clients.root_shell import RootShell
from kdeploy.clients.ssh import SshConnection


class Host:
    def __init__(
        self,
        name: str,
        ssh: SshConnection,
        docker_socket: str,
        sudo: bool,
        helpers: Sequence[str],
        timeout: float,
    ) -> None:
        self.name = name
        self.ssh = ssh
        self.timeout = timeout
        self.docker = DockerApi(ssh, docker_socket, sudo, timeout)
        self.root = RootShell(name, ssh, self.docker.cli, docker_socket, helpers, timeout)
        self.slow_work = threading.Lock()
        """Taken before a long root script, so that a short one never queues behind several."""
        self._clients: dict[tuple[str, int, TlsIdentity | None], HttpClient] = {}
        self._lock = threading.Lock()

    def http(self, port: int, tls: TlsIdentity | None, address: str = "127.0.0.1") -> HttpClient:
        """A client for an address as this host sees it."""
        with self._lock:
            if (address, port, tls) not in self._clients:
                self._clients[address, port, tls] = HttpClient(self.ssh, address, port, tls)
            return self._clients[address, port, tls]
