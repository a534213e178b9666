"""Tells a listener how one image's pull goes, without flooding it."""

import time
from dataclasses import replace
from typing import Self

from kdeploy.clients.pull_meter import PullMeter
from kdeploy.model.events import Listener, Pulling

_REPORT_EVERY = 1.0


class PullReporter:
    """Surrounds a pull. It reports the start, the end, and in between at most one change a second."""

    def __init__(self, node: str, image: str, listener: Listener) -> None:
        self._listener = listener
        self._latest = self._reported = Pulling(node, image, "downloading")
        self._reported_at = time.monotonic()

    def __enter__(self) -> Self:
        self._listener(self._latest)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._listener(replace(self._latest, stage="failed" if failure else "done"))

    def complete(self, size: int) -> None:
        """Note the size of an image that came in one piece."""
        self._latest = replace(self._latest, received=size, total=size)

    def update(self, meter: PullMeter) -> None:
        """Note the pull's present figures, and report them if it is time."""
        self._latest = replace(
            self._latest,
            stage="unpacking" if meter.is_unpacking else "downloading",
            received=meter.received,
            total=meter.total,
        )
        now = time.monotonic()
        if self._latest != self._reported and now - self._reported_at >= _REPORT_EVERY:
            self._reported, self._reported_at = self._latest, now
            self._listener(self._latest)
