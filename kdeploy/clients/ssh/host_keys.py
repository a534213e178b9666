"""Decides whether the key that a host shows is the right one."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass

from kdeploy.clients.ssh import host_certificates
from kdeploy.clients.ssh.known_hosts import KnownHost
from kdeploy.clients.ssh.public_keys import (
    CERTIFICATE_SUFFIX,
    KEY_TYPES,
    fingerprint,
    key_type,
    signature_algorithms,
)
from kdeploy.clients.ssh.route import Route
from kdeploy.clients.ssh.target import SshTarget
from kdeploy.support.errors import RefusedError


@dataclass
class HostKeyCheck:
    """Checks a host's key against cluster.yml, the state's pinned key and known_hosts."""

    target: SshTarget
    route: Route
    known: KnownHost
    warn: Callable[[str], None]
    is_first_use: bool = False
    """Set by `verify` if nothing vouched for the key."""

    def preferred_algorithms(self) -> list[str]:
        """Return the host key algorithms to ask for, starting with those that lead to a key that can be verified."""
        wanted, known = self.target.host_key, self.known
        lines = [
            wanted,
            self.target.pinned_key,
            *(entry.key for entry in known.keys or known.keys_without_port),
        ]
        if wanted:
            lines.sort(key=lambda line: not line or fingerprint(line) != fingerprint(wanted))
        types = [key_type(line) for line in lines if line]
        plain = list(dict.fromkeys(kind for kind in (*types, *KEY_TYPES) if kind and kind in KEY_TYPES))
        certified = [kind + CERTIFICATE_SUFFIX for kind in plain]
        if not (known.authorities or known.revoked):
            order = plain + certified
        elif known.authorities and not (wanted or self.target.pinned_key):
            order = certified + plain
        else:  # the expected key comes first, with its certificate, whose CA may be revoked
            order = [kind for pair in zip(certified, plain, strict=True) for kind in pair]
        algorithms = [name for kind in order for name in signature_algorithms(kind)]
        allowed = self.route.allowed("hostkeyalgorithms", algorithms)
        # A key of another type would look like a changed one.
        expected = signature_algorithms(plain[0]) if wanted or self.target.pinned_key else []
        kept = [] if set(expected) & set(allowed) else expected
        return kept + allowed if allowed else algorithms

    @property
    def type_unknown(self) -> bool:
        """Whether cluster.yml gives only a fingerprint, which could be that of any of the host's keys."""
        return bool(self.target.host_key and key_type(self.target.host_key) is None)

    def verify(self, key: str, certificate: str | None) -> None:
        """Raise RefusedError unless the key is the expected one, or is a first key that may be pinned."""
        self._refuse_revoked(key, certificate)
        self._refuse_other_nodes_key(key)
        target, known = self.target, self.known
        if target.host_key:
            if fingerprint(target.host_key) != fingerprint(key):
                action = f"correct or remove host_key, and {self._trust}"
                raise self._changed(key, target.host_key, "host_key", action)
        elif target.pinned_key and fingerprint(target.pinned_key) != fingerprint(key):
            raise self._changed(key, target.pinned_key, "the key seen before", self._trust)
        elif not (target.pinned_key and target.trust_pin):
            self._check_known_hosts(key, certificate)
        for unread in known.unread_revocations:
            self.warn(str(unread))

    @property
    def _trust(self) -> str:
        return f"run `kdeploy trust {shlex.quote(self.target.name)}`"

    def _refuse_revoked(self, key: str, certificate: str | None) -> None:
        signer = host_certificates.signing_key(certificate) if certificate else None
        for entry in self.known.revoked:
            if entry.key == key:
                subject, remedy = "the host's key", "Give the host new SSH host keys."
            elif entry.key == signer:
                subject = "the host certificate's CA"
                remedy = "Have the host's key signed by another CA, and reload its sshd."
            else:
                continue
            message = f"{subject} {fingerprint(entry.key)} is marked as revoked in {entry.place}"
            raise RefusedError(message, code="host_key_revoked", remedy=remedy)

    def _refuse_other_nodes_key(self, key: str) -> None:
        target = self.target
        expected, owner = target.host_key or target.pinned_key, target.key_owners.get(key)
        if owner not in (None, target.name) and expected and fingerprint(expected) != fingerprint(key):
            raise RefusedError(
                f"{target.address} shows the SSH key of {owner}, so the two addresses may be swapped",
                code="host_key_changed",
                remedy="Give each node the address of its own host in cluster.yml.",
            )

    def _check_known_hosts(self, key: str, certificate: str | None) -> None:
        """Verify a key that is either the pinned one or new. As in ssh, a listed key needs no certificate."""
        known, is_pinned = self.known, bool(self.target.pinned_key)
        problem = None
        if known.authorities:
            if not (
                fault := host_certificates.certificate_problem(certificate, self.route, known.authorities)
            ):
                return
            problem = f"{known.authorities[0].place} names a CA for {self.route.known_as}, but {fault}"
        if any(entry.key == key for entry in known.keys or known.keys_without_port):
            return
        if problem and not is_pinned:
            raise RefusedError(
                problem,
                code="host_certificate",
                remedy="Another machine may be answering. If not, give the host a valid certificate for "
                f"{self.route.principal} from that CA, or {self._vouch(key)}.",
            )
        # If the host proved the pinned key, an entry of another type is no contradiction.
        if others := [entry for entry in known.keys if not is_pinned or key_type(entry.key) == key_type(key)]:
            closest = min(others, key=lambda entry: key_type(entry.key) != key_type(key))
            action = f"remove its old keys from that file or, once the cluster exists, {self._trust}"
            raise self._changed(key, closest.key, f"the key in {closest.place}", action)
        if not is_pinned:
            self._accept_first_key(key)
        elif problem and certificate:
            self.warn(f"{problem}; {self.target.name} is accepted by its pinned key")

    def _accept_first_key(self, key: str) -> None:
        """Accept a key that nothing vouches for, unless ssh_config or an unusable line stands against that."""
        doubts = (*self.known.damaged_keys, *self.known.unread_revocations, *self.route.unhonoured)
        reasons = [str(doubt) for doubt in doubts if doubt.decides_host_key]
        if (strict := self.route.strict_checking) and strict.value == "yes":
            reasons.append(f"{strict.place}: {strict.written} is on")
        if reasons:
            raise RefusedError(
                f"the host's key is not known, and is not accepted on first use, because of {'; '.join(reasons)}",
                code="host_key_unknown",
                remedy=f"Change that, or {self._vouch(key)}.",
            )
        self.is_first_use = True

    def _vouch(self, key: str) -> str:
        """Return the advice on how to accept a key by hand."""
        check = f"check at the host's console that its key is {fingerprint(key)}"
        if not self.target.is_proxy_jump:
            return f"{check}, and set that as its host_key"
        return f"{check}, and add `{self.route.known_as} {key}` to known_hosts"

    def _changed(self, key: str, expected: str, source: str, action: str) -> RefusedError:
        shown = fingerprint(key)
        message = f"the host's SSH key has changed: it shows {shown}, but {source} is {fingerprint(expected)}"
        if (strict := self.route.strict_checking) and strict.value == "no":
            message += f"; kdeploy checks keys in spite of {strict.written} in {strict.place}"
        remedy = f"Another machine may be answering. If the host was rebuilt, {action}."
        return RefusedError(message, code="host_key_changed", remedy=remedy)
