"""Fetches Kubernetes and the lab's other programs from conda-forge."""

import asyncio
from pathlib import Path

from kdeploy.lab import cache
from kdeploy.lab.machine import Progress
from kdeploy.support.errors import KdeployError

ACTIONLINT_VERSION = "1.7.12"
COREDNS_VERSION = "1.8.4"
HELM_VERSION = "4.2.0"
HELM_3_VERSION = "3.19.0"
OPENTOFU_VERSION = "1.11.5"
SEAWEEDFS_VERSION = "4.18"
TRAEFIK_VERSION = "3.7.1"
VAULT_VERSION = "2.0.1"


def kubernetes(version: str, progress: Progress) -> Path:
    """Fetch Kubernetes, and return the directory with kubectl, kubeadm, the kubelet and the control plane."""
    specs = [f"kubernetes-server=={version}", f"kubernetes-client=={version}"]
    return _programs(f"kubernetes-{version}", specs, progress)


def coredns(progress: Progress) -> Path:
    """Fetch CoreDNS, and return the program's path."""
    return _programs(f"coredns-{COREDNS_VERSION}", [f"coredns=={COREDNS_VERSION}"], progress) / "coredns"


def traefik(progress: Progress) -> Path:
    """Fetch Traefik, and return the program's path."""
    return _programs(f"traefik-{TRAEFIK_VERSION}", [f"traefik=={TRAEFIK_VERSION}"], progress) / "traefik"


def helm(progress: Progress, version: str = HELM_VERSION) -> Path:
    """Fetch Helm, and return the program's path."""
    return _programs(f"helm-{version}", [f"kubernetes-helm=={version}"], progress) / "helm"


def seaweedfs(progress: Progress) -> Path:
    """Fetch SeaweedFS, an S3 server for the tests of backups, and return the program's path."""
    return _programs(f"seaweedfs-{SEAWEEDFS_VERSION}", [f"seaweedfs=={SEAWEEDFS_VERSION}"], progress) / "weed"


def opentofu(progress: Progress) -> Path:
    """Fetch OpenTofu, for the tests of machine lists, and return the program's path."""
    return _programs(f"opentofu-{OPENTOFU_VERSION}", [f"opentofu=={OPENTOFU_VERSION}"], progress) / "tofu"


def vault(progress: Progress) -> Path:
    """Fetch Vault, for the tests of an external CA, and return the program's path."""
    return _programs(f"vault-{VAULT_VERSION}", [f"vault=={VAULT_VERSION}"], progress) / "vault"


def actionlint(progress: Progress) -> Path:
    """Fetch actionlint, for the test of the manual's workflow, and return the program's path."""
    return (
        _programs(f"actionlint-{ACTIONLINT_VERSION}", [f"actionlint=={ACTIONLINT_VERSION}"], progress)
        / "actionlint"
    )


def _programs(name: str, specs: list[str], progress: Progress) -> Path:
    """Install conda packages into the cache unless they are there, and return their `bin` directory."""

    def build(target: Path) -> None:
        progress(f"Fetching {name}")
        asyncio.run(install(specs, target))
        (target / "prefix/bin").rename(target / "bin")
        cache.delete(target / "prefix")
        cache.delete(target / "downloads")

    return cache.cached(name, specs, build) / "bin"


async def install(specs: list[str], target: Path) -> None:
    """Install conda packages into the folder `prefix` of `target`."""
    try:
        import rattler
    except ImportError as error:
        raise KdeployError(
            "building the lab needs kdeploy's `lab` extra, which is not installed",
            code="lab_unavailable",
            remedy="Run `pip install '.[lab]'` in kdeploy's checkout, or use `scripts/lab`.",
        ) from error
    try:
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=cache.root() / "conda-index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, target / "prefix", cache_dir=target / "downloads", show_progress=False)
    except Exception as error:  # rattler's errors share no base class
        raise KdeployError(
            f"cannot fetch {' and '.join(specs)} from conda-forge: {error}",
            code="lab_failed",
            remedy="Check the network, and use a version that `kdeploy versions` lists as tested.",
        ) from error
