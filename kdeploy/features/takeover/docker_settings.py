"""Docker's settings that stop applying to pods, and whether the cluster file makes up for each."""

import ipaddress
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from kdeploy.config import ClusterConfig
from kdeploy.desired import layout
from kdeploy.desired.setups import runtime
from kdeploy.model.observed import Json

_RUNC = ("runc", "io.containerd.runc.v2")


@dataclass(frozen=True)
class DockerSettings:
    """The settings of a host's Docker that affect pods. `info` is what `docker info` reports."""

    info: Json
    certificates: Collection[str] = ()
    """The files under certs.d, as HOST/NAME."""
    has_default_runtime: bool = False
    """A drop-in names one for the pods' runtime."""
    loses_its_disk: bool = False
    """Docker's images have a disk of their own, and the pods' would go to the root file system."""


def lost(config: ClusterConfig, docker: DockerSettings, pods_images: str) -> Iterator[tuple[str, str]]:
    """Yield a message and a remedy for each Docker setting that pods would lose on containerd."""
    yield from _lost_registry_settings(config, docker.info.get("RegistryConfig") or {})
    for file in map(PurePosixPath, sorted(docker.certificates)):
        host, path = str(file.parent), f"{runtime.DOCKER_AUTHORITIES}/{file}"
        if file.suffix == ".cert":
            remedy = (
                "kdeploy does not support client certificates for registries. Add credentials for the registry "
                "under `private_registries`."
            )
            yield f"Docker authenticates to {host} with the client certificate {path}", remedy
        elif file.suffix == ".crt" and host not in {
            *runtime.authorities(config),
            *runtime.insecure_hosts(config),
        }:
            entry = f"- {{url: '{host}', ca_cert: {{file: {file.name}}}}}"
            yield (
                f"Docker trusts the CA certificate {path}",
                f"Copy the file next to cluster.yml, and add `{entry}` to `private_registries`.",
            )
    if (name := docker.info.get("DefaultRuntime", "runc")) not in _RUNC and not docker.has_default_runtime:
        remedy = (
            f"Define that runtime in a containerd drop-in file in {layout.RUNTIME_DROP_INS}, and set "
            "`default_runtime_name` there."
        )
        yield f"Docker's default runtime is {name}", remedy
    if docker.loses_its_disk:
        yield (
            f"Docker keeps its images on a separate disk ({docker.info['DockerRootDir']}), but the pods' images "
            "would fill the root disk",
            f"Mount a disk, or a folder on Docker's disk, at {pods_images}.",
        )


def _lost_registry_settings(config: ClusterConfig, settings: Json) -> Iterator[tuple[str, str]]:
    """Yield a message and a remedy for Docker's mirrors and insecure registries that the cluster file lacks."""
    mirrors = [url.rstrip("/") for url in settings.get("Mirrors") or ()]
    if not {url.partition("://")[2].lower() for url in mirrors} <= set(
        config.registry_mirrors.get("docker.io", ())
    ):
        yield (
            "Docker uses registry mirrors that cluster.yml does not list",
            f"Add `docker.io: {mirrors}` to `registry_mirrors`.",
        )
    insecure = runtime.insecure_hosts(config)
    for host, index in (settings.get("IndexConfigs") or {}).items():
        if not index["Secure"] and host not in insecure:
            yield (
                f"Docker treats {host} as insecure",
                f"Add `- {{url: '{host}', insecure: true}}` to `private_registries`.",
            )
    ranges = map(ipaddress.ip_network, settings.get("InsecureRegistryCIDRs") or ())
    if not insecure and (insecure_ranges := [str(network) for network in ranges if not network.is_loopback]):
        yield (
            f"Docker treats every registry in {', '.join(insecure_ranges)} as insecure",
            "Add `- {url: HOST, insecure: true}` to `private_registries` for each of these registries that pods use.",
        )
