"""Waits, retries, progress events and stopping, shared by all the steps of a run."""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from kdeploy.clients.host import Host
from kdeploy.clients.watch import Watch
from kdeploy.config import ClusterConfig
from kdeploy.model.events import Event, Listener, Notice, Waiting
from kdeploy.support import remedies
from kdeploy.support.errors import KdeployError, RateLimitedError, TransientError
from kdeploy.support.retry import retry

Value = TypeVar("Value")
Check = Callable[[], str | None]
"""Says why a condition does not hold yet, or returns None once it does."""

TRIES = 4
_REPORT_EVERY = 10.0
_STUCK_AFTER = 30.0


class StoppedError(Exception):
    """The run is ending, so this step gave up."""


class StuckError(KdeployError):
    """A wait ran out with no sign of progress."""

    default_code = "timeout"


class Control:
    """One run's signals to stop, and the waits and retries that obey them."""

    def __init__(self, config: ClusterConfig, listener: Listener) -> None:
        self._timeouts = config.timeouts
        self._listener = listener
        self._emitting = threading.Lock()
        self.stopping = threading.Event()
        """A step failed: start nothing new, but finish what would be unsafe to leave half done."""
        self.aborted = threading.Event()
        """Interrupted, or the lock was lost: stop at once, and leave the rest to the next run."""
        self.abort_cause: KdeployError | None = None
        self.check_lease: Callable[[], None] = lambda: None
        """While the hosts are locked, it aborts the run once that lock has lapsed."""
        self.without_lock_on: Callable[[Host], AbstractContextManager[None]] = lambda _: nullcontext()
        """For a host that reboots, and so forgets the lock. It is locked again afterwards."""

    def emit(self, event: Event) -> None:
        """Pass an event to the listener, from any thread."""
        with self._emitting:
            self._listener(event)

    def warn(self, message: str, node: str | None = None) -> None:
        self.emit(Notice(message, node, warning=True))

    def abort(self, cause: KdeployError | None = None) -> None:
        """Stop the run at once. The first cause given is the one reported."""
        self.abort_cause = self.abort_cause or cause
        self.aborted.set()
        self.stopping.set()

    def require_hold(self) -> None:
        """Raise StoppedError if the run was aborted or has lost the hosts' lock.

        It is called before each request to a host and each write of the state, so that no step outlives the
        lock.
        """
        self.check_lease()
        if self.aborted.is_set():
            raise StoppedError

    def retry(self, work: Callable[[], Value]) -> Value:
        """Run `work`, and repeat it with back-off after a transient error. A rate limit gets more tries."""
        deadline = time.monotonic() + self._timeouts.pull

        def again(error: TransientError, tries: int) -> bool:
            is_patient = isinstance(error, RateLimitedError) and time.monotonic() < deadline
            if self.stopping.is_set() or not (tries < TRIES or is_patient):
                return False
            self.emit(Notice(f"trying again: {error.message}", error.node))
            return True

        return retry(work, again, 0.5, self.stopping)

    def wait(
        self,
        condition: str,
        check: Check,
        node: str | None = None,
        *,
        limit: str = "component",
        seconds: float | None = None,
        insist: bool = False,
        watch: Watch | None = None,
    ) -> None:
        """Call `check` until the condition holds: whenever `watch` reports a change, or else by polling.

        The deadline is `seconds`, or the key `limit` under `timeouts`. With `insist`, the wait goes on after
        another step has failed.
        """
        seconds = getattr(self._timeouts, limit) if seconds is None else seconds
        ended = self.aborted if insist else self.stopping
        start = reached = reported = time.monotonic()
        changed, earlier = start, None
        while True:
            failure = None
            try:
                status, reached = check(), time.monotonic()
            except TransientError as error:
                status, failure = error.message, error
                if error.code != "ssh_unreachable":
                    reached = time.monotonic()
                elif time.monotonic() - reached > self._timeouts.ssh:
                    raise KdeployError(
                        error.message, code=error.code, node=error.node, remedy=error.remedy
                    ) from error
            if status is None:
                return
            now = time.monotonic()
            if status != earlier:
                changed, earlier = now, status
            if now - start >= seconds:
                message = f"waited {now - start:.0f} s for {condition}: {status}"
                raise _timed_out(message, node, failure, now - changed, limit)
            if now - reported >= _REPORT_EVERY:
                reported = now
                self.emit(Waiting(node, condition, status))
            pause = _pause_after(now - start)
            if watch:
                watch.pause(pause)
            # A burst of changes is worth one check.
            if ended.wait(pause / 10 if watch else pause):
                raise StoppedError

    def obtain(
        self, condition: str, work: Callable[[], Value], node: str | None = None, *, limit: str = "component"
    ) -> Value:
        """Return the result of `work`, repeating it after transient errors until the deadline `limit`.

        Use it in place of `retry` when a component may still be starting.
        """
        results: list[Value] = []
        self.wait(condition, lambda: results.append(work()), node, limit=limit)
        return results[0]


def _pause_after(seconds: float) -> float:
    """Return the polling interval after so many seconds. It starts short, as a proxy is up within 50 ms."""
    return min(max(seconds / 30, min(seconds / 2, 0.1), 0.025), 1.0)


def _timed_out(
    message: str, node: str | None, failure: KdeployError | None, unchanged: float, limit: str
) -> KdeployError:
    """Return the error for a wait that ran out. It advises a longer timeout only where that may help."""
    if known := remedies.for_cause(message):
        return KdeployError(message, code="timeout", node=node, remedy=known)
    if unchanged < _STUCK_AFTER or (failure and failure.code == "timeout"):
        remedy = f"If the hosts are only slow, raise `timeouts.{limit}` and run the command again."
        return KdeployError(message, code="timeout", node=node, remedy=remedy)
    remedy = (
        f"The status did not change in the last {unchanged:.0f} s. Fix the cause, then run the command again."
    )
    return StuckError(message, node=node, remedy=(failure and failure.remedy) or remedy)
