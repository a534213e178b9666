"""How to reach and verify one host, once ssh_config has had its say."""

import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kdeploy.clients.ssh.config_file import Line
from kdeploy.clients.ssh.patterns import matches
from kdeploy.clients.ssh.target import SshTarget, endpoint

# paramiko knows this key exchange only by its older name.
_SAME_ALGORITHM = {"curve25519-sha256@libssh.org": "curve25519-sha256"}


@dataclass(frozen=True)
class Unhonoured:
    """A line of ssh_config or known_hosts that bears on a login, and that kdeploy cannot honour."""

    place: str
    reason: str
    decides_host_key: bool = False
    """ssh might refuse a host key because of it, so no key is accepted on first use."""

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}"


@dataclass(frozen=True)
class Agent:
    """The SSH agent that IdentityAgent names."""

    socket: Path | None
    """None if the line turns the agent off."""
    line: Line


@dataclass(frozen=True)
class Route:
    """A target's settings, with ssh_config and OpenSSH's defaults applied."""

    host: str
    port: int
    user: str
    address_family: socket.AddressFamily
    jump: SshTarget | None
    proxy_command: str | None
    identity_files: tuple[Path, ...] | None
    """None if ssh_config has no IdentityFile, so that the default files are tried."""
    certificate_files: tuple[Path, ...]
    identities_only: bool
    agent: Agent | None
    known_hosts_files: tuple[Path, ...]
    host_key_alias: str | None
    strict_checking: Line | None
    """The StrictHostKeyChecking line, if it says yes or no."""
    revoked_keys: tuple[Path, Line] | None
    minimum_rsa_size: Line | None
    algorithm_limits: Mapping[str, Line]
    unhonoured: tuple[Unhonoured, ...] = ()

    @property
    def place(self) -> str:
        return endpoint(self.host, self.port)

    @property
    def principal(self) -> str:
        """The name that a host certificate must carry. It has no port."""
        return self.host_key_alias or self.host

    @property
    def known_as(self) -> str:
        """The host's name in known_hosts."""
        return self.principal if self.host_key_alias or self.port == 22 else f"[{self.host}]:{self.port}"

    def allowed(self, keyword: str, algorithms: Sequence[str]) -> list[str]:
        """Return the algorithms that a list such as `Ciphers` leaves. One that only adds leaves them all."""
        line = self.algorithm_limits.get(keyword)
        if line is None or line.value.startswith(("+", "^")):
            return list(algorithms)
        patterns, removes = line.value.removeprefix("-").split(","), line.value.startswith("-")

        def is_listed(name: str) -> bool:
            return matches(patterns, name) or matches(patterns, _SAME_ALGORITHM.get(name, name))

        return [name for name in algorithms if is_listed(name) != removes]
