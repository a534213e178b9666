"""Shows events on standard error: a live line per node on a terminal, plain lines otherwise, or JSON lines."""

import os
import sys
import time
from contextlib import AbstractContextManager
from dataclasses import asdict
from typing import TYPE_CHECKING, assert_never

import typer

from kdeploy.cli.options import Format
from kdeploy.cli.progress_text import CLUSTER, amount, short_image, wrapped
from kdeploy.cli.reporting import log_json, verbosity
from kdeploy.model.events import Event, Notice, Planned, Pulling, StepFinished, StepStarted, Waiting
from kdeploy.model.results import StepReport

if TYPE_CHECKING:
    from rich.live import Live

    from kdeploy.cli.progress_board import Board

_LOG_A_PULL_EVERY = 5.0
_USUAL_WIDTH = 80


class PlainProgress(AbstractContextManager["PlainProgress"]):
    """Prints a line for each event."""

    def __init__(self) -> None:
        self._start = time.monotonic()
        self._pulls_logged_at: dict[tuple[str, str], float] = {}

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
            case Pulling():
                self._log_pull(event)
            case StepFinished(step):
                self._timed(step.node, f"{step.action}: {step.status} after {step.seconds:.1f} s")

    def _log_pull(self, pull: Pulling) -> None:
        """Print a pull's success, and how far a slow one has come. A failure is the error's to tell."""
        is_first = (pull.node, pull.image) not in self._pulls_logged_at
        if self._is_due(pull) and (pull.stage == "done" or not (is_first or pull.has_ended)):
            verb, size = "pulled" if pull.has_ended else pull.stage, amount(pull)
            self._timed(pull.node, f"{verb} {short_image(pull.image)}" + (f" ({size})" if size else ""))

    def _is_due(self, pull: Pulling) -> bool:
        """Whether a log takes this event: a pull's first, its last, and one every few seconds between."""
        key, now = (pull.node, pull.image), time.monotonic()
        if pull.has_ended:
            self._pulls_logged_at.pop(key, None)
            return True
        if key in self._pulls_logged_at and now - self._pulls_logged_at[key] < _LOG_A_PULL_EVERY:
            return False
        self._pulls_logged_at[key] = now
        return True

    def _timed(self, node: str | None, text: str) -> None:
        self._print(f"[{time.monotonic() - self._start:5.1f}s] {node or CLUSTER}: {text}")

    def _print(self, text: str) -> None:
        typer.echo(text, err=True)


class LiveProgress(PlainProgress):
    """Draws a board while steps run. Before and after them, a question has the terminal to itself."""

    def __init__(self) -> None:
        super().__init__()
        self._board: Board | None = None
        self._live: Live | None = None
        self._waits: dict[tuple[str | None, str], str] = {}

    def __exit__(self, *_: object) -> None:
        self._close()

    def __call__(self, event: Event) -> None:
        board = self._board
        match event:
            case Planned(steps) if steps:
                self._open(steps)
            case StepStarted(step) if board:
                board.start(step.node or CLUSTER, step)
            case StepFinished(step) if board:
                board.finish(step.node or CLUSTER, step)
                if board.has_ended:
                    self._close()
            case Pulling(node) if board and node in board:
                board.pull(event)
            case Pulling(node, image) if event.has_ended:
                # Each new host pulls a small image before the plan, which is not worth a line for each.
                self._pulls_logged_at.pop((node, image), None)
            case Waiting(node, condition, status) if board:
                # The spinner shows that the wait goes on, so only news is printed.
                if self._waits.get((node, condition)) != status:
                    self._waits[node, condition] = status
                    super().__call__(event)
            case _:
                super().__call__(event)

    def _open(self, steps: tuple[StepReport, ...]) -> None:
        from rich.console import Console
        from rich.live import Live

        from kdeploy.cli.progress_board import Board

        self._close()
        self._board = Board(step.node or CLUSTER for step in steps)
        self._live = Live(
            self._board,
            console=Console(stderr=True),
            refresh_per_second=8,
            redirect_stdout=sys.stdout.isatty(),
        )
        self._live.start()

    def _close(self) -> None:
        """Leave the board on the screen as it is now."""
        live, self._live, self._board = self._live, None, None
        self._waits.clear()
        if live:
            live.stop()

    def _print(self, text: str) -> None:
        if live := self._live:
            live.console.out(wrapped(text, live.console.width), highlight=False)
        else:
            super()._print(wrapped(text, _terminal_width()))


def _terminal_width() -> int:
    """Return the width of standard error's terminal. `shutil` would ask standard output, which may be a pipe."""
    try:
        return os.get_terminal_size(sys.stderr.fileno()).columns or _USUAL_WIDTH
    except OSError:
        return _USUAL_WIDTH


class JsonProgress(PlainProgress):
    """Prints a JSON object for each event."""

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
            case Pulling():
                if self._is_due(event):
                    log_json("pulling", **asdict(event))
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
    can_redraw = sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")
    return LiveProgress() if can_redraw and not (verbosity.quiet or verbosity.debug) else PlainProgress()
