"""Installs with the `kdeploy` command, as a user does."""

import json
import subprocess
import sys
from collections.abc import Collection

from benchmarks.meter import Timings
from kdeploy import KdeployError
from kdeploy.config.editing import remove_nodes
from kdeploy.lab import Lab


def command(*words: str) -> str:
    done = subprocess.run(
        [sys.executable, "-m", "kdeploy", *words], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode:
        raise KdeployError(f"`kdeploy {words[0]}` exited {done.returncode}:\n{done.stderr}")
    return done.stdout


class Kdeploy:
    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self._with_every_host = lab.config_path.read_text() + "dns:\n  provider: none\n"

    def choose(self, nodes: Collection[str]) -> None:
        self.lab.config_path.write_text(self._with_every_host)
        remove_nodes(self.lab.config_path, self.lab.hosts.keys() - nodes)

    def up(self, *, expect_change: bool = True) -> Timings:
        result = json.loads(
            command("up", "--config", str(self.lab.config_path), "--timings", "--output=json")
        )
        if result["changed"] != expect_change:
            raise KdeployError(
                f"`kdeploy up` did not do what this case measures; its steps: {result['steps']}"
            )
        return list(result["timings"]["critical_path"])

    def kubeconfig(self) -> str:
        return self.lab.kubeconfig_path.read_text()
