"""Installs with the `kdeploy` command, as a user does."""

import json
import subprocess
import sys
from collections.abc import Collection
from pathlib import Path

from benchmarks.meter import Timings
from kdeploy import KdeployError
from kdeploy.config import editing
from kdeploy.desired.objects import manifests
from kdeploy.lab import Lab
from kdeploy.lab.images import Build
from kdeploy.lab.machine import run
from kdeploy.support import parallel


def command(source: Path, *words: str) -> str:
    """Run the kdeploy in the folder `source`, and return its output."""
    done = subprocess.run(
        [sys.executable, "-m", "kdeploy", *words],
        cwd=source,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise KdeployError(f"`kdeploy {words[0]}` exited {done.returncode}:\n{done.stderr}")
    return done.stdout


class Kdeploy:
    def __init__(
        self, source: Path, lab: Lab, build: Build, later: Build | None, *, dns: bool = False
    ) -> None:
        self._source, self.lab, self._build, self._later = source, lab, build, later
        self._with_every_host = lab.config_path.read_text() + ("" if dns else "dns:\n  provider: none\n")
        for path in build.manifests:  # the lab has no way out to download them
            manifests.remember(path.read_bytes())
        if later:
            keys = (key for key in later.images if key.startswith(("kube", "pod_infra_container")))
            pulls = "".join(f"docker pull --quiet {later.images[key]}\n" for key in keys)
            parallel.each(lambda host: run(*host.command("sh", "-eu"), stdin=pulls), lab.hosts.values())

    def choose(self, nodes: Collection[str]) -> None:
        self.lab.config_path.write_text(self._with_every_host)
        editing.removal(self.lab.config_path, self.lab.hosts.keys() - nodes).write()

    def choose_later_version(self) -> None:
        assert self._later
        old, new = (f"kubernetes_version: v{build.version}" for build in (self._build, self._later))
        self.lab.config_path.write_text(self._with_every_host.replace(old, new))

    def upgrade(self) -> Timings:
        return self.up()

    def converged_up(self) -> Timings:
        return self.up(expect_change=False)

    def up(self, *, expect_change: bool = True) -> Timings:
        result = json.loads(
            command(self._source, "up", "--config", str(self.lab.config_path), "--timings", "--output=json")
        )
        if result["changed"] != expect_change:
            raise KdeployError(
                f"`kdeploy up` did not do what this case measures; its steps: {result['steps']}"
            )
        return list(result["timings"]["critical_path"])

    def kubeconfig(self) -> str:
        return self.lab.kubeconfig_path.read_text()
