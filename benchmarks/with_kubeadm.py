"""Installs with kubeadm: `init` on the first host, then every `join` at once."""

import tempfile
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from benchmarks import kubeadm_addons, kubeadm_hosts
from benchmarks.job import Job
from benchmarks.kubeadm_hosts import CONFIG, HostSetUp
from kdeploy import KdeployError
from kdeploy.lab import Lab
from kdeploy.lab.host import Host
from kdeploy.lab.images import Build
from kdeploy.lab.machine import run
from kdeploy.support import parallel

_PATIENCE = "420"
# As kdeploy does, it leaves alone an etcd whose version stays, and certificates that are not due.
_UPGRADE = ("--etcd-upgrade=false", "--certificate-renewal=false", "--ignore-preflight-errors=all")


class Kubeadm:
    def __init__(self, lab: Lab, job: Job, build: Build, later: Build | None) -> None:
        self.lab, self._job, self._later = lab, job, later
        self._first, self._set_up = lab.host("n1"), HostSetUp(lab, job, build)
        self._addon_images = kubeadm_addons.images(build) if job.addons_from else []
        self._manifests = kubeadm_addons.manifests(job.addons_from, build) if job.addons_from else []
        self._installed: set[str] = set()
        self._wanted: set[str] = set()
        hosts = list(lab.hosts.values())
        if job.has_images:
            kubeadm_hosts.stock_images(hosts, [build, *filter(None, [later])])
        parallel.each(self._prepare, hosts)

    def choose(self, nodes: Collection[str]) -> None:
        self._wanted = set(nodes)

    def up(self) -> None:
        """Run `kubeadm init` and the joins. A bare host is set up while the first one runs `init`.

        Add-ons' images are pulled as soon as a host is set up, and their manifests are applied during the joins.
        """
        new = [self.lab.host(name) for name in sorted(self._wanted - self._installed)]
        with ThreadPoolExecutor(32) as pool:
            set_up: dict[str, Future[None]] = {
                host.name: pool.submit(self._set_up.over_ssh, host, pull=not self._job.has_images)
                for host in new
                if host.name in self._job.bare
            }

            def install(host: Host, *words: str) -> None:
                if host.name in set_up:
                    set_up[host.name].result()
                self._kubeadm(host, *words, "--config", CONFIG)

            def pull_addons(host: Host) -> None:
                set_up[host.name].result()
                self._set_up.pull(host, self._addon_images)

            for_addons = [pool.submit(pull_addons, host) for host in new if self._addon_images]
            if self._first in new:
                install(self._first, "init", f"--upload-certs={self._job.layout.nodes > 1}")
                for_addons += [pool.submit(self._apply, manifest) for manifest in self._manifests]
            parallel.each(lambda host: install(host, "join"), [host for host in new if host != self._first])
            for task in for_addons:
                task.result()
        self._installed |= self._wanted

    def choose_later_version(self) -> None:
        assert self._later
        for host in self.lab.hosts.values():
            kubeadm_hosts.link_programs(host, self._later)

    def upgrade(self) -> None:
        """Upgrade the control-plane nodes one at a time, then restart the kubelets together."""
        assert self._later
        hosts = list(self.lab.hosts.values())
        apply = ("apply", f"v{self._later.version}", "--yes")
        for host in hosts:
            words = apply if host == self._first else ("node",)
            self._kubeadm(host, "upgrade", *words, *_UPGRADE, "--skip-phases=addon/coredns")
        parallel.each(lambda host: run(*host.command("systemctl", "restart", "kubelet")), hosts)

    def kubeconfig(self) -> str:
        return run(*self._first.command("cat", "/etc/kubernetes/admin.conf"))

    def _apply(self, manifest: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "config").write_text(self.kubeconfig())
            settings = (f"--kubeconfig={folder}/config", f"--cache-dir={folder}")
            run(self.lab.kubectl_path, *settings, "apply", "--server-side", "--filename=-", stdin=manifest)

    def _prepare(self, host: Host) -> None:
        if host.name in self._job.bare:
            self._set_up.allow_root(host)
        else:
            self._set_up.beforehand(host)

    def _kubeadm(self, host: Host, *words: str) -> None:
        way = self._set_up.ssh(host) if host.name in self._job.bare else host.command()
        try:
            run(*way, "timeout", _PATIENCE, "kubeadm", *words)
        except KdeployError as error:
            journal = run(
                *host.command("journalctl", "--lines=30", "--output=cat", "--unit=kubelet"), check=False
            )
            error.node = host.name
            error.message += f"\nThe end of the kubelet's log:\n{journal}"
            raise
