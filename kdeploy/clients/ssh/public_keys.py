"""Public keys as text: their types, their fingerprints, and the key inside a certificate."""

import base64
import binascii
import hashlib
import re
from contextlib import suppress
from functools import lru_cache

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from kdeploy.support.errors import InputError

KEY_TYPES = ("ssh-ed25519", "ecdsa-sha2-nistp256", "ecdsa-sha2-nistp384", "ecdsa-sha2-nistp521", "ssh-rsa")
CERTIFICATE_SUFFIX = "-cert-v01@openssh.com"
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


def signature_algorithms(kind: str) -> list[str]:
    """Return the names under which a type of key or certificate is negotiated. Only RSA has others."""
    if kind.startswith("ssh-rsa"):
        return [kind.replace("ssh-rsa", name) for name in ("rsa-sha2-512", "rsa-sha2-256")]
    return [kind]


def key_text(key: serialization.SSHPublicKeyTypes) -> str:
    """Return a key as "type base64"."""
    return key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()


@lru_cache(maxsize=4096)
def plain_key(text: str) -> str | None:
    """Return the key of a public key or certificate line as "type base64", or None if the line is damaged."""
    if not (words := _KEY.match(text)):
        return None
    line = f"{words[1]} {words[2]}"
    if words[1].removesuffix(CERTIFICATE_SUFFIX) not in KEY_TYPES:
        # No host can show kdeploy such a key, but it tells that the host is known by another.
        return line if len(words[2]) % 4 == 0 else None
    try:
        key = serialization.load_ssh_public_identity(line.encode())
    except (ValueError, UnsupportedAlgorithm):
        return None
    return key_text(key.public_key() if isinstance(key, serialization.SSHCertificate) else key)
