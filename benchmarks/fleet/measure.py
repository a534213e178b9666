"""Runs `kdeploy up` against the simulator, each in a process of its own, and measures both."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from ruamel.yaml import YAML

from benchmarks.fleet.api import NETWORK
from benchmarks.fleet.outputs import LOCK
from benchmarks.fleet.protocol import Json
from benchmarks.fleet.world import BASTION
from kdeploy.desired import layout
from kdeploy.support.atomic import write_private

ROUND_TRIP = 0.05
_CHECKOUT = Path(__file__).parents[2]
_BOOKKEEPING = {LOCK, layout.STATE_COPY, layout.UPLOAD_KEY, layout.STATE_HEADER}
_USER = "deploy"
_EXPECTED_WARNING = "the flannel network does not enforce NetworkPolicy"


class SimulationError(Exception):
    pass


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    threads: int
    open_files: int
    state_mb: float
    steps: int
    simulator_cpu_seconds: float
    requests: int
    workers_at_once: int
    hosts_reached: int
    logins: int
    """The most at any one sshd."""
    startups: int
    """The most connections that had not logged in yet, at any one sshd."""
    changed_hosts: tuple[str, ...]
    """Apart from state copies and locks."""


class Simulation:
    def __init__(self, directory: Path, simulator: "subprocess.Popen[str]", settings: Json) -> None:
        self.directory, self._simulator = directory, simulator
        places = self._hear()
        self._nodes = [node | {"user": _USER} for node in places["nodes"]]
        self._settings = {
            "ssh_key_path": "key",
            "network": {"plugin": NETWORK, "manifest": str(Path(__file__).with_name("network.yml"))},
            # The default range has room for 256 nodes.
            "services": {"kube-controller": {"cluster_cidr": "10.64.0.0/10"}},
            **settings,
        }
        if bastion := places.get("bastion"):
            self._settings["bastion_host"] = bastion | {"user": _USER, "ssh_key_path": "key"}

    def up(self, hosts: int, *, only_last: bool = False) -> Run:
        """Run and measure `kdeploy up` with the first `hosts` hosts. `only_last` limits it to the last of them."""
        limit = ["--limit", self._nodes[hosts - 1]["hostname_override"]] if only_last else []
        directory = self.directory
        YAML().dump({"nodes": self._nodes[:hosts], **self._settings}, directory / "cluster.yml")
        self._tally()
        with (directory / "out").open("w") as out, (directory / "log").open("w") as log:
            start = time.monotonic()
            process = subprocess.Popen(
                [sys.executable, "-m", "kdeploy", "up", "--output", "json", *limit],
                cwd=directory,
                env=_environment(directory),
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=log,
            )
            usage, threads, open_files = _watch(process)
            seconds = time.monotonic() - start
        tally, progress = self._tally(), (directory / "log").read_text()
        if process.returncode:
            raise SimulationError(f"`kdeploy up` failed:\n{progress[-2000:]}")
        # A skipped check or a retry would make this the time of some other run.
        for line in progress.splitlines():
            is_warning = line.startswith("Warning:") and _EXPECTED_WARNING not in line
            if is_warning or "trying again" in line:
                raise SimulationError(f"`kdeploy up` did not run cleanly: {line}")
        return Run(
            seconds=round(seconds, 1),
            cpu_seconds=round(usage.ru_utime + usage.ru_stime, 1),
            peak_mb=round(usage.ru_maxrss * 1024 / 1e6),
            threads=threads,
            open_files=open_files,
            state_mb=round((directory / "cluster.kdstate").stat().st_size / 1e6, 1),
            steps=len(json.loads((directory / "out").read_text())["steps"]),
            simulator_cpu_seconds=round(tally["cpu_seconds"], 1),
            requests=tally["requests"],
            workers_at_once=tally["workers_at_once"],
            hosts_reached=len(tally["logins"].keys() - {BASTION}),
            logins=max(tally["logins"].values()),
            startups=max(tally["startups"].values()),
            changed_hosts=tuple(name for name, made in tally["changes"].items() if set(made) - _BOOKKEEPING),
        )

    def _tally(self) -> Json:
        assert self._simulator.stdin
        with suppress(BrokenPipeError):
            os.write(self._simulator.stdin.fileno(), b"\n")
        return self._hear()

    def _hear(self) -> Json:
        assert self._simulator.stdout
        if not (line := self._simulator.stdout.readline()):
            raise SimulationError("the simulator ended; its own error is above")
        document: Json = json.loads(line)
        return document


@contextmanager
def simulation(
    hosts: int, *, round_trip: float = ROUND_TRIP, bastion: bool = False, concurrency: int | None = None
) -> Iterator[Simulation]:
    """Start the simulator with this many hosts, and stop it afterwards."""
    key = Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
    # asyncssh imports algorithms that cryptography has deprecated.
    python = [sys.executable, "-W", "ignore:DSA is deprecated"]
    command = [*python, "-m", "benchmarks.fleet.simulator", str(hosts), str(round_trip), public]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_private(
            directory / "key", key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
        )
        # It ends with its input, so also when this process is killed.
        with subprocess.Popen(
            [*command, *(["--bastion"] if bastion else [])],
            env=_environment(directory),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as simulator:
            yield Simulation(directory, simulator, {"concurrency": concurrency} if concurrency else {})


def _environment(home: Path) -> dict[str, str]:
    """Return an environment without the caller's SSH settings, agent or passphrase."""
    path = os.pathsep.join(filter(None, (str(_CHECKOUT), os.environ.get("PYTHONPATH"))))
    return {"HOME": str(home), "PYTHONPATH": path}


def _watch(process: "subprocess.Popen[bytes]") -> tuple[resource.struct_rusage, int, int]:
    """Wait for a process to end. Return what it used, and the most threads and open files that were seen."""
    most, ended = {"task": 0, "fd": 0}, threading.Event()

    def sample() -> None:
        with suppress(OSError):
            while not ended.wait(0.5):
                for kind in most:
                    most[kind] = max(most[kind], len(list(Path(f"/proc/{process.pid}/{kind}").iterdir())))

    threading.Thread(target=sample, daemon=True).start()
    try:
        _, status, usage = os.wait4(process.pid, 0)
    except BaseException:
        process.kill()
        process.wait()
        raise
    finally:
        ended.set()
    process.returncode = os.waitstatus_to_exitcode(status)
    return usage, most["task"], most["fd"]
