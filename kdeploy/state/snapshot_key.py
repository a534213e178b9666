"""The key that encrypts a snapshot. It comes from the passphrase, and does not give that or the state away."""

import hashlib
from dataclasses import dataclass, field

from kdeploy.state import codec

FAMILY = b"kdeploy-encrypted-snapshot "
FORMAT = 2


@dataclass(frozen=True)
class SnapshotKey:
    salt: bytes
    password: str = field(repr=False)
    """For rclone's `crypt`."""

    @classmethod
    def derive(cls, passphrase: str, salt: bytes) -> "SnapshotKey":
        return cls(salt, codec.derived_keys(passphrase, salt)[1].hex().upper())

    @property
    def header(self) -> bytes:
        """An encrypted snapshot's first line. Its last word tells a wrong passphrase from a damaged file."""
        check = hashlib.sha256(self.password.encode()).hexdigest()[:16]
        return FAMILY + f"{FORMAT} {self.salt.hex()} {check}\n".encode()


def for_hosts(state_file: bytes, passphrase: str | None) -> str:
    """Return what a host keeps beside its copy of the state to encrypt its uploads: the header, and the password.

    It shares the salt of that copy. So it follows a new passphrase, and the key on a lost disk opens nothing that
    is uploaded after the next change. Without a passphrase it is empty.
    """
    if not (passphrase and (salt := codec.salt_of(state_file))):
        return ""
    key = SnapshotKey.derive(passphrase, salt)
    return f"{key.header.decode()}{key.password}\n"
