"""The cases, grouped by the lab that they share. Each installation gets newly booted hosts."""

import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.condition import wait_until_usable
from benchmarks.meter import Run, Timings, settle, timed
from benchmarks.with_kdeploy import Kdeploy, command
from benchmarks.with_kubeadm import Kubeadm
from kdeploy.lab import Lab, Layout

CASES = ("fresh_ha", "noop", "fresh_workers", "add_worker", "startup")
SAMPLE = Path(__file__).parents[1] / "inventories/ha.yml"
# Short commands vary most, and cost little to repeat.
REPEATS = 3

Installer = Kdeploy | Kubeadm


def three_nodes(tool: str, cases: Collection[str]) -> Iterator[Run]:
    with_noop = "noop" in cases and tool == "kdeploy"
    if not (with_noop or "fresh_ha" in cases):
        return
    with _installer(tool, Layout(nodes=3)) as installer:
        yield _until_usable("fresh_ha", tool, installer, ["n1", "n2", "n3"])
        if with_noop and isinstance(installer, Kdeploy):
            for _ in range(REPEATS):
                settle()
                yield timed("noop", tool, partial(installer.up, expect_change=False), installer.lab)


def one_node_and_workers(tool: str, cases: Collection[str]) -> Iterator[Run]:
    if not {"fresh_workers", "add_worker"} & set(cases):
        return
    with _installer(tool, Layout(nodes=1, workers=3)) as installer:
        yield _until_usable("fresh_workers", tool, installer, ["n1", "n2", "n3"])
        if "add_worker" in cases:
            yield _until_usable("add_worker", tool, installer, ["n1", "n2", "n3", "n4"])


def startup(tool: str, cases: Collection[str]) -> Iterator[Run]:
    if "startup" in cases and tool == "kdeploy":
        for _ in range(REPEATS):
            yield timed("help", tool, partial(_silently, "--help"))
            yield timed("validate", tool, partial(_silently, "validate", "--config", str(SAMPLE)))


ALL = (three_nodes, one_node_and_workers, startup)


def _silently(*words: str) -> None:
    command(*words)


def _until_usable(case: str, tool: str, installer: Installer, nodes: list[str]) -> Run:
    def work() -> Timings:
        timings = installer.up()
        wait_until_usable(installer.lab.host("n1").address, installer.kubeconfig(), nodes)
        return timings

    installer.choose(nodes)
    settle()
    return timed(case, tool, work, installer.lab)


@contextmanager
def _installer(tool: str, layout: Layout) -> Iterator[Installer]:
    with tempfile.TemporaryDirectory() as directory:
        lab = Lab(directory, partial(print, file=sys.stderr))
        try:
            lab.up(layout, None, preload=True)
            installer = Kdeploy(lab) if tool == "kdeploy" else Kubeadm(lab, layout)
            # Writing out the new disks would otherwise fall into the measurement, and slow etcd.
            subprocess.run(["sync"], check=True)
            yield installer
        finally:
            lab.down()
