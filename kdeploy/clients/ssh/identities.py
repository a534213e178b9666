"""Chooses the keys to log in with, in the same way for nodes and bastions."""

import base64
import copy
import io
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import paramiko
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from paramiko.pkey import PublicBlob

from kdeploy.clients.ssh.config_file import expand_home
from kdeploy.clients.ssh.internals import SharedAgent
from kdeploy.clients.ssh.route import Route
from kdeploy.clients.ssh.target import SshTarget
from kdeploy.support import ssh_keys
from kdeploy.support.errors import InputError

_DEFAULT_FILES = ("id_ed25519", "id_ecdsa", "id_rsa")


class AgentError(Exception):
    """The agent did not sign."""


@dataclass
class Identities:
    """The keys to offer to one host, and why any others could not be used."""

    keys: list[tuple[str, paramiko.PKey]] = field(default_factory=list)
    """In the order to try, each with a label for messages."""
    passed_over: list[str] = field(default_factory=list)


class _AgentKey(paramiko.AgentKey):
    public_blob = None  # paramiko 3 leaves it unset for key types that it does not know

    def asbytes(self) -> bytes:
        # paramiko would offer the bare key inside a certificate.
        return bytes(self.blob)

    def sign_ssh_data(self, data: Any, algorithm: str | None = None) -> Any:
        try:
            return super().sign_ssh_data(data, algorithm)
        except (OSError, paramiko.SSHException) as error:
            raise AgentError from error

    def __copy__(self) -> "_AgentKey":
        return _AgentKey(self.agent, self.blob, self.comment)


class Keyring:
    """Loads private keys and certificates from cluster.yml, from files and from the SSH agent."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._agents: list[SharedAgent] = []
        self._held: dict[Path | None, dict[bytes, _AgentKey]] = {}
        """Each agent's keys, by its socket. None stands for the usual agent."""

    def identities(self, target: SshTarget, route: Route) -> Identities:
        """Return the keys to offer to a host, certificates first. Raise InputError if there is none."""
        with self._lock:  # so that a key shared by many hosts is decrypted once
            found = Identities()
            files = [expand_home(target.key_path)] if target.key_path else list(route.identity_files or ())
            uses_defaults = not target.names_key and route.identity_files is None
            defaults = [Path.home() / ".ssh" / name for name in _DEFAULT_FILES if uses_defaults]
            if target.key:
                files = []
                self._add(found, route, "ssh_key", target.key.encode(), target.passphrase)
            self._add_files(found, route, files, target.passphrase)
            if target.use_agent or not (target.names_key or route.identities_only):
                held = self._agent_keys(route)
                found.keys += [(f"agent key {key.comment}".strip(), key) for key in held.values()]
                if not held and (target.use_agent or route.agent):
                    found.passed_over.append(_why_no_agent_keys(route))
            self._add_files(found, route, [path for path in defaults if path.exists()], target.passphrase)
        found.passed_over = list(dict.fromkeys(found.passed_over))
        if not found.keys:
            raise _key_error("; ".join(found.passed_over) or "no SSH key was found, in ~/.ssh or in an agent")
        keys = _certified(found, target, route, files + defaults) + found.keys
        unique: dict[bytes, tuple[str, paramiko.PKey]] = {}
        for label, key in keys:
            unique.setdefault(key.public_blob.key_blob if key.public_blob else key.asbytes(), (label, key))
        return Identities(list(unique.values()), found.passed_over)

    def close(self) -> None:
        for agent in self._agents:
            agent.close()

    def _add_files(self, found: Identities, route: Route, paths: list[Path], passphrase: str | None) -> None:
        for path in paths:
            try:
                self._add(found, route, str(path), path.read_bytes(), passphrase, Path(f"{path}.pub"))
            except OSError as error:
                found.passed_over.append(f"cannot read {path}: {error.strerror}")

    def _add(
        self,
        found: Identities,
        route: Route,
        label: str,
        data: bytes,
        passphrase: str | None,
        public: Path | None = None,
    ) -> None:
        key = _signer(data, passphrase)
        if isinstance(key, paramiko.PKey):
            found.keys.append((label, key))
        elif held := self._agent_keys(route).get(_public_blob(data, public)):
            found.keys.append((f"{label} (in the agent)", held))
        else:
            found.passed_over.append(f"{label}: {key}")
            if route.agent and not self._agent_keys(route):
                found.passed_over.append(_why_no_agent_keys(route))

    def _agent_keys(self, route: Route) -> dict[bytes, _AgentKey]:
        """Return the keys in a host's agent, by their public halves."""
        path = route.agent.socket if route.agent else None
        if route.agent and path is None:
            return {}
        if path not in self._held:
            with suppress(OSError, paramiko.SSHException):
                self._agents.append(agent := SharedAgent(path))
                self._held[path] = {
                    key.blob: _AgentKey(agent, key.blob, key.comment) for key in agent.get_keys()
                }
        return self._held.get(path, {})


def _why_no_agent_keys(route: Route) -> str:
    if not (agent := route.agent):
        return "no SSH agent is running, or it holds no key"
    if agent.socket is None:
        return f"{agent.line.place}: IdentityAgent {agent.line.value} names no agent"
    return f"{agent.line.place}: no SSH agent answers at {agent.socket}, or it holds no key"


@lru_cache(maxsize=2048)
def _signer(data: bytes, passphrase: str | None) -> paramiko.PKey | str:
    """Load a private key, or return what is wrong with it. cryptography reads it, as paramiko lacks PKCS#8."""
    try:
        key = ssh_keys.load_private_key(data, passphrase)
    except ssh_keys.KeyProblemError as error:
        return str(error)
    if isinstance(key, rsa.RSAPrivateKey):
        return paramiko.RSAKey(key=key)
    if isinstance(key, ec.EllipticCurvePrivateKey):
        return paramiko.ECDSAKey(vals=(key, key.public_key()))
    text = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )
    return paramiko.Ed25519Key(file_obj=io.StringIO(text.decode()))


def _public_blob(data: bytes, public: Path | None) -> bytes:
    """Return the public half of a key that cannot be loaded, to look for it in the agent.

    ssh also lets IdentityFile name an agent key's .pub file.
    """
    with suppress(OSError, ValueError, IndexError):
        line = public.read_bytes() if public and public.exists() else data
        return ssh_keys.public_half(data) or base64.b64decode(ssh_keys.tidy(line).split()[1])
    return b""


def _certified(
    found: Identities, target: SshTarget, route: Route, key_files: list[Path]
) -> list[tuple[str, paramiko.PKey]]:
    """Return the keys that have a certificate. One that the user named must be usable; others are skipped."""
    try:
        if target.certificate:
            return [_attach(found, "ssh_cert", target.certificate.encode())]
        if target.certificate_path:
            path = expand_home(target.certificate_path)
            return [_attach(found, str(path), path.read_bytes())]
    except OSError as error:
        raise _key_error(f"cannot read {target.certificate_path}: {error.strerror}") from None
    certified = []
    for path in (*route.certificate_files, *(Path(f"{file}-cert.pub") for file in key_files)):
        try:
            certified.append(_attach(found, str(path), path.read_bytes()))
        except InputError as error:
            found.passed_over.append(error.message)
        except OSError:
            continue
    return certified


def _attach(found: Identities, label: str, data: bytes) -> tuple[str, paramiko.PKey]:
    """Pair a certificate with its private key among those found."""
    remedy = "Give a current user certificate for this key as ssh_cert_path."
    if problem := ssh_keys.certificate_problem(data):
        raise InputError(f"{label}: {problem}", code="ssh_key", remedy=remedy)
    line = ssh_keys.tidy(data).strip()
    certificate = serialization.load_ssh_public_identity(line)
    assert isinstance(certificate, serialization.SSHCertificate)
    subject = certificate.public_key().public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    )
    for _, key in found.keys:
        if key.asbytes() == base64.b64decode(subject.split()[1]):
            certified = copy.copy(key)
            certified.public_blob = PublicBlob.from_string(b" ".join(line.split()[:2]).decode())
            return label, certified
    raise InputError(f"{label}: the certificate belongs to another key", code="ssh_key", remedy=remedy)


def _key_error(message: str) -> InputError:
    return InputError(
        message,
        code="ssh_key",
        remedy="Set ssh_key_path to a private key, or load one with ssh-add and set ssh_agent_auth: true.",
    )
