"""Decides whether the key that a host shows is the right one."""

import base64
import binascii
import hashlib
import hmac
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kdeploy.clients.ssh.ssh_config import matches
from kdeploy.clients.ssh.target import SshTarget
from kdeploy.support.errors import InputError, RefusedError
from kdeploy.support.ssh_keys import tidy

KEY_TYPES = ("ssh-ed25519", "ecdsa-sha2-nistp256", "ecdsa-sha2-nistp384", "ecdsa-sha2-nistp521", "ssh-rsa")
_KEY = re.compile(r"(?:^|\s)((?:ssh|ecdsa|sk)-\S+)\s+(AAAA[A-Za-z0-9+/]+=*)")


def fingerprint(key_line: str) -> str:
    """Return a key's SHA256 fingerprint as OpenSSH prints it. A fingerprint is returned as it is."""
    if key_line.strip().startswith("SHA256:"):
        return key_line.split()[0].rstrip("=")
    if key := _KEY.search(key_line):
        with suppress(binascii.Error):
            digest = hashlib.sha256(base64.b64decode(key[2])).digest()
            return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")
    raise InputError(
        "a host key is neither a public key line nor a SHA256: fingerprint",
        code="host_key",
        remedy="Copy a line from the host's /etc/ssh/ssh_host_*_key.pub.",
    )


def key_type(key_line: str) -> str | None:
    """Return a key line's type, such as `ssh-ed25519`, or None for a fingerprint."""
    key = _KEY.search(key_line)
    return key[1] if key else None


@dataclass(frozen=True)
class KnownKey:
    line: str
    file: Path
    revoked: bool


class KnownHosts:
    """One known_hosts file. paramiko's reader fails on markers and does not match wildcards."""

    def __init__(self, path: Path) -> None:
        self._plain: dict[str, list[KnownKey]] = defaultdict(list)
        self._patterns: list[tuple[list[str], KnownKey]] = []
        self._hashed: list[tuple[bytes, bytes, KnownKey]] = []
        with suppress(OSError):
            for line in tidy(path.read_bytes()).decode(errors="replace").splitlines():
                with suppress(ValueError, InputError):  # like ssh, pass over a damaged line
                    self._add(line, path)

    def lookup(self, name: str) -> list[KnownKey]:
        return [
            *self._plain.get(name, ()),
            *(key for patterns, key in self._patterns if matches(patterns, name)),
            *(key for salt, mac, key in self._hashed if hmac.digest(salt, name.encode(), "sha1") == mac),
        ]

    def _add(self, line: str, path: Path) -> None:
        if line.startswith(("#", "@cert-authority")):
            return
        names, kind, body, *_ = line.removeprefix("@revoked").split()
        key = KnownKey(f"{kind} {body}", path, revoked=line.startswith("@revoked"))
        fingerprint(key.line)
        if names.startswith("|1|"):
            salt, mac = names.removeprefix("|1|").split("|")
            self._hashed.append((base64.b64decode(salt), base64.b64decode(mac), key))
        elif re.search(r"[*?!]", names):
            self._patterns.append((names.split(","), key))
        else:
            for name in names.lower().split(","):
                self._plain[name].append(key)


@dataclass(frozen=True)
class HostKeyCheck:
    """Checks a host's key against cluster.yml, the state's pinned key and known_hosts."""

    target: SshTarget
    known: list[KnownKey]

    def preferred_types(self) -> list[str]:
        """Return the key types to ask the host for, with those of its known keys first."""
        wanted = self.target.host_key
        lines = [wanted, self.target.pinned_key, *(key.line for key in self.known if not key.revoked)]
        if wanted:
            lines.sort(key=lambda line: not line or fingerprint(line) != fingerprint(wanted))
        types = [key_type(line) for line in lines if line]
        return list(dict.fromkeys(kind for kind in (*types, *KEY_TYPES) if kind and kind in KEY_TYPES))

    @property
    def type_unknown(self) -> bool:
        """Whether cluster.yml gives only a fingerprint, which could be that of any of the host's keys."""
        return bool(self.target.host_key and key_type(self.target.host_key) is None)

    def verify(self, offered: str) -> None:
        """Raise RefusedError if the key is revoked or differs from the expected one. Accept a first key."""
        target, shown = self.target, fingerprint(offered)
        for key in self.known:
            if key.revoked and fingerprint(key.line) == shown:
                raise RefusedError(
                    f"the host's key {shown} is marked as revoked in {key.file}",
                    code="host_key_revoked",
                    remedy="Give the host new SSH host keys.",
                )
        trust = f"run `kdeploy trust {target.name}`"
        expected = target.host_key or target.pinned_key
        owner = target.key_owners.get(offered)
        if owner not in (None, target.name) and expected and fingerprint(expected) != shown:
            raise RefusedError(
                f"{target.address} shows the SSH key of {owner}, so the two addresses may be swapped",
                code="host_key_changed",
                remedy="Give each node the address of its own host in the cluster file.",
            )
        if target.host_key:
            if fingerprint(target.host_key) != shown:
                raise _changed(shown, target.host_key, "host_key", f"correct or remove host_key, and {trust}")
            return
        known = [key for key in self.known if not key.revoked]
        if target.pinned_key:
            if fingerprint(target.pinned_key) != shown:
                raise _changed(shown, target.pinned_key, "the key seen before", trust)
            # The host proved the pinned key, so an entry of another type is no contradiction.
            known = [key for key in known if key_type(key.line) == key_type(offered) and not target.trust_pin]
        if known and all(fingerprint(key.line) != shown for key in known):
            closest = min(known, key=lambda key: key_type(key.line) != key_type(offered))
            raise _changed(shown, closest.line, f"the key in {closest.file}", trust)


def _changed(shown: str, expected: str, source: str, action: str) -> RefusedError:
    return RefusedError(
        f"the host's SSH key has changed: it shows {shown}, but {source} is {fingerprint(expected)}",
        code="host_key_changed",
        remedy=f"Another machine may be answering. If the host was rebuilt, {action}.",
    )
