"""Installs with RKE's own program."""

from collections.abc import Collection
from pathlib import Path

from ruamel.yaml import YAML

from benchmarks import pod_network
from kdeploy.config import editing
from kdeploy.lab import Lab
from kdeploy.lab.images import Build
from kdeploy.lab.machine import run
from kdeploy.lab.rke import program as rke_program

_NO_ADDONS = {
    "network": {"plugin": "none"},
    **{block: {"provider": "none"} for block in ("dns", "ingress", "monitoring")},
}


class Rke:
    def __init__(self, lab: Lab, build: Build, program: Path) -> None:
        """The hosts get their pod network beforehand, as they do for kubeadm."""
        self.lab, self._program = lab, program.absolute()
        config = YAML().load(lab.config_path) | _NO_ADDONS
        config["services"]["etcd"] = {"snapshot": False, "backup_config": {"enabled": False}}
        YAML().dump(config, lab.config_path)
        self._with_every_host = lab.config_path.read_text()
        for host in lab.hosts.values():
            run("cp", "-a", "--link", build.programs / "usr/lib/cni", host.disk / "lib/cni-programs")
            script = "mkdir -p /etc/cni/net.d /opt/cni; cp -a /var/lib/cni-programs /opt/cni/bin; cat >$0"
            run(
                *host.command("sh", "-euc", script, "/etc/cni/net.d/10-pods.conflist"),
                stdin=pod_network.bridge(host),
            )

    def choose(self, nodes: Collection[str]) -> None:
        self.lab.config_path.write_text(self._with_every_host)
        editing.removal(self.lab.config_path, self.lab.hosts.keys() - nodes).write()

    def up(self) -> None:
        rke_program.deploy(self._program, self.lab.config_path)

    def converged_up(self) -> None:
        self.up()

    def kubeconfig(self) -> str:
        return self.lab.kubeconfig_path.read_text()
