"""`up --timings`: the critical path of a run, from its first connection to its last."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from kdeploy.cli.progress_text import CLUSTER
from kdeploy.cli.reporting import Report, table
from kdeploy.model.events import Event, Planned
from kdeploy.model.results import Result
from kdeploy.support.errors import KdeployError

BEFORE_STEPS = "connect, observe, check and plan"
AFTER_STEPS = "wait until usable, and disconnect"


@dataclass(frozen=True)
class Stretch:
    node: str | None
    action: str
    started: float
    seconds: float


class Stopwatch:
    def __init__(self) -> None:
        self.result: Result | None = None
        self._start = time.monotonic()
        self._planned: float | None = None

    def __call__(self, event: Event) -> None:
        if isinstance(event, Planned):
            self._planned = self.elapsed

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def critical_path(self, total: float) -> list[Stretch]:
        if self._planned is None:
            return [Stretch(None, BEFORE_STEPS, 0, total)]
        path = [Stretch(None, BEFORE_STEPS, 0, self._planned)]
        for step in self.result.critical_path if self.result else ():
            path.append(Stretch(step.node, step.action, self._planned + step.started, step.seconds))
        steps_ended = path[-1].started + path[-1].seconds
        return [*path, Stretch(None, AFTER_STEPS, steps_ended, max(total - steps_ended, 0))]


@contextmanager
def timed(report: Report, *, wanted: bool) -> Iterator[Stopwatch]:
    """Report the timings of a run that succeeds, or that fails in or after its steps."""
    stopwatch = Stopwatch()
    try:
        yield stopwatch
    except KdeployError as error:
        stopwatch.result = error.result
        raise
    finally:
        if wanted and stopwatch.result:
            _report(report, stopwatch)


def _report(report: Report, stopwatch: Stopwatch) -> None:
    total = stopwatch.elapsed
    path = stopwatch.critical_path(total)
    stretches = [
        {"node": s.node, "action": s.action, "started": round(s.started, 2), "seconds": round(s.seconds, 2)}
        for s in path
    ]
    report.add(timings={"seconds": round(total, 2), "critical_path": stretches})
    rows = [(f"{s.started:5.1f}", f"{s.seconds:7.1f}", s.node or CLUSTER, s.action) for s in path]
    report.say(
        table([("START", "SECONDS", "NODE", "CRITICAL PATH"), *rows, ("", f"{total:7.1f}", "", "total")])
    )
