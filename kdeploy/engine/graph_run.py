"""Starts each step as soon as the steps that it needs are done."""

import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter

from kdeploy.model.events import Planned, StepFinished, StepStarted
from kdeploy.model.results import Result, Status, StepReport
from kdeploy.plan.graph import Plan, Step
from kdeploy.steps.control import Control, StoppedError
from kdeploy.support import remedies
from kdeploy.support.errors import KdeployError, combine

# These say how a step failed, and their own remedies can only guess why.
_GENERIC_ERROR_CODES = ("crash_loop", "host_command", "docker_error", "unavailable", "api", "failed")


@dataclass(frozen=True)
class Outcome:
    """What came of running a plan: a report for each step, and the errors."""

    steps: tuple[StepReport, ...]
    errors: tuple[KdeployError, ...]

    def require(self, *other_errors: KdeployError) -> Result:
        """Return the result, or raise the run's errors together with `other_errors`."""
        if errors := (*self.errors, *other_errors):
            failed = tuple(sorted({error.node for error in errors if error.node}))
            raise Result(self.steps, failed).failing(combine(errors))
        return Result(self.steps)


class GraphRun:
    """One run of a plan, with a thread for each running step."""

    def __init__(
        self,
        plan: Plan,
        perform: Callable[[Step], None],
        control: Control,
        limit: int,
        unlimited: Collection[str],
    ) -> None:
        """Prepare a run that works on at most `limit` nodes at once.

        The `unlimited` nodes do not count, as the others wait for them.
        """
        self._plan, self._perform, self._control = plan, perform, control
        self._limit, self._unlimited = limit, unlimited
        self._reports = {step: replace(step.report(), status=Status.SKIPPED) for step in plan.steps}
        self._errors: list[KdeployError] = []
        self._finished: queue.SimpleQueue[tuple[Step, float, BaseException | None]] = queue.SimpleQueue()
        self._running: Counter[str | None] = Counter()
        self._queued: deque[Step] = deque()
        self._began = time.monotonic()
        self._last_finished: Step | None = None
        self._released_by: dict[Step, Step | None] = {}

    @property
    def outcome(self) -> Outcome:
        """The reports and errors so far, with the steps on the critical path marked."""
        reports, step = dict(self._reports), self._last_finished
        while step:
            reports[step] = replace(reports[step], critical=True)
            step = self._released_by[step]
        return Outcome(tuple(reports.values()), tuple(self._errors))

    def run(self) -> Outcome:
        """Run steps until none can start. A failure stops the run, unless its step is isolated."""
        self._control.emit(Planned(self._plan.reports))
        order = TopologicalSorter({step: step.needs for step in self._plan.graph})
        order.prepare()
        try:
            while True:
                self._start_ready(order)
                if not self._running:
                    return self.outcome
                step, seconds, error = self._finished.get()
                self._running -= Counter([step.node])
                self._record(step, seconds, error)
                if error is None:
                    order.done(step)
        except BaseException:
            self._control.abort()
            raise

    def _start_ready(self, order: "TopologicalSorter[Step]") -> None:
        """Start each step whose needs are met, or queue it if too many nodes are busy."""
        if self._control.stopping.is_set():
            return
        while ready := order.get_ready():
            for step in ready:
                if not step.action:
                    order.done(step)
                elif self._has_room(step):
                    self._start(step)
                else:
                    self._queued.append(step)
        while self._queued and self._has_room(self._queued[0]):
            self._start(self._queued.popleft())

    def _has_room(self, step: Step) -> bool:
        if step.node is None or step.node in self._unlimited or step.node in self._running:
            return True
        return sum(node is not None and node not in self._unlimited for node in self._running) < self._limit

    def _start(self, step: Step) -> None:
        self._running[step.node] += 1
        # What finished last either met this step's last need or made room for it.
        self._released_by[step] = self._last_finished
        self._reports[step] = replace(self._reports[step], started=time.monotonic() - self._began)
        self._control.emit(StepStarted(replace(self._reports[step], status=Status.RUNNING)))
        threading.Thread(target=self._run_step, args=(step,), daemon=True).start()

    def _run_step(self, step: Step) -> None:
        """Run a step in its thread, and pass the outcome to the main one."""
        start, failure = time.monotonic(), None
        try:
            self._control.retry(lambda: self._perform(step))
        except BaseException as error:
            failure = error
        self._finished.put((step, time.monotonic() - start, failure))

    def _record(self, step: Step, seconds: float, error: BaseException | None) -> None:
        """Report a finished step. If it failed, complete its error and stop the run unless it is isolated."""
        failure = Status.SKIPPED if isinstance(error, StoppedError) else Status.FAILED
        status = Status.DONE if error is None else failure
        report = self._reports[step] = replace(self._reports[step], status=status, seconds=seconds)
        self._last_finished = step
        self._control.emit(StepFinished(report))
        if error is None or status is Status.SKIPPED:
            return
        if not isinstance(error, KdeployError):
            raise error
        error.node, error.step = error.node or step.node, report.action
        if error.code in _GENERIC_ERROR_CODES:
            error.remedy = remedies.for_cause(error.message.partition("\n")[0]) or error.remedy
        error.remedy = error.remedy or "Fix the cause and run the same command again."
        self._errors.append(error)
        if not step.isolated:
            self._control.stopping.set()
