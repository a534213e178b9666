"""Waits for many hosts at once, and hands them out as they finish starting."""

import threading
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from itertools import count

from kdeploy.config import Node
from kdeploy.engine.session import Session
from kdeploy.features.hosts.host_watch import Delay, HostWatch
from kdeploy.model.events import Waiting
from kdeploy.support import parallel
from kdeploy.support.errors import InputError, KdeployError, RefusedError

_REPORT_EVERY = 10.0


class Arrivals(AbstractContextManager["Arrivals"]):
    """Watches each host on a thread of its own, also while the caller works on those that came first."""

    def __init__(self, session: Session, entries: Sequence[Node], seconds: float) -> None:
        """With no `seconds` to wait, no host is asked, and all count as there."""
        self._session, self._seconds = session, seconds
        self._deadline = time.monotonic() + seconds
        slots = threading.Semaphore(session.config.concurrency)
        self._watches = {entry.name: HostWatch(session, entry, self._deadline, slots) for entry in entries}
        self._changed, self._closed = threading.Condition(), threading.Event()
        self._awaited: dict[str, Delay | None] = {}
        """The hosts that are being watched. None stands for one that has not been asked yet."""
        self._outcomes: dict[str, BaseException | None] = {}
        """The hosts that `take` has yet to hand out: None for one that is there, or else its error."""
        self._reported: dict[str, tuple[str, float]] = {}
        if seconds:
            self._start_watching(self._watches)
        else:
            self._outcomes = dict.fromkeys(self._watches)

    def __exit__(self, *_: object) -> None:
        self._closed.set()

    @property
    def pending(self) -> dict[str, KdeployError]:
        """The hosts that `take` has not handed out, each with an error that says so."""
        with self._changed:
            delays = self._delays() | dict.fromkeys(self._outcomes)
        return {
            name: delay.as_error("still waiting")
            if delay
            else KdeployError(
                "this host became ready late, and will be set up in the next round",
                code="host_not_ready",
                node=name,
            )
            for name, delay in delays.items()
        }

    @property
    def host_keys(self) -> dict[str, str]:
        """The key of each host that has finished starting."""
        return {name: watch.host_key for name, watch in self._watches.items() if watch.host_key}

    def take(self, required: Collection[str] = ()) -> tuple[list[Node], dict[str, KdeployError]]:
        """Wait for news, and return the hosts that have come and the errors of those that never will.

        It waits until each host has been asked once, and none of `required` is still awaited.
        """
        with self._changed:
            while not self._has_news(required):
                self._report()
                self._changed.wait(1)
            self._report()
            outcomes, self._outcomes = self._outcomes, {}
        arrived, failed = [], {}
        for name in filter(outcomes.__contains__, self._watches):
            if not (error := outcomes[name]):
                arrived.append(self._watches[name].entry)
            elif isinstance(error, KdeployError):
                failed[name] = error
            else:
                raise error
        self._warn_of_cloud_init(arrived)
        return arrived, failed

    def watch_again_if_rebooted(self, names: Collection[str]) -> set[str]:
        """Go back to waiting for those of the hosts that have rebooted, if there is time left. Return them."""
        if time.monotonic() >= self._deadline:
            return set()
        answers = parallel.outcomes(lambda name: self._watches[name].has_rebooted(), names)
        rebooted = {name for name, answer in answers if answer is True}
        for name in sorted(rebooted):
            self._session.control.warn(
                "it has rebooted or gone down, so kdeploy is waiting for it again", name
            )
        self._start_watching(rebooted)
        return rebooted

    def _delays(self) -> dict[str, Delay | None]:
        """Return why each awaited host is not there, or None if that is not known yet."""
        return {name: delay or self._watches[name].silence for name, delay in self._awaited.items()}

    def _has_news(self, required: Collection[str]) -> bool:
        for error in self._outcomes.values():
            if isinstance(error, InputError | RefusedError):  # such as a changed host key
                raise error
        if any(not delay or name in required for name, delay in self._delays().items()):
            return False
        return bool(self._outcomes or not self._awaited)

    def _report(self) -> None:
        """Say what each host is waited for, when that changes and then every so often."""
        now = time.monotonic()
        for name, delay in self._delays().items():
            condition, when = self._reported.get(name, ("", 0.0))
            if delay and (delay.condition != condition or now - when >= _REPORT_EVERY):
                self._reported[name] = delay.condition, now
                self._session.control.emit(Waiting(name, delay.condition, delay.cause.message))

    def _warn_of_cloud_init(self, arrived: Iterable[Node]) -> None:
        for entry in arrived:
            if (seen := self._watches[entry.name].started) and seen.cloud_init_failed and not seen.is_claimed:
                message = "cloud-init ended with an error; run `cloud-init status --long` on the host"
                self._session.control.warn(message, entry.name)

    def _start_watching(self, names: Iterable[str]) -> None:
        with self._changed:
            for name in names:
                self._awaited[name] = None
                threading.Thread(target=self._watch, args=(name,), daemon=True).start()

    def _watch(self, name: str) -> None:
        """Wait for one host, and pass the outcome to the thread that calls `take`."""
        outcome: BaseException | None = None
        try:
            self._wait_for(name)
        except BaseException as error:
            outcome = error
        with self._changed:
            del self._awaited[name]
            self._outcomes[name] = outcome
            self._changed.notify()

    def _wait_for(self, name: str) -> None:
        watch = self._watches[name]
        for tries in count(1):
            if not (delay := watch.look()):
                return
            with self._changed:
                self._awaited[name] = delay
                self._changed.notify()
            if (pause := watch.pause_after(delay, tries)) <= 0 or self._closed.wait(pause):
                raise delay.as_error(f"waited {self._seconds:g} s")
