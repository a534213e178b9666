"""Asks one host again and again, until it has finished starting or the time is up."""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace

from kdeploy.clients.ssh import SshConnection
from kdeploy.config import Node
from kdeploy.engine.session import Session
from kdeploy.observe.preflight.startup import Obstacle, StartupOutput, read_startup
from kdeploy.support.errors import KdeployError, TransientError

# cloud-init may have yet to make the user, install its key or give it a shell.
_LOGIN_CODES = ("ssh_auth", "ssh_bastion_auth", "ssh_shell")
# A script that a shutdown cuts short prints too little.
_CUT_SHORT_CODES = ("host_unfit", "ssh_hangs")
_LONGEST_PAUSE = 3.0
# sshd adds 5 s of penalty for each refused login, and shuts a client out whose penalties pile up.
_PAUSE_AFTER_REFUSAL = 6.0


@dataclass(frozen=True)
class Delay:
    """Why a host is not there yet."""

    condition: str
    """It completes "waiting for"."""
    cause: KdeployError

    def as_error(self, lead: str) -> KdeployError:
        """Return the cause with its code, and a message such as "LEAD for sshd: CAUSE"."""
        cause = self.cause
        remedy = f"{cause.remedy or ''} If the host only needs more time, raise --wait-for-hosts.".lstrip()
        message = f"{lead} for {self.condition}: {cause.message}"
        return KdeployError(message, code=cause.code, node=cause.node, remedy=remedy)


class HostWatch:
    """The wait for one host.

    cloud-init replaces an image's host keys. So a key that nothing vouches for is not pinned until the host has
    finished starting. Until then the host is sent one script, which holds no secret.
    """

    def __init__(self, session: Session, entry: Node, deadline: float, slots: threading.Semaphore) -> None:
        """`deadline` is on the monotonic clock. `slots` limits how many hosts are asked at once."""
        self.entry = entry
        self.started: StartupOutput | None = None
        """What the host said once it had finished starting."""
        self.host_key: str | None = None
        """The key that it showed then, which it has to keep."""
        self._session, self._deadline, self._slots = session, deadline, slots
        self._target = session.pool.target(entry)
        self._ssh: SshConnection | None = None
        self._calling_since: float | None = None

    @property
    def silence(self) -> Delay | None:
        """A delay if the login under way has had a quarter of its timeout. A host that is off may use all of it."""
        since, patience = self._calling_since, self._session.config.timeouts.ssh / 4
        if since is None or time.monotonic() - since < patience:
            return None
        message = f"{self.entry.address} has not answered yet"
        return Delay("sshd", KdeployError(message, code="ssh_unreachable", node=self.entry.name))

    def look(self) -> Delay | None:
        """Ask the host once. Return None if it has finished starting, and raise an error that waiting cannot cure."""
        try:
            is_new_login = self._ssh is None
            seen = self._read()
            if not (obstacle := self._obstacle(seen)) and not is_new_login:
                self._hang_up()  # the key of an earlier login may have been replaced since
                obstacle = self._obstacle(seen := self._read())
        except KdeployError as error:
            self._hang_up()
            error.node = self.entry.name
            if not (condition := self._cured_by(error)):
                raise
            return Delay(condition, error)
        if obstacle:
            remedy = f"See `{obstacle.where_to_look}` on the host."
            cause = KdeployError(obstacle.status, code="host_not_ready", node=self.entry.name, remedy=remedy)
            return Delay(obstacle.condition, cause)
        assert self._ssh
        self.started, self.host_key = seen, self._ssh.host_key
        self._hang_up()
        return None

    def pause_after(self, delay: Delay, tries: int) -> float:
        """Return the seconds until the next look. The last look is at the deadline."""
        is_refusal = delay.cause.code in _LOGIN_CODES
        pause = _PAUSE_AFTER_REFUSAL if is_refusal else min(0.25 * tries, _LONGEST_PAUSE)
        return min(pause, self._deadline - time.monotonic())

    def has_rebooted(self) -> bool:
        """Whether the host has gone down, or is going down, since it finished starting."""
        with suppress(KdeployError):
            try:
                seen = self._read()
            finally:
                self._hang_up()
            return seen.is_going_down or not self.started or seen.boot != self.started.boot
        return True

    def _obstacle(self, seen: StartupOutput) -> Obstacle | None:
        return seen.obstacle(self._deadline - time.monotonic())

    def _read(self) -> StartupOutput:
        target = replace(self._target, pinned_key=self._target.pinned_key or self.host_key)
        self._ssh = ssh = self._ssh or self._session.pool.ssh.connection(target)
        with self._slots:
            self._calling_since = time.monotonic()
            try:
                ssh.open()
            finally:
                self._calling_since = None
            with ssh.noticing_a_hang():
                return read_startup(ssh, self._session.config.timeouts.docker)

    def _hang_up(self) -> None:
        if self._ssh:
            self._ssh.close()
        self._ssh = None

    def _cured_by(self, error: KdeployError) -> str | None:
        """Return the condition that would end this error, or None if waiting cannot."""
        if error.code in _LOGIN_CODES:
            return "its SSH login"
        if isinstance(error, TransientError) or error.code in _CUT_SHORT_CODES:
            return "sshd"
        if self._target.pinned_key:
            return None
        if self.host_key:
            if error.code == "host_key_changed" and not self.entry.host_key:
                error.remedy = (
                    "Another machine may be answering. If the host has generated new SSH host keys, "
                    "run the command again."
                )
            return None
        # cloud-init may have yet to install the key that was named for the host. No other is logged in to.
        if error.code == "host_certificate" or (error.code == "host_key_changed" and self.entry.host_key):
            return "its host key"
        return None
