"""Shell text that writes files on a host."""

import posixpath
import re
from collections.abc import Sequence
from shlex import quote

from kdeploy.desired import layout
from kdeploy.desired.model import ROOT, File

_UNUSUAL = re.compile(rb"[^ -&(-~]")


def write_script(files: Sequence[File]) -> str:
    """Each file appears whole or not at all. printf is a shell built-in, so no key shows in a process list."""
    lines = [f"mkdir -p -m 755 {layout.CONFIG_DIR}"]
    for directory, owner in {posixpath.dirname(file.path): file.owner for file in files}.items():
        if directory.startswith(f"{layout.CONFIG_DIR}/"):
            lines.append(f"(umask 077; mkdir -p {quote(directory)}); chown {owner} {quote(directory)}")
        else:
            lines.append(f"mkdir -p {quote(directory)}")
    staged = {file: quote(f"{file.path}.new") for file in files}
    for file, path in staged.items():
        lines.append(
            f"(umask {0o777 & ~file.mode:03o}; printf %b '{escaped(file.content.encode())}' >{path})"
        )
        if file.owner != ROOT:
            lines.append(f"chown {file.owner} {path}")
    lines.append(f"sync {' '.join(staged.values())}")
    lines += [f"mv -fT {path} {quote(file.path)}" for file, path in staged.items()]
    return "\n".join(lines) + "\n"


def escaped(content: bytes) -> str:
    """One line of plain characters, which the shell's own `printf %b` turns back without starting a program."""
    text = content.replace(b"\\", b"\\\\").replace(b"\n", b"\\n")
    return _UNUSUAL.sub(lambda found: b"\\0%03o" % found[0][0], text).decode()


def replace_script(name: str, files: Sequence[File]) -> str:
    """Writes a component's files and deletes its others. The directory stays: a container may have it mounted."""
    kept = " ".join(f"! -path {quote(_literal(file.path))}" for file in files)
    return f"{write_script(files)}find {quote(layout.directory(name))} -type f {kept} -delete\n"


def _literal(path: str) -> str:
    return "".join(f"\\{character}" if character in "*?[]\\" else character for character in path)
