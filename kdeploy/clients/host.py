"""Every way of talking to one host, all over one SSH connection."""

import shlex
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from kdeploy.clients.https import HttpClient, TlsIdentity
from kdeploy.clients.root_shell import RootShell
from kdeploy.clients.ssh import SshConnection

if TYPE_CHECKING:
    from kdeploy.clients.docker_api import DockerApi


def docker_cli(socket: str, sudo: bool) -> str:
    """Return the shell command that runs Docker's client on a host."""
    return shlex.join([*(["sudo", "-n"] if sudo else []), "docker", "-H", f"unix://{socket}"])


class Host:
    """The clients for one host: `ssh` as the SSH user, `root` for root scripts, `docker` and `http`."""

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
        self.docker_cli = docker_cli(docker_socket, sudo)
        self.root = RootShell(name, ssh, self.docker_cli, docker_socket, helpers, timeout)
        self.slow_work = threading.Lock()
        """Taken before a long root script, so that a short one never queues behind several."""
        self.installing_helper = threading.Lock()
        """Held while the helper's image is looked for and pulled, so that it is pulled once."""
        self.transfers = threading.Semaphore(2)
        """Held while an image arrives. A third could take the SSH session that renewing the lock needs."""
        self._docker_socket = docker_socket
        self._docker: DockerApi | None = None
        self._clients: dict[tuple[str, int, TlsIdentity | None], HttpClient] = {}
        self._lock = threading.Lock()

    @property
    def docker(self) -> "DockerApi":
        """The Docker client. It is made on first use, as the SDK takes a tenth of a second to import."""
        from kdeploy.clients.docker_api import DockerApi

        with self._lock:
            self._docker = self._docker or DockerApi(
                self.ssh, self.docker_cli, self._docker_socket, self.timeout
            )
            return self._docker

    def http(self, port: int, tls: TlsIdentity | None, address: str = "127.0.0.1") -> HttpClient:
        """Return the shared HTTP or HTTPS client for an address and port, as this host sees them."""
        with self._lock:
            if (address, port, tls) not in self._clients:
                self._clients[address, port, tls] = HttpClient(self.ssh, address, port, tls)
            return self._clients[address, port, tls]
