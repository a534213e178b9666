"""Writes files where the user asks for them, without replacing a file that kdeploy did not make."""

import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from kdeploy.support.atomic import open_private
from kdeploy.support.errors import InputError


@dataclass(frozen=True)
class OutputKind:
    """A kind of file that a command writes, and how to recognise an earlier one."""

    description: str
    """For messages, such as "a saved plan"."""
    recognises: Callable[[Path], bool] | None = None
    """Whether an existing file is of this kind, and so may be replaced. Without it, the file has to be new."""
    remedy: str = "Choose another file name, or move the existing file away."

    def check(self, path: Path) -> None:
        """Raise InputError unless such a file may be written at `path`. Call it before any slow work, too."""
        require_place(path)
        if path.exists() and not self.may_replace(path):
            problem = f"exists, and is not {self.description}" if self.recognises else "exists"
            raise InputError(f"{path} {problem}", code="exists", remedy=self.remedy)

    def may_replace(self, path: Path) -> bool:
        """Whether the file at `path` is of this kind, or is empty, as `mktemp` leaves one."""
        if not (self.recognises and path.is_file()):
            return False
        return not path.stat().st_size or self.recognises(path)

    @contextmanager
    def open(self, path: Path) -> Iterator[BinaryIO]:
        """Yield a file that only its owner can read, and move it to `path` if the block succeeds."""
        self.check(path)
        with open_private(path) as file:
            yield file
            self.check(path)  # another program may have made the file meanwhile

    def write(self, path: Path, content: bytes) -> None:
        """Write a file that only its owner can read, atomically."""
        with self.open(path) as file:
            file.write(content)


def require_place(path: Path) -> None:
    """Raise InputError unless `path` names a file in a folder that exists."""
    require_file_name(path)
    if not (folder := path.resolve().parent).is_dir():
        raise InputError(
            f"there is no directory {folder}", remedy="Create the directory, or choose another path."
        )


def require_file_name(path: Path) -> None:
    """Raise InputError for `-`, by which users mean standard output, and for a folder, a device or a pipe."""
    if path == Path("-"):
        raise InputError(
            "this command cannot write its file to standard output", remedy="Give a file name instead of `-`."
        )
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file", remedy="Give the path of a regular file.")


def tar_starts_with(path: Path, *names: str) -> bool:
    """Whether a file is a tar archive, plain or compressed, whose first members have these names."""
    try:
        with tarfile.open(path) as archive:
            return tuple(member.name for member in islice(archive, len(names))) == names
    except (tarfile.TarError, EOFError, zlib.error):
        return False
