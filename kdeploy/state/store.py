"""The local state file and its previous generations."""

import getpass
import os
import secrets
import socket
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from kdeploy.state import codec
from kdeploy.state.model import Header, State, Writer
from kdeploy.support.atomic import write_private
from kdeploy.support.errors import InputError, KdeployError

KEPT_GENERATIONS = 20
KEPT_REVISIONS = 64
SECRETS_SUFFIX = ".secrets"
_NAME_FORMAT = "%Y%m%dT%H%M%S.%fZ.kdstate"


def writer(command: str) -> Writer:
    """Say who runs this command, where and when."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = "unknown"
    return Writer(
        user=user, machine=socket.gethostname(), command=command, time=f"{_now():%Y-%m-%dT%H:%M:%SZ}"
    )


def passphrase_from_environment() -> str | None:
    if passphrase := os.environ.get("KDEPLOY_STATE_PASSPHRASE"):
        return passphrase
    if not (name := os.environ.get("KDEPLOY_STATE_PASSPHRASE_FILE")):
        return None
    return read_passphrase(name, "KDEPLOY_STATE_PASSPHRASE_FILE")


def read_passphrase(name: str | Path, named_by: str) -> str:
    """Read a passphrase from a file. `named_by` is the flag or variable that errors name."""
    remedy = f"Set {named_by} to the path of a UTF-8 file that contains the passphrase."
    try:
        passphrase = Path(name).expanduser().read_text(encoding="utf-8-sig").rstrip("\r\n")
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read the passphrase file {name}", remedy=remedy) from error
    if not passphrase:
        raise InputError(f"the passphrase file {name} is empty", remedy=remedy)
    return passphrase


class Store:
    def __init__(self, path: Path, passphrase: str | None) -> None:
        self.path = path
        self.history = path.with_name(f"{path.name}.history")
        self.passphrase = passphrase
        self.header: Header | None = None
        self.state: State | None = None
        self.content = b""
        self._on_disk: bytes | None = None

    def load(self) -> None:
        """Read the state file. `state` stays None where there is no file."""
        self._on_disk = self._read()
        if self._on_disk is not None:
            self.use(self._on_disk, str(self.path))

    def use(self, content: bytes, source: str) -> None:
        """Take another copy of the state, in memory only."""
        self.header, self.state = codec.decode(content, source, self.passphrase)
        self.content = content

    @property
    def awaits_encryption(self) -> bool:
        return bool(self.passphrase and self.content) and not codec.is_encrypted(self.content, str(self.path))

    def save(self, state: State, command: str) -> None:
        """Write `state` as the next generation."""
        previous = self.header
        header = Header(
            format=codec.FORMAT,
            cluster_id=state.cluster_id,
            generation=previous.generation + 1 if previous else 1,
            revisions=(secrets.token_hex(4), *(previous.revisions if previous else ()))[:KEPT_REVISIONS],
            writer=writer(command),
        )
        content = codec.encode(header, state, self.passphrase)
        self.replace(content)
        self.header, self.state, self.content = header, state, content

    def replace(self, content: bytes) -> None:
        """Write the state file, unless something else has changed it. The former one goes into the history."""
        if self._read() not in (self._on_disk, None):
            raise KdeployError(
                f"something else has changed {self.path} since this run read it, so kdeploy did not overwrite it",
                code="state_stale",
                remedy="Run the command again.",
            )
        self._keep_current()
        write_private(self.path, content)
        self._on_disk = content

    def reseal_history(self, former: str | None) -> list[Path]:
        """Encrypt the history folder with the present passphrase, or with none. Return the files that neither opens."""
        unopened = []
        for path in self._files_with_secrets():
            content = path.read_bytes()
            if (plain := codec.without_passphrase(content, (former, self.passphrase))) is None:
                unopened.append(path)
            else:
                write_private(
                    path, codec.with_passphrase(plain, self.passphrase) if self.passphrase else plain
                )
        return unopened

    def retire(self) -> None:
        """Move the file into the history: its keys still open the cluster's snapshots."""
        self._keep_current(prefix="removed-")
        self.path.unlink(missing_ok=True)

    def _files_with_secrets(self) -> list[Path]:
        return sorted((*self.history.glob("*.kdstate"), *self.history.glob(f"*{SECRETS_SUFFIX}")))

    def _read(self) -> bytes | None:
        try:
            return self.path.read_bytes()
        except FileNotFoundError:
            return None

    def _keep_current(self, prefix: str = "") -> None:
        """Copy the state file into the history folder, and delete the oldest copies there."""
        if not self.path.exists():
            return
        self.history.mkdir(mode=0o700, exist_ok=True)
        content = self.path.read_bytes()
        write_private(self.history / f"{prefix}{self._next_time():{_NAME_FORMAT}}", content)
        for old in sorted(self.history.glob("2*.kdstate"))[:-KEPT_GENERATIONS]:
            old.unlink()
        if self.passphrase:
            self._encrypt_history(self.passphrase)

    def _next_time(self) -> datetime:
        """Return the time that names a new copy. It is after every other's, whatever the clock has done since."""
        times = [_now()]
        for path in self.history.glob("2*.kdstate"):
            with suppress(ValueError):
                times.append(
                    datetime.strptime(path.name, _NAME_FORMAT).replace(tzinfo=UTC) + timedelta(microseconds=1)
                )
        return max(times)

    def _encrypt_history(self, passphrase: str) -> None:
        """Encrypt the history folder. A passphrase protects nothing while the same keys lie there in plain text."""
        for path in self._files_with_secrets():
            content = path.read_bytes()
            if (encrypted := codec.with_passphrase(content, passphrase)) != content:
                write_private(path, encrypted)


def _now() -> datetime:
    return datetime.now(UTC)
