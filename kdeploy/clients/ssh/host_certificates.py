"""Checks a host certificate by OpenSSH's rules."""

import base64
import time

import paramiko
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from kdeploy.clients.ssh.failures import last_words
from kdeploy.clients.ssh.known_hosts import KnownKey
from kdeploy.clients.ssh.public_keys import fingerprint, key_text
from kdeploy.clients.ssh.route import Route
from kdeploy.support.ssh_keys import format_time

_SHA1_WITH_RSA = "ssh-rsa"


def signing_key(text: str) -> str | None:
    """Return the key of the CA that a certificate names as its signer, or None if it cannot be read."""
    certificate = _load(text)
    return key_text(certificate.signature_key()) if certificate else None


def certificate_problem(text: str | None, route: Route, authorities: list[KnownKey]) -> str | None:
    """Return why a host's certificate does not vouch for it, or None if it does."""
    if text is None:
        return "the host shows no certificate"
    if not (certificate := _load(text)):
        return "the host's certificate is damaged, or of a kind that kdeploy cannot read"
    signer = key_text(certificate.signature_key())
    if all(authority.key != signer for authority in authorities):
        problem: str | None = f"is signed by another CA, {fingerprint(signer)}"
    else:
        problem = _signature_problem(certificate, route) or _content_problem(certificate, route.principal)
    return problem and f"the host's certificate {problem}"


def _load(text: str) -> serialization.SSHCertificate | None:
    try:
        certificate = serialization.load_ssh_public_identity(text.encode())
        if isinstance(certificate, serialization.SSHCertificate) and certificate.signature_key():
            return certificate
    except (ValueError, UnsupportedAlgorithm):
        pass
    return None


def _signature_problem(certificate: serialization.SSHCertificate, route: Route) -> str | None:
    try:
        certificate.verify_cert_signature()
    except (InvalidSignature, UnsupportedAlgorithm, ValueError):
        return "has a signature that does not verify"
    algorithm = _signature_algorithm(certificate)
    if algorithm == _SHA1_WITH_RSA:
        return "is signed with SHA-1 (ssh-rsa), which kdeploy never accepts"
    if not route.allowed("casignaturealgorithms", [algorithm]):
        return f"is signed with {algorithm}, which {route.algorithm_limits['casignaturealgorithms'].place} forbids"
    return None


def _signature_algorithm(certificate: serialization.SSHCertificate) -> str:
    """Return the signature's algorithm, which cryptography does not expose. The signature follows the CA's key."""
    lines = (certificate.public_bytes().decode(), key_text(certificate.signature_key()))
    body, signer = (base64.b64decode(line.split()[1]) for line in lines)
    signature = paramiko.Message(body.rpartition(signer)[2]).get_binary()
    return paramiko.Message(signature).get_binary().decode(errors="replace")


def _content_problem(certificate: serialization.SSHCertificate, name: str) -> str | None:
    now = time.time()
    if certificate.type is not serialization.SSHCertificateType.HOST:
        return "is a user certificate"
    if now < certificate.valid_after:
        return f"is not valid until {format_time(certificate.valid_after)}, by this machine's clock"
    if now >= certificate.valid_before:
        return f"expired on {format_time(certificate.valid_before)}, by this machine's clock"
    # One that names no host holds for every host.
    if certificate.valid_principals and name.encode() not in certificate.valid_principals:
        return f"is for {_printable(certificate.valid_principals)}, not for {name}"
    if certificate.critical_options:
        return f"has unsupported critical options: {_printable([*certificate.critical_options])}"
    return None


def _printable(names: list[bytes]) -> str:
    return last_words(b", ".join(names).decode(errors="replace"))
