"""Recognises a snapshot that kdeploy has downloaded, so that a download replaces no other file."""

from pathlib import Path

from kdeploy.clients.snapshots import archive
from kdeploy.state.snapshot_key import FAMILY
from kdeploy.support.output_files import OutputKind, tar_starts_with


def _is_snapshot(path: Path) -> bool:
    """Whether a file starts as kdeploy's snapshots do. It may be damaged, or have another passphrase."""
    with path.open("rb") as file:
        if file.read(len(FAMILY)) == FAMILY:
            return True
    return tar_starts_with(path, archive.MANIFEST, archive.STATE)


SNAPSHOT_FILE = OutputKind("a kdeploy snapshot", _is_snapshot)
