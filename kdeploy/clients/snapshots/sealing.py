"""Encrypts a whole snapshot with a passphrase, a piece at a time.

After its first line, the file is in the format of rclone's `crypt`, which the hosts write on their schedule.
"""

import hashlib
import os
from collections.abc import Iterator
from itertools import count
from typing import IO

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from kdeploy.state import codec
from kdeploy.state.snapshot_key import FAMILY, FORMAT, SnapshotKey
from kdeploy.support.errors import RefusedError

PIECE = 1 << 16
_SALT_BYTES, _TAG_BYTES, _LONGEST_HEADER = 16, 16, 200
_RCLONE_MAGIC = b"RCLONE\0\0"
# What rclone salts a password with, unless it is given a second one.
_RCLONE_SALT = bytes.fromhex("a80df43a8fbd0308a7cab83e581f86b1")
_FORMAT_1_PIECE = 1 << 20
_ALTERED = "it is truncated or was altered"


def seal(source: IO[bytes], passphrase: str) -> Iterator[bytes]:
    """Encrypt a file, and yield the header and then each encrypted piece."""
    key, start = SnapshotKey.derive(passphrase, os.urandom(_SALT_BYTES)), os.urandom(SecretBox.NONCE_SIZE)
    box, nonces = _box(key), _nonces(start)
    yield key.header + _RCLONE_MAGIC + start
    while piece := source.read(PIECE):
        yield box.encrypt(piece, next(nonces)).ciphertext


def unseal(source: IO[bytes], passphrase: str | None, label: str) -> Iterator[bytes]:
    """Decrypt a file, and yield each piece.

    Raises RefusedError for a missing or wrong passphrase, and ValueError for a file that was altered or cut inside
    a piece. A cut between two pieces shows only in what they hold, which has checksums of its own.
    """
    header = source.readline(_LONGEST_HEADER)
    words = header.removeprefix(FAMILY).split()
    if not (header.endswith(b"\n") and words and words[0].isdigit()):
        raise ValueError(_ALTERED)
    if int(words[0]) > FORMAT:
        raise too_new(label)
    if passphrase is None:
        raise _needs_passphrase(f"{label} is encrypted")
    if words == [b"1"]:
        return _unseal_format_1(source, passphrase, label)
    if len(words) != 3:
        raise ValueError(_ALTERED)
    key = SnapshotKey.derive(passphrase, bytes.fromhex(words[1].decode()))
    if key.header != header:
        raise _needs_passphrase(f"the passphrase does not decrypt {label}")
    return _unseal_rclone(source, key)


def too_new(label: str) -> RefusedError:
    """Build the error for a snapshot in a later release's format."""
    return RefusedError(
        f"{label} has a newer format than this kdeploy reads",
        code="snapshot_too_new",
        remedy="Upgrade kdeploy to the release that wrote it, or a later one.",
    )


def _needs_passphrase(message: str) -> RefusedError:
    remedy = "Set KDEPLOY_STATE_PASSPHRASE to the passphrase that the snapshot was saved with."
    return RefusedError(message, code="state_passphrase", remedy=remedy)


def _unseal_rclone(source: IO[bytes], key: SnapshotKey) -> Iterator[bytes]:
    magic, start = source.read(len(_RCLONE_MAGIC)), source.read(SecretBox.NONCE_SIZE)
    if magic != _RCLONE_MAGIC or len(start) < SecretBox.NONCE_SIZE:
        raise ValueError(_ALTERED)
    box, nonces = _box(key), _nonces(start)
    while piece := source.read(PIECE + _TAG_BYTES):
        try:
            yield box.decrypt(piece, next(nonces))
        except CryptoError:
            raise ValueError(_ALTERED) from None


def _box(key: SnapshotKey) -> SecretBox:
    return SecretBox(hashlib.scrypt(key.password.encode(), salt=_RCLONE_SALT, n=2**14, r=8, p=1, dklen=32))


def _nonces(start: bytes) -> Iterator[bytes]:
    """Yield each piece's nonce: a little-endian number that counts up from `start`."""
    for number in count(int.from_bytes(start, "little")):
        yield (number % 256 ** len(start)).to_bytes(len(start), "little")


def _unseal_format_1(source: IO[bytes], passphrase: str, label: str) -> Iterator[bytes]:
    """Decrypt what 0.1.0 wrote. A piece's nonce holds its number and marks the last, and the first is empty."""
    salt, proof = source.read(_SALT_BYTES), source.read(_TAG_BYTES)
    if len(proof) < _TAG_BYTES:
        raise ValueError(_ALTERED)
    cipher = AESGCM(codec.derived_keys(passphrase, salt)[0])
    try:
        cipher.decrypt(bytes(12), proof, None)
    except InvalidTag:
        raise _needs_passphrase(f"the passphrase does not decrypt {label}") from None
    for number in count(1):
        piece = source.read(_FORMAT_1_PIECE + _TAG_BYTES)
        is_last = len(piece) < _FORMAT_1_PIECE + _TAG_BYTES
        try:
            yield cipher.decrypt(number.to_bytes(11, "big") + bytes([is_last]), piece, None)
        except InvalidTag:
            raise ValueError(_ALTERED) from None
        if is_last:
            return
