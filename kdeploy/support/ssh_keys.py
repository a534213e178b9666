"""Reads SSH private keys and certificates, and names what is wrong with one without quoting it."""

import base64
import binascii
import codecs
import re
import time
import warnings
from datetime import UTC, datetime
from functools import lru_cache

from cryptography.exceptions import InvalidTag, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

PrivateKey = rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey

_PRIVATE_BLOCK = re.compile(rb"-----BEGIN ([A-Z0-9 ]*)PRIVATE KEY-----(.*?)-----END \1PRIVATE KEY-----", re.S)
_PUBLIC_KEY = re.compile(rb"^(ssh-|ecdsa-|sk-)\S+ AAAA|BEGIN (RSA |SSH2 )?PUBLIC KEY", re.M)
_CERTIFICATE = re.compile(rb"\S+-cert-v01@openssh\.com\s")
_OPENSSH_MAGIC = b"openssh-key-v1\0"
_SSH_CURVES = ("secp256r1", "secp384r1", "secp521r1")
_UNSUPPORTED = "the key's type or cipher is not supported; use an Ed25519, ECDSA or RSA key"


class KeyProblemError(ValueError):
    """The data is not a usable private key. The message never holds key text."""


def key_problem(data: bytes, passphrase: str | None) -> str | None:
    """Return why this private key cannot be used, or None if it can."""
    try:
        load_private_key(data, passphrase)
    except KeyProblemError as error:
        return str(error)
    return None


def is_encrypted(data: bytes) -> bool:
    """Return whether a private key needs a passphrase."""
    text = tidy(data)
    if body := _openssh_body(text):
        return not body.startswith(b"\0\0\0\4none")
    return b"BEGIN ENCRYPTED PRIVATE KEY" in text or b"Proc-Type: 4,ENCRYPTED" in text


def certificate_problem(data: bytes) -> str | None:
    """Return why this OpenSSH user certificate cannot be used now, or None if it can."""
    text = tidy(data)
    if b"PRIVATE KEY" in text:
        return "this is a private key, not an SSH certificate; give the file that ends in -cert.pub"
    if _PUBLIC_KEY.search(text) and not _CERTIFICATE.match(text):
        return "this is a plain public key, not an SSH certificate; give the file that ends in -cert.pub"
    try:
        certificate = serialization.load_ssh_public_identity(text.strip())
    except (ValueError, UnsupportedAlgorithm):
        certificate = None
    if not isinstance(certificate, serialization.SSHCertificate):
        return "this is not an SSH certificate; give the file that `ssh-keygen -s` wrote"
    if certificate.type is not serialization.SSHCertificateType.USER:
        return "this is a host certificate; logging in needs a user certificate"
    if certificate.valid_before <= time.time():
        return f"the SSH certificate expired on {format_time(certificate.valid_before)}; have the key signed again"
    if certificate.valid_after > time.time():
        return f"the SSH certificate is not valid until {format_time(certificate.valid_after)}"
    return None


@lru_cache(maxsize=2048)
def load_private_key(data: bytes, passphrase: str | None) -> PrivateKey:
    """Parse and decrypt a private key, or raise KeyProblemError.

    The result is cached, because decrypting is slow by design and many nodes share one key.
    """
    text = tidy(data)
    block = _PRIVATE_BLOCK.search(text)
    if block is None:
        raise KeyProblemError(_describe_non_key(text))
    if not block[2].startswith(b"\n"):
        raise KeyProblemError(
            "the key's line breaks are lost; in YAML, write it as a block (`ssh_key: |`), not in quotes"
        )
    if re.search(rb"sk-(ssh-ed25519|ecdsa-sha2-nistp256)@openssh\.com", _openssh_body(text)):
        raise KeyProblemError(
            "this is a FIDO security key, which needs an agent; run ssh-add and set ssh_agent_auth: true"
        )
    encrypted = is_encrypted(text)
    if encrypted and not passphrase:
        raise KeyProblemError(
            "the key needs a passphrase; set ssh_key_passphrase, or run ssh-add and set ssh_agent_auth: true"
        )
    password = passphrase.encode() if passphrase and encrypted else None
    try:
        key = _parse(block[0] + b"\n", password)
    except UnsupportedAlgorithm:
        raise KeyProblemError(_UNSUPPORTED) from None
    except (ValueError, TypeError, InvalidTag):
        damaged = "the private key is damaged; copy it again"
        raise KeyProblemError("the key's passphrase is wrong" if encrypted else damaged) from None
    if not isinstance(key, PrivateKey) or (
        isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name not in _SSH_CURVES
    ):
        raise KeyProblemError(_UNSUPPORTED)
    return key


def public_half(data: bytes) -> bytes | None:
    """Return an OpenSSH private key's public key in wire format, or None for a key in another format.

    OpenSSH's format leaves it readable without the passphrase.
    """
    body, offset, field = _openssh_body(tidy(data)), 0, b""
    for skipped in (0, 0, 0, 4):  # cipher, KDF, KDF options, then the key after a count
        start = offset + skipped + 4
        offset = start + int.from_bytes(body[start - 4 : start])
        field = body[start:offset]
    return field or None


def tidy(data: bytes) -> bytes:
    """Return a key's text without what editors add: a byte order mark, UTF-16, CRLF and indentation."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", errors="replace").encode()
    lines = data.removeprefix(codecs.BOM_UTF8).strip().splitlines()
    return b"".join(line.strip() + b"\n" for line in lines)


def _parse(block: bytes, password: bytes | None) -> object:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # DSA's deprecation; the caller refuses the key
        if b"BEGIN OPENSSH" in block:
            return serialization.load_ssh_private_key(block, password)
        return serialization.load_pem_private_key(block, password)


def _describe_non_key(text: bytes) -> str:
    """Say what the user gave instead of a private key, and what to do about it."""
    if not text:
        return "the key is empty"
    if text.startswith(b"PuTTY-User-Key-File"):
        return "this is a PuTTY key; convert it with `puttygen KEY.ppk -O private-openssh -o KEY`"
    if _CERTIFICATE.match(text):
        return "this is an SSH certificate; give it as ssh_cert_path, and the private key here"
    if _PUBLIC_KEY.search(text):
        return "this is a public key; give the private key, usually the same file without .pub"
    if b"PRIVATE KEY-----" in text:
        return "the private key is cut short; copy it again, with its BEGIN and END lines"
    return "this is not a private key in OpenSSH, PEM or PKCS#8 format"


def _openssh_body(text: bytes) -> bytes:
    """Return the decoded bytes after an OpenSSH private key's magic, or nothing for any other text."""
    block = _PRIVATE_BLOCK.search(text)
    if block is None or block[1] != b"OPENSSH ":
        return b""
    try:
        body = base64.b64decode(block[2])
    except binascii.Error:
        return b""
    return body[len(_OPENSSH_MAGIC) :] if body.startswith(_OPENSSH_MAGIC) else b""


def format_time(seconds: int) -> str:
    last_printable = 253402300799
    return f"{datetime.fromtimestamp(min(seconds, last_printable), UTC):%Y-%m-%d %H:%M} UTC"
