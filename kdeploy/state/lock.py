"""The local lock, and the description of a lock's holder that the hosts keep too."""

import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from kdeploy.state.model import Record, Writer
from kdeploy.state.store import writer
from kdeploy.support.atomic import write_private
from kdeploy.support.errors import RefusedError

WAIT_OR_UNLOCK = (
    "Wait for that run to finish, or pass --lock-timeout SECONDS to wait for the lock. If that run has "
    "died, run `kdeploy state unlock`."
)


class Holder(Record):
    run: str
    writer: Writer
    pid: int
    system: str
    """Equal for two processes only if they see the same files."""
    lock_path: str

    def __str__(self) -> str:
        return f"{self.writer}, process {self.pid}"

    def has_outlived(self, other: "Holder") -> bool:
        """Whether `other` ran on this machine and no longer holds its local lock."""
        if other.system != self.system:
            return False
        if other.lock_path == self.lock_path or not Path(other.lock_path).parent.exists():
            return True
        try:
            with FileLock(other.lock_path, timeout=0):
                return True
        except OSError:  # held, or not ours to open
            return False


def locked(holder: object, node: str | None = None) -> RefusedError:
    return RefusedError(f"the cluster is locked by {holder}", code="locked", node=node, remedy=WAIT_OR_UNLOCK)


@contextmanager
def local_lock(state_path: Path, command: str, timeout: float) -> Iterator[Holder]:
    """Hold the lock beside the state file. The operating system releases it however its holder ends."""
    path = state_path.absolute().with_name(f"{state_path.name}.lock")
    note = path.with_suffix(".holder")
    lock = FileLock(path)
    try:
        lock.acquire(timeout)
    except Timeout:
        raise locked(_read_note(note)) from None
    try:
        holder = Holder(
            run=secrets.token_hex(8),
            writer=writer(command),
            pid=os.getpid(),
            system=_system(),
            lock_path=str(path),
        )
        write_private(note, holder.model_dump_json().encode())
        yield holder
    finally:
        note.unlink(missing_ok=True)
        lock.release()


def _read_note(note: Path) -> Holder | str:
    try:
        return Holder.model_validate_json(note.read_bytes())
    except (OSError, ValueError):
        return "another kdeploy process in this folder"


def _system() -> str:
    parts = [socket.gethostname()]
    with suppress(OSError):
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
        parts.append(str(Path("/proc/self/ns/mnt").readlink()))
    return " ".join(parts)
