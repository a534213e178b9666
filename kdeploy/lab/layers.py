"""Packs programs, and the libraries that they load, into image layers."""

import gzip
import hashlib
import io
import re
import struct
import tarfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from kdeploy.lab.machine import run

# A version 2 file capability: cap_net_bind_service, permitted and effective.
_BIND_LOW_PORTS = struct.pack("<5I", 0x02000001, 1 << 10, 0, 0, 0)


@dataclass(frozen=True)
class Layer:
    """The content of one image layer. Each key is a path in the image."""

    files: Mapping[str, Path | str] = field(default_factory=dict)
    """A program to copy, or a file's text. Text that starts with `#!` is executable too."""
    links: Mapping[str, str] = field(default_factory=dict)
    directories: Mapping[str, int] = field(default_factory=dict)
    """Only those that are empty or have a mode of their own."""
    may_bind_low_ports: bool = False

    def pack(self) -> tuple[bytes, str]:
        """Return the compressed archive, which is the same on every run, and the digest of the uncompressed
        one.
        """
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w", format=tarfile.PAX_FORMAT) as archive:
            paths = [*self.files, *self.links, *self.directories]
            parents = {str(parent) for path in paths for parent in PurePosixPath(path).parents} - {"/"}
            for path in sorted(parents | set(self.directories)):
                archive.addfile(_member(path, tarfile.DIRTYPE, self.directories.get(path, 0o755)))
            for path, source in sorted(self.files.items()):
                content = source.read_bytes() if isinstance(source, Path) else source.encode()
                is_program = isinstance(source, Path) or source.startswith("#!")
                member = _member(path, tarfile.REGTYPE, 0o755 if is_program else 0o644)
                member.size = len(content)
                if self.may_bind_low_ports:
                    member.pax_headers = {"SCHILY.xattr.security.capability": _BIND_LOW_PORTS.decode()}
                archive.addfile(member, io.BytesIO(content))
            for path, target in sorted(self.links.items()):
                member = _member(path, tarfile.SYMTYPE, 0o777)
                member.linkname = target
                archive.addfile(member)
        plain = buffer.getvalue()
        return gzip.compress(plain, compresslevel=1, mtime=0), digest(plain)


def digest(content: bytes) -> str:
    """Return a blob's digest, as `sha256:HEX`."""
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def library_directory(tree: Path) -> Path:
    """Return the directory of a Debian tree's shared libraries."""
    return next(tree.glob("usr/lib/*-linux-gnu"))


def with_loader(tree: Path, *arguments: str | Path) -> list[str | Path]:
    """Return a command that runs a program with a Debian tree's libraries, not this machine's."""
    return [_loader(tree), "--library-path", library_directory(tree), *arguments]


def libraries(tree: Path, programs: Iterable[Path]) -> Layer:
    """Return a layer with the loader, libc, and every other library of the tree that the programs need."""
    directory = library_directory(tree)
    loader = _loader(tree)
    names = {loader.name, "libc.so.6"}
    for program in programs:
        # A static program makes the loader fail, and needs nothing.
        names.update(re.findall(r"(\S+) => /", run(*with_loader(tree, "--list", program), check=False)))
    inside = f"/{directory.relative_to(tree)}"
    return Layer(
        files={f"{inside}/{name}": directory / name for name in names if "/" not in name},
        links={f"/{parent}/{loader.name}": f"{inside}/{loader.name}" for parent in ("lib", "lib64")},
    )


def _loader(tree: Path) -> Path:
    return next(library_directory(tree).glob("ld-linux-*"))


def _member(path: str, kind: bytes, mode: int) -> tarfile.TarInfo:
    member = tarfile.TarInfo(path.lstrip("/"))
    member.type = kind
    member.mode = mode
    return member
