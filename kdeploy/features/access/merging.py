"""Merges one cluster's entries into the kubeconfigs that kubectl reads."""

import errno
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import SoftFileLock, Timeout

from kdeploy.features.access.editing import with_entries
from kdeploy.model.reports import MergedKubeconfig
from kdeploy.support import kubeconfig_file
from kdeploy.support.atomic import rewrite, write_private
from kdeploy.support.errors import InputError, RefusedError
from kdeploy.support.kubeconfig_file import SECTIONS, Kubeconfig
from kdeploy.support.output_files import require_file_name
from kdeploy.support.text_files import UnreadableError, decode, encode_like, read_bytes

LOCK_SECONDS = 10


def kubectl_files() -> list[Path]:
    """Return the files that kubectl reads: those that $KUBECONFIG lists, or else ~/.kube/config."""
    listed = [Path(name) for name in os.environ.get("KUBECONFIG", "").split(os.pathsep) if name]
    if unexpanded := [path for path in listed if path.parts[:1] == ("~",)]:
        raise InputError(
            f"KUBECONFIG lists {unexpanded[0]}, and kubectl does not expand `~`",
            remedy="Write $HOME in place of `~`.",
        )
    return list(dict.fromkeys(listed)) or [Path.home() / ".kube" / "config"]


def merge(own: Kubeconfig, files: Sequence[Path], warn: Callable[[str], None]) -> MergedKubeconfig:
    """Put the one cluster, user and context of `own` into `files`. The context becomes current if none is.

    As with kubectl, an entry goes to the first file that has its name. A new one goes to the first file
    that exists, or else to the last.
    """
    found = {path: _read(path)[1] for path in files}
    default = next((path for path in files if path.exists()), files[-1])

    def file_for(section: str) -> Path:
        name = own[section][0]["name"]
        return next((p for p in files if name in kubeconfig_file.entries(found[p], section)), default)

    additions: dict[Path, Kubeconfig] = {}
    for section in SECTIONS:
        additions.setdefault(file_for(section), {})[section] = own[section]
    context = own["contexts"][0]["name"]
    current = next(filter(None, (config.get("current-context") for config in found.values())), None)
    if not current:
        additions[file_for("contexts")]["current-context"] = current = context
    for path in additions:
        _require_writable(path)
    changed = [_add(path, entries) for path, entries in additions.items()]
    with_key = file_for("users")
    if os.name == "posix" and with_key.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH):
        warn(
            f"other users may read {with_key}, which contains a private key for this cluster; protect "
            "it with `chmod 600`"
        )
    return MergedKubeconfig(file_for("contexts").absolute(), context, current == context, any(changed))


def _read(path: Path) -> tuple[bytes, Kubeconfig]:
    """Return a kubeconfig's bytes and its settings. A missing file is an empty one."""
    try:
        content = read_bytes(path) if path.is_file() else b""
        return content, kubeconfig_file.parse(decode(content))
    except UnreadableError as failure:
        raise InputError(
            f"{path}{f', line {failure.line}:' if failure.line else ''} {failure}",
            code="bad_kubeconfig",
            remedy="Correct that file, or name another with --file. It was not changed.",
        ) from None


def _require_writable(path: Path) -> None:
    require_file_name(path)
    # Replacing a file needs only its folder's permission, and so would defeat `chmod -w`.
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))


def _add(path: Path, entries: Kubeconfig) -> bool:
    """Add entries to one file, and return whether that changed it."""
    path.resolve().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _locked(path):
        before, _ = _read(path)
        text = with_entries(decode(before), entries)
        if text == decode(before):
            return False
        (rewrite if path.exists() else write_private)(path, encode_like(before, text))
        return True


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Hold the lock file that kubectl holds while it edits a kubeconfig."""
    lock = SoftFileLock(f"{path}.lock")
    try:
        lock.acquire(LOCK_SECONDS)
    except Timeout:
        raise RefusedError(
            f"another program is editing {path}",
            code="kubeconfig_locked",
            remedy=f"Run the command again. If no other program is editing the file, delete {lock.lock_file}.",
        ) from None
    try:
        yield
    finally:
        lock.release()
