"""The running parts of a lab, all kept in one workspace: the hub, its servers and the hosts."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kdeploy.lab import cache, cgroups, credentials, disk, network
from kdeploy.lab.daemon import Daemon, claim_cgroups, lab_cgroups
from kdeploy.lab.host import Host
from kdeploy.lab.layers import with_loader
from kdeploy.lab.machine import run
from kdeploy.support.templating import render

_KERNEL_MODULES = ("overlay", "bridge", "veth", "br_netfilter", "vxlan", "nf_conntrack", "nf_tables")


class Site:
    """Starts and stops the processes of one workspace."""

    def __init__(self, workspace: Path) -> None:
        self.workspace = workspace
        self.hub = network.Hub(workspace)
        self.registry = Daemon(workspace, "registry")

    def start_hub(self) -> None:
        """Start the lab's network unless it runs, and create the lab's keys if it has none."""
        if self.hub.daemon.pid:
            return
        # Whatever outlived the hub is wired to nothing.
        self.power_off()
        self.workspace.mkdir(exist_ok=True)
        if not (self.workspace / "ssh_key.pub").exists():
            credentials.write_registry_certificate(self.workspace, network.HUB_ADDRESS)
            credentials.write_ssh_key(self.workspace / "ssh_key")
        if Path("/lib/modules").is_dir():
            run("sh", "-c", 'modprobe --all "$@"', "modprobe", *_KERNEL_MODULES, check=False)
        claim_cgroups(self.workspace)
        self.hub.start()

    def start_registry(self, programs: Path, store: Path) -> None:
        """Serve the images in `store` on the hub's address."""
        config = self.workspace / "registry.yml"
        config.write_text(
            render("lab/registry.yml.j2", store=store, address=network.REGISTRY, workspace=self.workspace)
        )
        command = with_loader(programs, programs / "usr/bin/docker-registry", "serve", config)
        self._serve(self.registry, network.REGISTRY_PORT, command)

    def start_apt_repository(self, programs: Path, packages: Path) -> None:
        """Serve a directory of Debian packages on the hub's address."""
        address = f"{network.HUB_ADDRESS}:{network.APT_PORT}"
        command = (programs / "usr/bin/busybox", "httpd", "-f", "-p", address, "-h", packages)
        self._serve(Daemon(self.workspace, "apt"), network.APT_PORT, command)

    def _serve(self, daemon: Daemon, port: int, command: Sequence[str | Path]) -> None:
        """Start a server in the hub's network unless it runs, and wait until it listens."""
        if not daemon.pid:
            daemon.start(self.hub.command(*command), lambda: self.hub.listens(port))

    def boot(self, hosts: Sequence[Host], preloaded: Path | None = None) -> None:
        """Boot hosts in parallel, and first make a disk for each that has none."""

        def boot_one(host: Host) -> None:
            if not host.disk.exists():
                images = preloaded if host.takes_preloaded_images else None
                disk.create(host, images)
            host.boot()

        with ThreadPoolExecutor(max_workers=8) as pool:
            list(pool.map(boot_one, hosts))

    def power_off(self) -> None:
        """Kill all of the lab's processes.

        Mounts and links exist only in the processes' namespaces, and go with them.
        """
        self.hub.stop()
        cgroups.destroy(lab_cgroups(self.workspace))

    def destroy(self) -> None:
        """Power everything off, and delete the workspace with its disks."""
        self.power_off()
        cache.delete(self.workspace)
