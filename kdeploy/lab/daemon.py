"""A process tree that outlives the command that started it."""

import json
import os
import signal
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from kdeploy.lab import cgroups
from kdeploy.lab.machine import SYSTEM_PATH, tail, wait_for
from kdeploy.support.errors import KdeployError
from kdeploy.support.templating import render


class Daemon:
    """A background process in cgroups of its own, with a PID file and a log in the lab's workspace."""

    def __init__(self, workspace: Path, name: str) -> None:
        self.name = name
        self.workspace = workspace
        self.pid_file = workspace / f"{name}.pid"
        self.log = workspace / f"{name}.log"

    @property
    def pid(self) -> int | None:
        """The process ID, or None unless it runs.

        Its cgroup tells it from a later process with the same number.
        """
        with suppress(OSError, ValueError):
            pid = int(self.pid_file.read_text())
            membership = Path(f"/proc/{pid}/cgroup").read_text().replace("\n", "/")
            # A zombie has no namespaces.
            if f"/{self.workspace.name}/{self.name}/" in membership and Path(f"/proc/{pid}/ns/net").exists():
                return pid
        return None

    def start(
        self, command: Sequence[str | Path], ready: Callable[[], object], namespaces: Sequence[str] = ()
    ) -> None:
        """Kill any earlier instance, start the command in new `namespaces`, and wait until `ready` is true."""
        self.kill()
        groups = [group / self.name for group in lab_cgroups(self.workspace)]
        for group in groups:
            cgroups.create(group)
        script = render("lab/daemon.sh.j2", groups=groups, pid_file=self.pid_file, namespaces=namespaces)
        with self.log.open("w") as log:
            subprocess.run(
                ["sh", "-c", script, self.name, *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env={"PATH": SYSTEM_PATH},
                start_new_session=True,
                umask=0o022,
            )

        def started() -> object:
            if not self.pid:
                raise KdeployError(
                    f"{self.name} did not start:\n{tail(self.log.read_text(errors='replace'))}",
                    code="lab_failed",
                    remedy="Fix the cause and run the command again.",
                )
            return ready()

        wait_for(started, f"{self.name} to start (its log is {self.log})")

    def kill(self) -> None:
        """Kill the process and all its descendants, and remove its cgroups."""
        # A host's PID 1 goes first, so that it restarts nothing.
        if pid := self.pid:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        cgroups.destroy([group / self.name for group in lab_cgroups(self.workspace)])
        self.pid_file.unlink(missing_ok=True)


def claim_cgroups(workspace: Path) -> None:
    """Note the lab's cgroups before any is made, so that a later command finds them from anywhere."""
    draft = workspace / "cgroups.draft"
    draft.write_text(json.dumps([str(parent / workspace.name) for parent in cgroups.parents()]))
    draft.replace(workspace / "cgroups.json")


def lab_cgroups(workspace: Path) -> list[Path]:
    """Return the cgroups that `claim_cgroups` recorded for a lab."""
    record = workspace / "cgroups.json"
    return [Path(group) for group in json.loads(record.read_text())] if record.exists() else []
