"""The cases, grouped by the lab that they share. Each installation gets newly booted hosts."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from benchmarks import uplink
from benchmarks.condition import Goal, wait_until_usable
from benchmarks.job import Job
from benchmarks.meter import Run, Timings, settle, timed
from benchmarks.with_kdeploy import Kdeploy, command
from benchmarks.with_kubeadm import Kubeadm
from benchmarks.with_rke import Rke
from kdeploy.lab import Lab, Layout, supplied
from kdeploy.lab.rke import program as rke_program

RKE_CASES = ("rke_fresh", "rke_noop", "rke_add_worker")
CASES = (
    "fresh_ha",
    "noop",
    "fresh_workers",
    "add_worker",
    "add_worker_from_bare",
    "fresh_cold",
    "fresh_default",
    "fresh_uplink",
    "upgrade_ha",
    "startup",
    *RKE_CASES,
)
SAMPLE = Path(__file__).parents[1] / "inventories/ha.yml"
# Short commands vary most, and cost little to repeat.
REPEATS = 3
_UPLINK_MEGABITS = 50
_THREE = ("n1", "n2", "n3")
_FOUR = (*_THREE, "n4")

Installer = Kdeploy | Kubeadm | Rke
_progress = partial(print, file=sys.stderr)


@dataclass(frozen=True)
class Tool:
    """A program to time."""

    name: str
    source: Path | None = None
    """Where its code is, if it is a kdeploy."""


@dataclass(frozen=True)
class RkeSupply:
    program: Path
    images: Path


def three_nodes(tool: Tool, cases: Collection[str]) -> Iterator[Run]:
    with_noop = "noop" in cases and tool.source
    if not (with_noop or "fresh_ha" in cases):
        return
    with _installer(tool, Job(Layout(nodes=3))) as installer:
        yield _install("fresh_ha", tool, installer, Goal(_THREE))
        if with_noop and isinstance(installer, Kdeploy):
            yield from (_converged("noop", tool, installer) for _ in range(REPEATS))


def one_node_and_workers(tool: Tool, cases: Collection[str]) -> Iterator[Run]:
    if not {"fresh_workers", "add_worker"} & set(cases):
        return
    with _installer(tool, Job(Layout(nodes=1, workers=3))) as installer:
        yield _install("fresh_workers", tool, installer, Goal(_THREE))
        if "add_worker" in cases:
            yield _install("add_worker", tool, installer, Goal(_FOUR))


def bare_worker(tool: Tool, cases: Collection[str]) -> Iterator[Run]:
    if "add_worker_from_bare" in cases:
        with _installer(tool, Job(Layout(nodes=1, workers=3), bare=("n4",))) as installer:
            _install("", tool, installer, _whole(tool, _THREE))
            yield _install("add_worker_from_bare", tool, installer, _whole(tool, _FOUR))


def cold_hosts(tool: Tool, cases: Collection[str]) -> Iterator[Run]:
    if "fresh_cold" in cases:
        with _installer(tool, Job(Layout(nodes=3), has_images=False, bare=_THREE)) as installer:
            yield _install("fresh_cold", tool, installer, _whole(tool, _THREE))


def shared_uplink(tool: Tool, cases: Collection[str]) -> Iterator[Run]:
    if "fresh_uplink" in cases:
        nodes = tuple(f"n{number}" for number in range(1, 9))
        with _installer(tool, Job(Layout(nodes=3, workers=5), has_images=False, bare=nodes)) as installer:
            uplink.limit(lab := installer.lab, _UPLINK_MEGABITS)
            run = _install("fresh_uplink", tool, installer, _whole(tool, nodes))
            counts = {"crossed": uplink.bytes_sent(lab), "one_copy": uplink.bytes_of_one_copy(lab)}
            yield replace(run, uplink_bytes=counts)


def default_cluster(tool: Tool, cases: Collection[str], images: Path) -> Iterator[Run]:
    """Run the case that needs upstream's images of the default add-ons."""
    if "fresh_default" in cases:
        with _installer(
            tool, Job(Layout(nodes=3), has_images=False, bare=_THREE, addons_from=images)
        ) as installer:
            yield _install(
                "fresh_default", tool, installer, replace(_whole(tool, _THREE), default_addons=True)
            )


def upgrade(tool: Tool, cases: Collection[str]) -> Iterator[Run]:
    if "upgrade_ha" in cases:
        with _installer(tool, Job(Layout(nodes=3), kubernetes="1.33", later="1.34")) as installer:
            _install("", tool, installer, _whole(tool, _THREE))
            installer.choose_later_version()
            yield _until("upgrade_ha", tool, installer, installer.upgrade, _whole(tool, _THREE, "v1.34."))


def startup(tool: Tool, cases: Collection[str]) -> Iterator[Run]:
    if "startup" in cases and tool.source:
        for _ in range(REPEATS):
            yield timed("help", tool.name, partial(_silently, tool.source, "--help"))
            yield timed(
                "validate", tool.name, partial(_silently, tool.source, "validate", "--config", str(SAMPLE))
            )
            yield timed("libraries", tool.name, _import_libraries)


BESIDE_KUBEADM = (three_nodes, one_node_and_workers, bare_worker, cold_hosts, shared_uplink, upgrade, startup)


def beside_rke(tool: Tool, cases: Collection[str], supply: RkeSupply) -> Iterator[Run]:
    """Run RKE's cases. Both tools install the version of Kubernetes that RKE's images have."""
    if not set(RKE_CASES) & set(cases):
        return
    layout = Layout(nodes=3, workers=1)
    installer: Kdeploy | Rke
    with _lab() as lab:
        if tool.source is None:
            build = lab.up_for_rke(supply.program, supply.images, layout, preload=True, addons=False)
            installer = Rke(lab, build, supply.program)
        else:
            offered = supplied.images_in(supply.images.resolve(), _progress)
            version = rke_program.choose(supply.program.absolute(), offered, None, addons=False).kubernetes
            installer = Kdeploy(tool.source, lab, lab.up(layout, version, preload=True), None)
        _flush_disks()
        yield _install("rke_fresh", tool, installer, Goal(_THREE))
        if "rke_noop" in cases:
            yield _converged("rke_noop", tool, installer)
        if "rke_add_worker" in cases:
            yield _install("rke_add_worker", tool, installer, Goal(_FOUR))


def _import_libraries() -> None:
    """Import kdeploy's libraries in a new process, which is the least that any run takes."""
    libraries = "cryptography.x509, fabric, filelock, jinja2, pydantic.main, ruamel.yaml, typer"
    subprocess.run(
        [sys.executable, "-c", f"import gc, os; gc.disable(); import {libraries}; os._exit(0)"], check=True
    )


def _silently(source: Path, *words: str) -> None:
    command(source, *words)


def _whole(tool: Tool, nodes: Collection[str], version: str = "") -> Goal:
    """Return a goal that includes kube-proxy. Only kubeadm needs the check, as kdeploy waits for it itself."""
    return Goal(nodes, version, kube_proxy_pods=tool.name == "kubeadm")


def _install(case: str, tool: Tool, installer: Installer, goal: Goal) -> Run:
    installer.choose(goal.nodes)
    return _until(case, tool, installer, installer.up, goal)


def _until(case: str, tool: Tool, installer: Installer, action: Callable[[], Timings], goal: Goal) -> Run:
    def work() -> Timings:
        timings = action()
        wait_until_usable(installer.lab.host("n1").address, installer.kubeconfig(), goal)
        return timings

    settle()
    return timed(case, tool.name, work, installer.lab)


def _converged(case: str, tool: Tool, installer: Kdeploy | Rke) -> Run:
    settle()
    return timed(case, tool.name, installer.converged_up, installer.lab)


@contextmanager
def _installer(tool: Tool, job: Job) -> Iterator[Kdeploy | Kubeadm]:
    with _lab() as lab:
        later = lab.build(job.later) if job.later else None
        folder, has_addons = job.addons_from, job.addons_from is not None
        build = lab.up(
            job.layout, job.kubernetes, preload=job.has_images, image_folder=folder, defaults=has_addons
        )
        installer = (
            Kdeploy(tool.source, lab, build, later, dns=has_addons)
            if tool.source
            else Kubeadm(lab, job, build, later)
        )
        _flush_disks()
        yield installer


@contextmanager
def _lab() -> Iterator[Lab]:
    with tempfile.TemporaryDirectory() as directory:
        lab = Lab(directory, _progress)
        try:
            yield lab
        finally:
            lab.down()


def _flush_disks() -> None:
    """Write out the new disks now, or that would fall into the measurement and slow etcd."""
    subprocess.run(["sync"], check=True)
