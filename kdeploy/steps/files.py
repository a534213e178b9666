"""Shell text that writes files on a host."""

import posixpath
import re
from collections.abc import Collection, Sequence
from shlex import quote

from kdeploy.desired import layout
from kdeploy.desired.model import ROOT, File

_UNUSUAL = re.compile(rb"[^ -&(-~]")
_USUAL_UMASK = "umask 022"


def write_script(files: Sequence[File]) -> str:
    """Each file appears whole or not at all. printf is a shell built-in, so no key shows in a process list."""
    lines = [f"[ -d {layout.CONFIG_DIR} ] || mkdir -p -m 755 {layout.CONFIG_DIR}"]
    for directory, owner in {posixpath.dirname(file.path): file.owner for file in files}.items():
        lines += _directory_lines(directory, owner)
    staged = {file: quote(f"{file.path}.new") for file in files}
    for file, path in staged.items():
        lines.append(f"umask {0o777 & ~file.mode:03o}; printf %b '{escaped(file.content.encode())}' >{path}")
        if file.owner != ROOT:
            lines.append(f"chown {file.owner} {path}")
    lines += [_USUAL_UMASK, f"sync {' '.join(staged.values())}"] if files else []
    lines += [f"mv -fT {path} {quote(file.path)}" for file, path in staged.items()]
    return "\n".join(lines) + "\n"


def _directory_lines(directory: str, owner: str) -> list[str]:
    """The shell's own tests spare most of the programs, whose start costs more than their work."""
    path = quote(directory)
    if not directory.startswith(f"{layout.CONFIG_DIR}/"):
        return [f"[ -d {path} ] || mkdir -p {path}"]
    unless_roots = f"[ -O {path} -a -G {path} ] || " if owner == ROOT else ""
    return [f"[ -d {path} ] || (umask 077; mkdir -p {path})", f"{unless_roots}chown {owner} {path}"]


def escaped(content: bytes) -> str:
    """One line of plain characters, which the shell's own `printf %b` turns back without starting a program."""
    text = content.replace(b"\\", b"\\\\").replace(b"\n", b"\\n")
    return _UNUSUAL.sub(lambda found: b"\\0%03o" % found[0][0], text).decode()


def replace_script(name: str, files: Sequence[File], intact: Collection[str] = ()) -> str:
    """Writes a component's files and deletes its others. The directory stays: a container may have it mounted."""
    kept = " ".join(f"! -path {quote(_literal(file.path))}" for file in files)
    written = write_script([file for file in files if file.path not in intact])
    return f"{written}find {quote(layout.directory(name))} -type f {kept} -delete\n"


def _literal(path: str) -> str:
    return "".join(f"\\{character}" if character in "*?[]\\" else character for character in path)
