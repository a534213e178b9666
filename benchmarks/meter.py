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
_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")
_COMPONENTS = ("etcd", "kube-", "kubelet", "haproxy")

Timings = list[dict[str, Any]] | None


@dataclass(frozen=True)
class Run:
    """One timed run of one tool, with how busy the machine was."""

    case: str
    tool: str
    seconds: float
    busy: float
    """The share of the machine's processor time that was in use."""
    foreign: float
    """The share that went to other programs, or to other guests of the hypervisor."""
    critical_path: Timings = None
    cpu_seconds: dict[str, float] | None = None
    """Of etcd, Kubernetes and haproxy; of the tool's own process; and of the whole machine."""
    uplink_bytes: dict[str, int] | None = None
    """What has `crossed` a limited link to the registry, and the size of `one_copy` of each layer."""

    @property
    def disturbed(self) -> bool:
        return self.foreign > TOLERATED

    def __str__(self) -> str:
        load = f"processors {self.busy:.0%} busy, {self.foreign:.0%} with other work"
        return f"{self.case}, {self.tool}: {self.seconds:.2f} s ({load})"


def timed(case: str, tool: str, work: Callable[[], Timings], lab: Lab | None = None) -> Run:
    """Run `work`, and measure its wall time and who used the processors meanwhile."""
    components, own = _ticks_of_components(), sum(os.times()[2:4])
    others, before, start = _ticks_of_others(lab), _Ticks.now(), time.monotonic()
    critical_path = work()
    seconds, used = time.monotonic() - start, _Ticks.now() - before
    foreign = max(_ticks_of_others(lab) - others, 0) + used.stolen
    of_components = sum(ticks - components.get(pid, 0) for pid, ticks in _ticks_of_components().items())
    cpu = {
        "components": of_components / _TICKS_A_SECOND,
        "tool": round(sum(os.times()[2:4]) - own, 2),
        "machine": (used.total - used.idle) / _TICKS_A_SECOND,
    }
    shares = (round(used.busy, 3), round(foreign / used.total, 3))
    return Run(case, tool, round(seconds, 3), *shares, critical_path, cpu)


def settle(patience: float = 20) -> None:
    """Wait until the machine has been mostly idle for half a second, as it is not after a boot or an install."""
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


def _ticks_of_components() -> dict[str, int]:
    """Return each component's processor time, with its children's, by process ID.

    One that has ended is left out, so in an upgrade the sum is too low.
    """
    ticks = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            name, _, fields = (process / "stat").read_text(errors="replace").partition("(")[2].rpartition(")")
            if name.startswith(_COMPONENTS):
                ticks[process.name] = sum(map(int, fields.split()[11:15]))
    return ticks


def _ticks_of_others(lab: Lab | None) -> int:
    """Return the processor time of every program but this one and its lab's."""
    cgroup, ticks = lab.host("n1").workspace.name if lab else None, 0
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            fields = (process / "stat").read_text(errors="replace").rpartition(")")[2].split()
            in_lab = cgroup and cgroup in (process / "cgroup").read_text()
            if not (in_lab or int(process.name) == os.getpid() or int(fields[6]) & _KERNEL_THREAD):
                ticks += sum(map(int, fields[11:15]))
    return ticks
