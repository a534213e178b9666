"""Installs with kubeadm: `init` on the first host, then every `join` at once."""

import json
import secrets
from collections.abc import Collection
from pathlib import Path

import jinja2

from kdeploy import KdeployError
from kdeploy.lab import Lab, Layout, cache
from kdeploy.lab.host import Host
from kdeploy.lab.machine import run
from kdeploy.support import parallel
from kdeploy.support.image_reference import ImageReference

_IMAGES = (
    "kube_apiserver",
    "kube_controller_manager",
    "kube_scheduler",
    "kube_proxy",
    "etcd",
    "pod_infra_container",
)
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_CONFIG = "/etc/kubeadm.yml"
_PATIENCE = "180"


class Kubeadm:
    def __init__(self, lab: Lab, layout: Layout) -> None:
        """Does what kubeadm leaves to its user: the runtime, the images, the kubelet's unit and the network."""
        self.lab, self._layout, self._build = lab, layout, lab.build()
        self._first = lab.host("n1")
        self._token = f"{secrets.token_hex(3)}.{secrets.token_hex(8)}"
        self._certificate_key = secrets.token_hex(32)
        self._installed: set[str] = set()
        self._wanted: set[str] = set()
        hosts = list(lab.hosts.values())
        parallel.each(self._set_up, hosts)
        images = [self._build.images[key] for key in _IMAGES]
        recipe = [self._build.host_system.name, self._build.store.name, images]
        store = cache.cached("kubeadm-images", recipe, lambda target: self._pull(images, target))
        parallel.each(lambda host: _start_runtime(host, store), hosts)

    def choose(self, nodes: Collection[str]) -> None:
        self._wanted = set(nodes)

    def up(self) -> None:
        if not self._installed:
            _kubeadm(
                self._first, "init", "--upload-certs" if self._layout.nodes > 1 else "--upload-certs=false"
            )
            self._installed.add(self._first.name)
        parallel.each(lambda name: _kubeadm(self.lab.host(name), "join"), self._wanted - self._installed)
        self._installed |= self._wanted

    def kubeconfig(self) -> str:
        return run(*self._first.command("cat", "/etc/kubernetes/admin.conf"))

    def _set_up(self, host: Host) -> None:
        # Linked like the images, so that the hosts share one warm copy of each program.
        programs = host.disk / "lib/kubeadm-programs"
        programs.mkdir()
        sources = (self._build.kubernetes / name for name in ("kubeadm", "kubelet"))
        run("cp", "-a", "--link", *sources, self._build.programs / "usr/lib/cni", programs)
        network = {
            "cniVersion": "1.0.0",
            "name": "pods",
            "plugins": [
                {
                    "type": "bridge",
                    "isDefaultGateway": True,
                    "ipam": {"type": "host-local", "subnet": f"10.42.{host.number}.0/24"},
                }
            ],
        }
        config = _TEMPLATES.get_template("kubeadm.yml.j2").render(
            host=host,
            first=self._first,
            has_control_plane=host.number <= self._layout.nodes,
            version=self._build.version,
            etcd=ImageReference.parse(self._build.images["etcd"]),
            token=self._token,
            certificate_key=self._certificate_key,
        )
        script = _TEMPLATES.get_template("kubeadm-host.sh.j2").render(
            pause=self._build.images["pod_infra_container"],
            network=json.dumps(network),
            config=config,
            path=_CONFIG,
        )
        run(*host.command("sh", "-eu"), stdin=script)

    def _pull(self, images: list[str], target: Path) -> None:
        pulls = "".join(f"ctr --namespace k8s.io images pull {image} >/dev/null\n" for image in images)
        run(
            *self._first.command("sh", "-eu"),
            stdin=f"systemctl start containerd\n{pulls}systemctl stop containerd\n",
        )
        (self._first.disk / "lib/containerd").rename(target / "containerd")


def _start_runtime(host: Host, store: Path) -> None:
    """containerd rewrites only its databases, so the hosts share the rest, as they do for kdeploy."""
    run("cp", "-a", "--link", store / "containerd", host.disk / "lib")
    for database in store.glob("containerd/*/*.db"):
        run("cp", "--remove-destination", database, host.disk / "lib" / database.relative_to(store))
    run(*host.command("systemctl", "start", "containerd"))


def _kubeadm(host: Host, *words: str) -> None:
    try:
        run(*host.command("timeout", _PATIENCE, "kubeadm", *words, "--config", _CONFIG))
    except KdeployError as error:
        journal = run(
            *host.command("journalctl", "--lines=30", "--output=cat", "--unit=kubelet"), check=False
        )
        error.node, error.message = host.name, f"{error.message}\nThe end of the kubelet's log:\n{journal}"
        raise
