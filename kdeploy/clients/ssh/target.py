"""How to reach one host."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class SshTarget:
    """A host's SSH settings. Any that is None comes from ssh_config, and then from OpenSSH's defaults."""

    name: str
    address: str
    port: int | None = None
    user: str | None = None
    key: str | None = field(default=None, repr=False)
    key_path: Path | None = None
    passphrase: str | None = field(default=None, repr=False)
    certificate: str | None = field(default=None, repr=False)
    certificate_path: Path | None = None
    use_agent: bool = False
    proxy_command: str | None = None
    host_key: str | None = None
    """From cluster.yml: a public key line or a SHA256: fingerprint."""
    pinned_key: str | None = None
    """From the state, as "type base64"."""
    trust_pin: bool = False
    """The user ran `trust`, so the pin outranks known_hosts."""
    bastion: "SshTarget | None" = None
    is_proxy_jump: bool = False
    """A ProxyJump line names it, so it has no entry in cluster.yml."""
    key_owners: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """For each key that the state has pinned, its node."""

    @property
    def names_key(self) -> bool:
        """Whether cluster.yml gives the private key, so that ssh_config's keys are not used."""
        return bool(self.key or self.key_path)


def endpoint(host: str, port: int) -> str:
    """Format a host and port, with brackets around an IPv6 address."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
