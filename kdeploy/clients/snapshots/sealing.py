"""Encrypts a whole file with a passphrase, a piece at a time."""

import os
from collections.abc import Iterator
from itertools import count
from typing import IO

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from kdeploy.support.errors import RefusedError

FAMILY = b"kdeploy-encrypted-snapshot "
MAGIC = FAMILY + b"1\n"
PIECE = 1 << 20
_SALT_BYTES, _TAG_BYTES = 16, 16


def seal(source: IO[bytes], passphrase: str) -> Iterator[bytes]:
    """Encrypt a file with AES-GCM, and yield the header and then each encrypted piece."""
    salt = os.urandom(_SALT_BYTES)
    cipher = _cipher(passphrase, salt)
    # An empty first piece tells a wrong passphrase from a damaged file.
    yield MAGIC + salt + cipher.encrypt(_nonce(0, last=False), b"", None)
    for number in count(1):
        piece = source.read(PIECE)
        last = len(piece) < PIECE
        yield cipher.encrypt(_nonce(number, last=last), piece, None)
        if last:
            return


def unseal(source: IO[bytes], passphrase: str | None, label: str) -> Iterator[bytes]:
    """Decrypt a file, and yield each piece.

    Raises RefusedError for a missing or wrong passphrase, and ValueError for a file that was cut short or
    altered.
    """
    magic, salt, proof = source.read(len(MAGIC)), source.read(_SALT_BYTES), source.read(_TAG_BYTES)
    if len(proof) < _TAG_BYTES:
        raise ValueError("it ends early")
    if magic != MAGIC:
        raise too_new(label)
    remedy = "Put the passphrase that it was saved with in KDEPLOY_STATE_PASSPHRASE."
    if passphrase is None:
        raise RefusedError(f"{label} is encrypted", code="state_passphrase", remedy=remedy)
    cipher = _cipher(passphrase, salt)
    try:
        cipher.decrypt(_nonce(0, last=False), proof, None)
    except InvalidTag:
        message = f"the passphrase does not open {label}"
        raise RefusedError(message, code="state_passphrase", remedy=remedy) from None
    for number in count(1):
        piece = source.read(PIECE + _TAG_BYTES)
        last = len(piece) < PIECE + _TAG_BYTES
        try:
            yield cipher.decrypt(_nonce(number, last=last), piece, None)
        except InvalidTag:
            raise ValueError("it ends early, or was altered") from None
        if last:
            return


def too_new(label: str) -> RefusedError:
    """Build the error for a snapshot in a later release's format."""
    return RefusedError(
        f"{label} has a newer format than this kdeploy reads",
        code="snapshot_too_new",
        remedy="Upgrade kdeploy to the release that wrote it, or a later one.",
    )


def _cipher(passphrase: str, salt: bytes) -> AESGCM:
    return AESGCM(Scrypt(salt, length=32, n=2**16, r=8, p=1).derive(passphrase.encode()))


def _nonce(number: int, *, last: bool) -> bytes:
    """Return a piece's nonce.

    It holds the number and marks the last piece, so reordering and truncation show.
    """
    return number.to_bytes(11, "big") + bytes([last])
