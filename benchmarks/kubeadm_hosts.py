"""What kubeadm leaves to its user: the programs, the runtime, the images, the kubelet's unit and the network."""

import secrets
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from shlex import join

import jinja2

from benchmarks import pod_network
from benchmarks.job import Job
from kdeploy.lab import Lab, cache, debian
from kdeploy.lab.host import Host
from kdeploy.lab.images import Build
from kdeploy.lab.machine import install_missing, run
from kdeploy.support import parallel
from kdeploy.support.image_reference import ImageReference

CONFIG = "/etc/kubeadm.yml"
PROGRAMS = "/var/lib/kubeadm-programs"
_WORKER_IMAGES = ("kube_proxy", "pod_infra_container")
_IMAGES = ("kube_apiserver", "kube_controller_manager", "kube_scheduler", "etcd", *_WORKER_IMAGES)
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)


def link_programs(host: Host, build: Build) -> None:
    """Link Kubernetes' programs onto a host, so that the hosts share one cached copy of each."""
    programs = host.disk / PROGRAMS.removeprefix("/var/")
    programs.mkdir(exist_ok=True)
    sources = (build.kubernetes / name for name in ("kubeadm", "kubelet"))
    run("cp", "-a", "--link", "--remove-destination", *sources, build.programs / "usr/lib/cni", programs)


def stock_images(hosts: Sequence[Host], builds: Sequence[Build]) -> None:
    """Give each host's containerd the images. The hosts share all but its databases, as they do for kdeploy."""
    images = list(dict.fromkeys(build.images[key] for build in builds for key in _IMAGES))
    empty = "systemctl stop docker.socket docker containerd\nrm -rf /var/lib/containerd\n"

    def pull(target: Path) -> None:
        pulls = "".join(f"ctr --namespace k8s.io images pull {image} >/dev/null\n" for image in images)
        script = f"{empty}systemctl start containerd\n{pulls}systemctl stop containerd\n"
        run(*hosts[0].command("sh", "-eu"), stdin=script)
        (hosts[0].disk / "lib/containerd").rename(target / "containerd")

    store = cache.cached("kubeadm-images", [builds[0].host_system.name, builds[0].store.name, images], pull)

    def stock(host: Host) -> None:
        run(*host.command("sh", "-eu"), stdin=empty)
        run("cp", "-a", "--link", store / "containerd", host.disk / "lib")
        for database in store.glob("containerd/*/*.db"):
            run("cp", "--remove-destination", database, host.disk / "lib" / database.relative_to(store))
        run(*host.command("systemctl", "start", "containerd", "docker"))

    parallel.each(stock, hosts)


def _parallel_pulls(images: Iterable[str]) -> str:
    return f"printf '%s\\n' {join(images)} | xargs -n 1 -P 0 ctr --namespace k8s.io images pull >/dev/null\n"


class HostSetUp:
    def __init__(self, lab: Lab, job: Job, build: Build) -> None:
        self._lab, self._layout, self._build = lab, job.layout, build
        self._has_addons = job.addons_from is not None
        self._token = f"{secrets.token_hex(3)}.{secrets.token_hex(8)}"
        self._certificate_key = secrets.token_hex(32)

    def beforehand(self, host: Host) -> None:
        link_programs(host, self._build)
        run(*host.command("sh", "-eu"), stdin=self._script(host))

    def allow_root(self, host: Host) -> None:
        install_missing({"openssh-client": "ssh"}, lambda _: None)
        keys = f"cat ~{debian.SSH_USER}/.ssh/authorized_keys >/root/.ssh/authorized_keys"
        run(*host.command("sh", "-c", keys))

    def over_ssh(self, host: Host, *, pull: bool) -> None:
        """The programs arrive while the runtime restarts and pulls."""
        build, ssh = self._build, self.ssh(host)
        wanted = _IMAGES if host.number <= self._layout.nodes else _WORKER_IMAGES
        pulls = _parallel_pulls(build.images[key] for key in wanted)
        pack = ["tar", "-ch", "-C", str(build.kubernetes), "kubeadm", "kubelet"]
        pack += ["-C", str(build.programs / "usr/lib"), "cni"]
        unpack = f"mkdir -p {PROGRAMS} && tar -x -C {PROGRAMS}"
        tasks: list[Callable[[], str]] = [
            partial(run, "bash", "-o", "pipefail", "-c", f"{join(pack)} | {join([*ssh, unpack])}"),
            partial(run, *ssh, "sh -eu", stdin=self._script(host) + (pulls if pull else "")),
        ]
        parallel.each(lambda task: task(), tasks)

    def pull(self, host: Host, images: Iterable[str]) -> None:
        """Have a host that is set up pull these images, all at once."""
        run(*self.ssh(host), "sh -eu", stdin=_parallel_pulls(images))

    def ssh(self, host: Host) -> list[str]:
        """With the quickest cipher, and none of the caller's settings."""
        options = ("BatchMode=yes", "StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null")
        key = str(self._lab.directory / "ssh_key")
        flags = ["-F", "/dev/null", "-i", key, "-c", "aes128-gcm@openssh.com", *(f"-o{o}" for o in options)]
        return ["ssh", *flags, f"root@{host.address}"]

    def _script(self, host: Host) -> str:
        config = _TEMPLATES.get_template("kubeadm.yml.j2").render(
            host=host,
            first=self._lab.host("n1"),
            has_control_plane=host.number <= self._layout.nodes,
            version=self._build.version,
            etcd=ImageReference.parse(self._build.images["etcd"]),
            coredns=ImageReference.parse(self._build.images["coredns"]) if self._has_addons else None,
            token=self._token,
            certificate_key=self._certificate_key,
        )
        return _TEMPLATES.get_template("kubeadm-host.sh.j2").render(
            programs=PROGRAMS,
            pause=self._build.images["pod_infra_container"],
            network=None if self._has_addons else pod_network.bridge(host),
            config=config,
            path=CONFIG,
        )
