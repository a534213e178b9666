"""Prepares image stores that already hold the images of a cluster, by letting a throwaway host pull them."""

from contextlib import suppress
from pathlib import Path

from filelock import Timeout

from kdeploy.lab import cache
from kdeploy.lab.host import Host
from kdeploy.lab.images import Build
from kdeploy.lab.machine import Progress, run
from kdeploy.lab.site import Site
from kdeploy.lab.supplied import DEFAULT_ADDONS
from kdeploy.support.templating import render

_FOR_DOCKER = ("kube", "etcd", "api_proxy", "cni_plugins", "helper", "pod_infra_container", "coredns")


def image_stores(build: Build, progress: Progress) -> Path:
    """Build the pre-loaded stores, and return a directory of `docker` and `kdeploy` for a host's /var/lib."""
    script = render(
        "lab/preload.sh.j2",
        images=sorted(
            {
                *build.rkes_images,
                *(image for key, image in build.images.items() if key.startswith(_FOR_DOCKER)),
            }
        ),
        pod_images=[
            build.images[key]
            for key in (
                "pod_infra_container",
                *(["helper"] if "canal_node" in build.images else []),
                *DEFAULT_ADDONS,
            )
            if key in build.images
        ],
    )

    def pull(target: Path) -> None:
        progress(f"Preparing pre-loaded disks for Kubernetes {build.version}")
        site = Site(cache.root() / f"kdeploy-lab-preload-{build.version}")
        host = Host(site.workspace, 1, build.host_system / "docker")
        site.destroy()
        try:
            site.start_hub()
            site.start_registry(build.programs, build.store)
            site.boot([host])
            run(*host.command("sh", "-c", script))
            host.power_off()
            for name in ("docker", "kdeploy"):
                (host.disk / "lib" / name).rename(target / name)
        finally:
            site.destroy()

    return cache.cached(f"preload-{build.version}", [build.host_system.name, build.store.name, script], pull)


def remove_abandoned_hosts() -> None:
    """Destroy the throwaway hosts that killed builds left running.

    A live build holds its lock, and is spared.
    """
    for workspace in cache.root().glob("kdeploy-lab-preload-*"):
        with suppress(Timeout), cache.lock(workspace.name.removeprefix("kdeploy-lab-")).acquire(timeout=0):
            Site(workspace).destroy()
