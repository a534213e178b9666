"""Times a piece of work, and notices when something else had the processors meanwhile."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kdeploy.lab import Lab

# The share of the machine that other programs may take from a run that still counts.
TOLERATED = 0.05
_KERNEL_THREAD = 0x00200000

Timings = list[dict[str, Any]] | None


@dataclass(frozen=True)
class Run:
    case: str
    tool: str
    seconds: float
    busy: float
    """The share of the machine's processor time that was in use."""
    foreign: float
    """The share that went to other programs, or to other guests of the hypervisor."""
    critical_path: Timings = None

    @property
    def disturbed(self) -> bool:
        return self.foreign > TOLERATED

    def __str__(self) -> str:
        load = f"processors {self.busy:.0%} busy, {self.foreign:.0%} with other work"
        return f"{self.case}, {self.tool}: {self.seconds:.2f} s ({load})"


def timed(case: str, tool: str, work: Callable[[], Timings], lab: Lab | None = None) -> Run:
    others, before, start = _ticks_of_others(lab), _Ticks.now(), time.monotonic()
    critical_path = work()
    seconds, used = time.monotonic() - start, _Ticks.now() - before
    foreign = max(_ticks_of_others(lab) - others, 0) + used.stolen
    return Run(
        case, tool, round(seconds, 3), round(used.busy, 3), round(foreign / used.total, 3), critical_path
    )


def settle(patience: float = 20) -> None:
    """Waits until the work that a boot or an installation set off is over: half a second mostly idle."""
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        before = _Ticks.now()
        time.sleep(0.5)
        if (_Ticks.now() - before).busy < 0.35:
            return


@dataclass(frozen=True)
class _Ticks:
    total: int
    idle: int
    stolen: int

    @classmethod
    def now(cls) -> "_Ticks":
        columns = [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]
        return cls(sum(columns), columns[3] + columns[4], columns[7])

    def __sub__(self, earlier: "_Ticks") -> "_Ticks":
        return _Ticks(
            max(self.total - earlier.total, 1), self.idle - earlier.idle, self.stolen - earlier.stolen
        )

    @property
    def busy(self) -> float:
        return 1 - self.idle / self.total


def _ticks_of_others(lab: Lab | None) -> int:
    """Of every program but this one and its lab's. One that ends leaves its time to its parent."""
    cgroup, ticks = lab.host("n1").workspace.name if lab else None, 0
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            fields = (process / "stat").read_text(errors="replace").rpartition(")")[2].split()
            in_lab = cgroup and cgroup in (process / "cgroup").read_text()
            if not (in_lab or int(process.name) == os.getpid() or int(fields[6]) & _KERNEL_THREAD):
                ticks += sum(map(int, fields[11:15]))
    return ticks
