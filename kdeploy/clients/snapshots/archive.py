"""Reads and verifies a snapshot file: kdeploy's, plain or encrypted, RKE's zip, or a bare etcd snapshot."""

import errno
import gzip
import hashlib
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from pydantic import BaseModel, ValidationError

from kdeploy.clients.snapshots import sealing
from kdeploy.desired.setups.snapshots import FORMAT
from kdeploy.state.snapshot_key import FAMILY
from kdeploy.support.errors import RefusedError

MANIFEST, STATE, DATABASE = "manifest.json", "cluster.kdstate", "etcd.db"
CHUNK = 1 << 20
_DIGEST_BYTES = 32
# bbolt's mark, after the first page's header.
_BOLT_MAGIC, _BOLT_OFFSET = bytes.fromhex("edda0ced"), 16
# zipfile raises RuntimeError for a feature that it lacks, which a changed byte can ask for.
_MALFORMED = (EOFError, RuntimeError, ValidationError, tarfile.TarError, zipfile.BadZipFile, zlib.error)

Sink = Callable[[bytes], object]


class _Versioned(BaseModel):
    format: int


class Manifest(_Versioned):
    """A snapshot's manifest.json. Later releases may add keys without raising the format."""

    created: str
    kubernetes: str
    state_sha256: str
    etcd_sha256: str
    """Of the database, without the copy of this sum that etcd appends to it."""


@dataclass(frozen=True)
class Contents:
    """What a file holds beside the database."""

    manifest: Manifest | None = None
    state: bytes | None = field(default=None, repr=False)
    rke_state: bytes | None = field(default=None, repr=False)


def read(
    path: Path, label: str, passphrase: str | None, scratch: Path, sink: Sink = lambda _: None
) -> Contents:
    """Verify every byte of a snapshot file, and return what it holds beside the database.

    The database is passed to `sink` piece by piece. `label` names the file in errors, and `scratch` is a
    directory for the decrypted copy.
    """
    with path.open("rb") as file:
        try:
            return _read_any(file, label, passphrase, scratch, sink)
        except _MALFORMED as error:
            raise _damaged_error(label, "it is truncated or was altered") from error
        except OSError as error:
            # A damaged zip can make the reader seek to before its start. A full disk is another matter.
            if error.errno not in (None, errno.EINVAL):
                raise
            raise _damaged_error(label, "it is truncated or was altered") from error
        except ValueError as error:
            raise _damaged_error(label, str(error)) from error


def _read_any(file: IO[bytes], label: str, passphrase: str | None, scratch: Path, sink: Sink) -> Contents:
    """Tell the format from the file's first bytes, and read it."""
    start = file.read(64)
    file.seek(0)
    if start.startswith(FAMILY):
        with tempfile.TemporaryFile(dir=scratch) as plain:
            plain.writelines(sealing.unseal(file, passphrase, label))
            plain.seek(0)
            return _read_tar(plain, label, sink)
    if start.startswith(b"\x1f\x8b"):
        return _read_tar(file, label, sink)
    if start.startswith(b"PK"):
        return _read_zip(file, sink)
    if start[_BOLT_OFFSET:].startswith(_BOLT_MAGIC):
        _read_database(file, sink)
        return Contents()
    raise ValueError("it is not a snapshot" if start else "it is empty")


def _read_tar(file: IO[bytes], label: str, sink: Sink) -> Contents:
    """Read kdeploy's own format, and check its parts against its manifest."""
    manifest, state, digest = None, None, None
    with gzip.GzipFile(fileobj=file, mode="rb") as plain, tarfile.open(fileobj=plain, mode="r:") as members:
        for member in members:
            if not member.isfile() or not (content := members.extractfile(member)):
                continue
            name = member.name.removeprefix("./")
            if name == MANIFEST:
                text = content.read()
                if _Versioned.model_validate_json(text).format > FORMAT:
                    raise sealing.too_new(label)
                manifest = Manifest.model_validate_json(text)
            elif name == STATE:
                state = content.read()
            elif name == DATABASE and not digest:
                digest = _read_database(content, sink)
        # gzip compares its checksum only at the very end.
        while plain.read(CHUNK):
            pass
    if not (manifest and state and digest):
        raise ValueError(f"it lacks {MANIFEST}, {STATE} or {DATABASE}")
    if (hashlib.sha256(state).hexdigest(), digest) != (manifest.state_sha256, manifest.etcd_sha256):
        raise ValueError("its parts do not match its manifest")
    return Contents(manifest, state)


def _read_zip(file: IO[bytes], sink: Sink) -> Contents:
    """Read one of RKE's snapshots."""
    with zipfile.ZipFile(file) as members:
        # RKE starts each name with a slash; a file that was zipped again has none.
        entries = [entry for entry in members.infolist() if not entry.is_dir()]
        databases = [entry for entry in entries if entry.filename.lstrip("/").startswith("backup/")]
        states = [entry for entry in entries if entry.filename.endswith(".rkestate")]
        if len(databases) != 1:
            raise ValueError("it is a zip file, but does not hold one etcd snapshot under backup/")
        with members.open(databases[0]) as database:
            _read_database(database, sink)
        if not states:
            return Contents()
        with members.open(states[0]) as state:
            return Contents(rke_state=state.read())


def _read_database(source: IO[bytes], sink: Sink) -> str:
    """Pass an etcd snapshot to `sink`, verify it and return its SHA-256.

    etcd ends a snapshot with the SHA-256 of all that precedes it.
    """
    digest, tail = hashlib.sha256(), b""
    while chunk := source.read(CHUNK):
        sink(chunk)
        joined = tail + chunk
        digest.update(joined[:-_DIGEST_BYTES])
        tail = joined[-_DIGEST_BYTES:]
    if tail != digest.digest():
        raise ValueError("the database does not match its checksum")
    return digest.hexdigest()


def _damaged_error(label: str, reason: str) -> RefusedError:
    return RefusedError(
        f"{label} cannot be used: {reason}",
        code="snapshot_damaged",
        remedy="Use another copy or another snapshot; `kdeploy etcd snapshot-list` shows them.",
    )
