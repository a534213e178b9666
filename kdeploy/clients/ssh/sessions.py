"""Keeps one link's commands within sshd's MaxSessions, which can only be learnt by being refused."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

import paramiko

from kdeploy.clients.ssh.failures import ChannelRefusedError, StreamTimeoutError
from kdeploy.clients.ssh.internals import Link
from kdeploy.support.errors import KdeployError, TransientError

_DEFAULT_LIMIT = 10
_LONGEST_PAUSE = 0.5
_REMEDY = "Set MaxSessions to 10, its default, in the host's sshd_config. kdeploy needs at least 4."


class Sessions:
    """Opens the sessions of one SSH connection, and queues callers while sshd allows no more."""

    def __init__(self, link: Link, timeout: float, reclaim: Callable[[], None]) -> None:
        """`reclaim` closes sessions that are only kept open for later."""
        self.link = link
        self._timeout = timeout
        self._reclaim = reclaim
        self._changed = threading.Condition()
        self._held = 0
        self._most_held = 0
        self._opened = 0
        self._refused = False
        self._queue = threading.Lock()
        self._spare: paramiko.Channel | None = None
        self._opening_spare = threading.Lock()

    def open(self, timeout: float) -> paramiko.Channel:
        """Open a session, waiting for a free one if need be. Call `release` after closing its channel."""
        deadline = time.monotonic() + timeout
        if not self._queue.locked() and (channel := self._spare_or_new(deadline)):
            return channel
        # Only the head of the queue asks again, because sshd logs every refusal.
        if not self._queue.acquire(timeout=max(deadline - time.monotonic(), 0)):
            raise self._shortage(timeout)
        try:
            return self._await_turn(deadline, timeout)
        finally:
            self._queue.release()

    def open_spare(self) -> None:
        """Open a session in the background, which saves the next command a round trip."""

        def work() -> None:
            try:
                with suppress(KdeployError):
                    if not self._spare and (channel := self._ask_sshd(time.monotonic() + self._timeout)):
                        with self._changed:
                            self._spare = channel
                            self._changed.notify()
            finally:
                self._opening_spare.release()

        # sshd logs every refusal.
        if not (self._spare or self._refused) and self._opening_spare.acquire(blocking=False):
            threading.Thread(target=work, daemon=True).start()

    def release(self) -> None:
        """Note that a session has been closed, and wake the next caller in the queue."""
        with self._changed:
            self._opened -= 1
            self._held -= 1
            self._changed.notify()

    def are_fewer_than(self, count: int) -> bool:
        """Whether sshd has refused a session, and has never allowed this many."""
        return self._refused and self._most_held < count

    @property
    def _too_low(self) -> bool:
        return self.are_fewer_than(2)

    def _await_turn(self, deadline: float, timeout: float) -> paramiko.Channel:
        """Ask for a session again and again, with back-off, until the deadline."""
        started, pause = time.monotonic(), 0.002
        while True:
            # The deadline can pass while sshd's answer is on its way. The cause is still the shortage.
            with suppress(StreamTimeoutError):
                if channel := self._spare_or_new(deadline):
                    return channel
            waited = time.monotonic() - started
            if time.monotonic() >= deadline or (self._too_low and waited >= self._timeout):
                raise self._shortage(min(timeout, waited))
            self._reclaim()
            # sshd frees a session a moment after its channel closes, and does not say when.
            with self._changed:
                released = self._changed.wait(min(pause, max(deadline - time.monotonic(), 0)))
            pause = 0.002 if released else min(2 * pause, _LONGEST_PAUSE)

    def _spare_or_new(self, deadline: float) -> paramiko.Channel | None:
        """Take the spare session, or else ask once for a new one."""
        if not self.link.alive:
            raise self.link.loss()
        with self._changed:
            spare, self._spare = self._spare, None
        if spare and spare.closed:  # sshd's ChannelTimeout
            self.release()
        elif spare:
            return spare
        return self._ask_sshd(deadline)

    def _ask_sshd(self, deadline: float) -> paramiko.Channel | None:
        """Ask once for a new session. Return None if sshd refuses, or is expected to."""
        with self._changed:
            if self._held >= _DEFAULT_LIMIT:
                return None
            self._held += 1
        channel = None
        try:
            channel = self.link.channel(max(deadline - time.monotonic(), 0.1))
        except ChannelRefusedError:
            self._refused = True
            return None
        finally:
            with self._changed:
                if channel is None:
                    self._held -= 1
                else:
                    self._opened += 1
                    self._most_held = max(self._most_held, self._opened)
        return channel

    def _shortage(self, waited: float) -> KdeployError:
        if self._too_low:
            return KdeployError(
                f"sshd's MaxSessions is too low: it allows {self._most_held} at a time",
                code="ssh_max_sessions",
                node=self.link.node,
                remedy=_REMEDY,
            )
        return TransientError(
            f"no SSH session became free within {waited:.3g} s; at most {self._most_held} could run at a time",
            code="ssh_sessions_busy",
            node=self.link.node,
            remedy=_REMEDY if self._refused else "Check the host's load, and run the command again.",
        )
