"""Writes a private file so that a crash leaves either the old or the new content."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def write_private(path: Path, content: bytes) -> None:
    """Replace a file atomically with one that only its owner can read."""
    with open_private(path) as file:
        file.write(content)


def rewrite(path: Path, content: bytes) -> None:
    """Replace the content of an existing file atomically, keeping its mode and, if allowed, its owner."""
    before = path.stat()
    with open_private(path) as file:
        file.write(content)
        if os.name == "posix":
            with suppress(PermissionError):
                os.fchown(file.fileno(), before.st_uid, before.st_gid)
            os.fchmod(file.fileno(), stat.S_IMODE(before.st_mode))


@contextmanager
def open_private(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that only its owner can read, and move it to `path` if the block succeeds.

    If `path` is a symlink, its target is replaced.
    """
    target = path.resolve()
    descriptor, temporary = tempfile.mkstemp(dir=target.parent, prefix=f"{target.name}.", suffix=".tmp")
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        Path(temporary).replace(target)
    finally:
        Path(temporary).unlink(missing_ok=True)
    if os.name == "posix":
        directory = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)
