"""Shows events on standard error: a live line per node on a terminal, plain lines otherwise, or JSON lines."""

import sys
import time
from collections import Counter
from contextlib import AbstractContextManager
from dataclasses import asdict
from typing import TYPE_CHECKING, assert_never

import typer

from kdeploy.cli.options import Format
from kdeploy.cli.reporting import log_json, verbosity
from kdeploy.model.events import Event, Notice, Planned, StepFinished, StepStarted, Waiting
from kdeploy.model.results import Status, StepReport

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

CLUSTER = "cluster"
# Beyond a screenful, only nodes that are busy or have failed get a row.
_MOST_ROWS = 40


class PlainProgress(AbstractContextManager["PlainProgress"]):
    def __init__(self) -> None:
        self._start = time.monotonic()

    def __exit__(self, *_: object) -> None:
        pass

    def __call__(self, event: Event) -> None:
        if verbosity.quiet:
            return
        match event:
            case Notice(message, node, warning):
                self._print(("Warning: " if warning else "") + (f"{node}: {message}" if node else message))
            case StepStarted(step):
                self._timed(step.node, f"{step.action} ({step.reason})")
            case Waiting(node, condition, status):
                self._timed(node, f"waiting for {condition}: {status}")
            case StepFinished(step):
                self._timed(step.node, f"{step.action}: {step.status} after {step.seconds:.1f} s")

    def _timed(self, node: str | None, text: str) -> None:
        self._print(f"[{time.monotonic() - self._start:5.1f}s] {node or CLUSTER}: {text}")

    def _print(self, text: str) -> None:
        typer.echo(text, err=True)


class LiveProgress(PlainProgress):
    """Starts drawing only once there are steps, so that a question before them has the terminal to itself."""

    def __init__(self) -> None:
        super().__init__()
        self._display: Progress | None = None
        self._rows: dict[str, TaskID] = {}
        self._active: dict[str, list[str]] = {}

    def __exit__(self, *_: object) -> None:
        if self._display:
            self._display.stop()

    def __call__(self, event: Event) -> None:
        match event:
            case Planned(steps) if steps:
                self._show([step.node or CLUSTER for step in steps])
            case StepStarted(step):
                self._active[step.node or CLUSTER].append(step.action)
                self._update(step.node or CLUSTER, "")
            case StepFinished(step):
                self._active[step.node or CLUSTER].remove(step.action)
                done = step.status is Status.DONE
                self._update(step.node or CLUSTER, "" if done else f"{step.action}: {step.status}", int(done))
            case _:
                super().__call__(event)

    def _show(self, nodes: list[str]) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn

        self.__exit__()
        name, doing = (
            TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[doing]}")
        )
        columns = (SpinnerColumn(finished_text="✓"), name, BarColumn(20), MofNCompleteColumn(), doing)
        self._display = Progress(*columns, console=Console(stderr=True))
        counts = Counter(nodes)
        self._rows = {
            node: self._display.add_task(
                node, total=counts[node], doing="", visible=len(counts) <= _MOST_ROWS
            )
            for node in sorted(counts)
        }
        self._active = {node: [] for node in counts}
        self._display.start()

    def _update(self, node: str, otherwise: str, advance: int = 0) -> None:
        if self._display:
            doing = ", ".join(self._active[node]) or otherwise
            visible = bool(doing) or len(self._rows) <= _MOST_ROWS
            self._display.update(self._rows[node], advance=advance, doing=doing, visible=visible)

    def _print(self, text: str) -> None:
        if self._display:
            self._display.console.print(text, markup=False, highlight=False)
        else:
            super()._print(text)


class JsonProgress(PlainProgress):
    def __call__(self, event: Event) -> None:
        if verbosity.quiet:
            return
        match event:
            case Notice(message, node, warning):
                log_json("notice", message=message, node=node, warning=warning)
            case Planned(steps):
                log_json("planned", steps=[step_keys(step, ran=False) for step in steps])
            case StepStarted(step):
                log_json("step_started", **step_keys(step, ran=False))
            case Waiting(node, condition, status):
                log_json("waiting", node=node, condition=condition, status=status)
            case StepFinished(step):
                log_json("step_finished", **step_keys(step, ran=True))
            case _:
                assert_never(event)


def step_keys(step: StepReport, *, ran: bool) -> dict[str, object]:
    outcome = {"status": step.status, "seconds": round(step.seconds, 2)} if ran else {}
    return {"node": step.node, "action": step.action, "reason": step.reason, **outcome}


def planned_keys(step: StepReport) -> dict[str, object]:
    return step_keys(step, ran=False) | {
        "changes": list(map(asdict, step.changes)),
        "impact": asdict(step.impact),
    }


def progress() -> PlainProgress:
    """Return the kind of progress display that suits the flags and the terminal."""
    if verbosity.log_format is Format.JSON:
        return JsonProgress()
    return (
        LiveProgress()
        if sys.stderr.isatty() and not (verbosity.quiet or verbosity.debug)
        else PlainProgress()
    )
