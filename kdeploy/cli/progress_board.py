"""Draws a running plan on a terminal: a row for each node, within the terminal's width and height."""

import threading
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Column, Table
from rich.text import Text

from kdeploy.cli.progress_text import CLUSTER, describe_pulls, fitted_names
from kdeploy.model.events import Pulling
from kdeploy.model.results import Status, StepReport

_MARK_WIDTH, _GAPS = 1, 4
# For the summary, the cursor, and the last message above.
_SPARE_LINES = 3


@dataclass
class _Row:
    total: int
    done: int = 0
    running: list[tuple[str, str]] = field(default_factory=list)
    """Each step's action and reason."""
    pulls: dict[str, Pulling] = field(default_factory=dict)
    failed_step: str | None = None

    @property
    def is_done(self) -> bool:
        return self.done == self.total

    def activity(self, width: int) -> str:
        """Say what the node is doing, or what has failed there."""
        if self.pulls:
            return describe_pulls(list(self.pulls.values()), width)
        if not self.running:
            return f"failed: {self.failed_step}" if self.failed_step else ""
        actions = [action for action, _ in self.running]
        if len(actions) == 1 and len(text := f"{actions[0]} ({self.running[0][1]})") <= width:
            return text
        for count in range(len(actions), 0, -1):
            hidden = len(actions) - count
            text = ", ".join(actions[:count]) + (f", +{hidden}" if hidden else "")
            if len(text) <= width:
                break
        return text


class Board:
    """The state of one plan's rows. Rich draws it from its own thread."""

    def __init__(self, row_of_each_step: Iterable[str]) -> None:
        self._rows = {name: _Row(total) for name, total in Counter(row_of_each_step).items()}
        self._labels_by_width: dict[int, dict[str, str]] = {}
        self._spinner = Spinner("dots", style="green")
        self._lock = threading.Lock()

    def __contains__(self, name: str) -> bool:
        return name in self._rows

    @property
    def has_ended(self) -> bool:
        """Whether nothing runs, and each row is done or has failed."""
        return all(not row.running and (row.is_done or row.failed_step) for row in self._rows.values())

    def start(self, name: str, step: StepReport) -> None:
        """Show a step as running."""
        with self._lock:
            self._rows[name].running.append((step.action, step.reason))

    def finish(self, name: str, step: StepReport) -> None:
        """Count a step that has ended."""
        with self._lock:
            row = self._rows[name]
            row.running.remove((step.action, step.reason))
            row.done += step.status is Status.DONE
            if step.status is Status.FAILED:
                row.failed_step = row.failed_step or step.action

    def pull(self, event: Pulling) -> None:
        """Show a pull in its node's row until it ends."""
        with self._lock:
            pulls = self._rows[event.node].pulls
            pulls[event.image] = event
            if event.has_ended:
                del pulls[event.image]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        with self._lock:
            shown = self._shown(max(options.size.height - _SPARE_LINES, 1))
            parts: list[RenderableType] = [self._table(shown, options.max_width)] if shown else []
            if len(shown) < len(self._rows):
                parts.append(Text(self._summary(), no_wrap=True, overflow="ellipsis"))
        return parts

    def _shown(self, height: int) -> list[str]:
        """Return the rows to draw: all if they fit, and otherwise the failed ones and then the busy ones."""
        if len(self._rows) <= height:
            return sorted(self._rows)
        notable = [name for name, row in self._rows.items() if row.failed_step or row.running]
        return sorted(notable, key=lambda name: (not self._rows[name].failed_step, name))[:height]

    def _table(self, shown: list[str], width: int) -> Table:
        """Lay rows out in columns of fixed widths, so that a long text never squeezes the others."""
        if width not in self._labels_by_width:
            self._labels_by_width[width] = fitted_names(list(self._rows), max(width // 4, 8))
        labels = self._labels_by_width[width]
        name_width, bar_width = max(map(len, labels.values())), min(width // 8, 20)
        count_width = 2 * len(str(max(row.total for row in self._rows.values()))) + 1
        text_width = max(width - _MARK_WIDTH - name_width - bar_width - count_width - _GAPS, 1)
        widths = (_MARK_WIDTH, name_width, bar_width, count_width, text_width)
        table = Table.grid(*(Column(width=each, no_wrap=True) for each in widths), padding=(0, 1, 0, 0))
        for name in shown:
            row = self._rows[name]
            table.add_row(
                self._mark(row),
                Text(labels[name]),
                ProgressBar(row.total, row.done, bar_width),
                Text(f"{row.done}/{row.total}".rjust(count_width)),
                Text(row.activity(text_width), style="red" if row.failed_step else ""),
            )
        return table

    def _mark(self, row: _Row) -> RenderableType:
        if row.failed_step:
            return Text("✗", style="red")
        if row.is_done:
            return Text("✓", style="green")
        return self._spinner if row.running else Text("·")

    def _summary(self) -> str:
        """Sum up all rows, for when some are not drawn."""
        rows = self._rows.values()
        nodes = Counter(
            "failed" if row.failed_step else "done" if row.is_done else "busy" if row.running else "waiting"
            for name, row in self._rows.items()
            if name != CLUSTER
        )
        counts = (f"{nodes[word]} {word}" for word in ("done", "busy", "waiting", "failed") if nodes[word])
        return f"{sum(r.done for r in rows)}/{sum(r.total for r in rows)} steps. Nodes: {', '.join(counts)}"
