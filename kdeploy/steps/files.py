"""Shell text that writes files on a host."""

import posixpath
import re
from collections.abc import Collection, Sequence
from shlex import quote

from kdeploy.desired import layout
from kdeploy.desired.model import ROOT, File

_NEEDS_ESCAPE = re.compile(rb"[^ -&(-~]")
_USUAL_UMASK = "umask 022"


def write_script(files: Sequence[File]) -> str:
    """Return the shell script that writes files.

    Each file appears whole or not at all. printf is a shell built-in, so no key shows in a process list.
    """
    lines = [f"[ -d {layout.CONFIG_DIR} ] || mkdir -p -m 755 {layout.CONFIG_DIR}"]
    for directory, owner in {posixpath.dirname(file.path): file.owner for file in files}.items():
        lines += _directory_lines(directory, owner)
    staged = {file: quote(f"{file.path}.new") for file in files}
    for file, path in staged.items():
        lines.append(f"umask {0o777 & ~file.mode:03o}; printf %b '{escaped(file.data)}' >{path}")
        if file.owner != ROOT:
            lines.append(f"chown {file.owner} {path}")
    lines += [_USUAL_UMASK, f"sync {' '.join(staged.values())}"] if files else []
    lines += [f"mv -fT {path} {quote(file.path)}" for file, path in staged.items()]
    return "\n".join(lines) + "\n"


def _directory_lines(directory: str, owner: str) -> list[str]:
    """Return the shell lines that create a directory and set its owner.

    The shell's own tests avoid most of the programs, whose start costs more than their work.
    """
    path = quote(directory)
    if not directory.startswith(f"{layout.CONFIG_DIR}/"):
        return [f"[ -d {path} ] || mkdir -p {path}"]
    unless_owned_by_root = f"[ -O {path} -a -G {path} ] || " if owner == ROOT else ""
    return [f"[ -d {path} ] || (umask 077; mkdir -p {path})", f"{unless_owned_by_root}chown {owner} {path}"]


def escaped(content: bytes) -> str:
    """Encode bytes as one line of plain characters.

    The shell's own `printf %b` decodes that without starting a program.
    """
    text = content.replace(b"\\", b"\\\\").replace(b"\n", b"\\n")
    return _NEEDS_ESCAPE.sub(lambda found: b"\\0%03o" % found[0][0], text).decode()


def replace_script(name: str, files: Sequence[File], intact: Collection[str] = ()) -> str:
    """Return the script that writes a component's files, but the `intact` ones, and deletes its others.

    The directory stays, as a container may have it mounted.
    """
    kept = " ".join(f"! -path {quote(_escape_glob(file.path))}" for file in files)
    written = write_script([file for file in files if file.path not in intact])
    return f"{written}find {quote(layout.directory(name))} -type f {kept} -delete\n"


def _escape_glob(path: str) -> str:
    """Escape the characters that `find -path` would take as a pattern."""
    return "".join(f"\\{character}" if character in "*?[]\\" else character for character in path)
