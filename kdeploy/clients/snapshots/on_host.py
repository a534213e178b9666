"""The snapshots on one host: taking, listing and copying them. Files are streamed, never held in memory."""

import hashlib
import posixpath
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from shlex import quote
from typing import NamedTuple

from kdeploy.clients.host import Host
from kdeploy.clients.scripts import ask_as_root
from kdeploy.clients.snapshots.archive import CHUNK
from kdeploy.clients.snapshots.names import Copy
from kdeploy.clients.ssh import Stream
from kdeploy.desired.layout import DataPaths
from kdeploy.desired.setups import snapshots
from kdeploy.support.errors import KdeployError, TransientError
from kdeploy.support.script_output import ScriptOutput
from kdeploy.support.templating import render

RKE_DIRECTORY = "/opt/rke/etcd-snapshots"


class SnapshotFile(NamedTuple):
    """One snapshot file, as the listing script prints it."""

    size: int
    modified: float
    path: str


@dataclass(frozen=True)
class SnapshotListOutput(ScriptOutput):
    """A host's snapshot files, and the error of its last recurring snapshot."""

    TEMPLATE = "host/snapshot-list.sh.j2"

    files: tuple[SnapshotFile, ...]
    failure: str


def path_of(paths: DataPaths, name: str) -> str:
    """Return where a host keeps the snapshot of this name."""
    return f"{paths.snapshots}/{name}{snapshots.SUFFIX}"


def take(
    host: Host,
    paths: DataPaths,
    name: str,
    state: bytes,
    timeout: float,
    kept: int = 0,
    tools: str | None = None,
) -> None:
    """Take a snapshot of etcd on a host, and store `state` in it.

    With `kept`, only that many of the automatic snapshots from before changes remain.
    """
    script = snapshots.once(paths, name, state, timeout, kept, tools)
    remedy = (
        f"Check etcd's health and the free space in {paths.snapshots}, or raise `{snapshots.TIMEOUT_KEY}`."
    )
    host.root.run(script, timeout=2 * timeout + host.timeout, remedy=remedy)


def listing(host: Host, paths: DataPaths) -> tuple[list[Copy], str]:
    """Return a host's snapshot files, and why its last recurring snapshot failed, if it did."""
    output = ask_as_root(
        host,
        SnapshotListOutput,
        paths=paths,
        rke_directories=dict.fromkeys((RKE_DIRECTORY, paths.under(RKE_DIRECTORY))),
        suffix=snapshots.SUFFIX,
        failure=snapshots.FAILURE,
    )
    copies = [
        Copy(host.name, path, size, datetime.fromtimestamp(modified, UTC))
        for size, modified, path in output.files
    ]
    return copies, output.failure


def download(host: Host, path: str, target: Path) -> None:
    """Copy a file from the host to `target` on this machine."""
    with host.root.start(f"exec cat {quote(path)}") as stream, target.open("wb") as file:
        stream.settimeout(host.timeout)
        while chunk := stream.recv(CHUNK):
            file.write(chunk)
        _require_success(host, stream, f"cannot read {path}")


def upload(host: Host, source: Path, path: str, expected: str | None = None) -> None:
    """Copy a file to the host, where it appears whole or not at all.

    `expected` is its SHA-256, if that is known from elsewhere.
    """
    with source.open("rb") as file:
        digest = expected or hashlib.file_digest(file, "sha256").hexdigest()
        file.seek(0)
        script = render("host/receive.sh.j2", directory=posixpath.dirname(path), path=path, digest=digest)
        with host.root.start(script) as stream:
            stream.feed(iter(lambda: file.read(CHUNK), b""), host.timeout)
            _require_success(host, stream, f"cannot write {path}")


def _require_success(host: Host, stream: Stream, failure: str) -> None:
    """Wait for the copying command to end, and raise if it failed."""
    if status := stream.exit_status(host.timeout):
        stderr_lines = stream.stderr_text().strip().splitlines()
        error_class = KdeployError if stderr_lines else TransientError
        raise error_class(
            f"{failure}: {stderr_lines[-1] if stderr_lines else f'the copy ended with status {status}'}",
            code="snapshot_copy",
            node=host.name,
            remedy="Check the host's disk and its free space, then run the command again.",
        )
