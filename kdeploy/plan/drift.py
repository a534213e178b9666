"""Compares what a host has with what it should have."""

from dataclasses import dataclass

from kdeploy.desired import layout
from kdeploy.desired.model import Container, File, Setup
from kdeploy.observed import HostSeen


@dataclass(frozen=True)
class Drift:
    reason: str
    exists: bool
    running: bool = False
    damaged: bool = False
    """What is wanted has not changed; the host has."""


def of_container(wanted: Container, host: HostSeen) -> Drift | None:
    found = host.containers.get(wanted.name)
    if not found:
        return Drift("it has no container", exists=False)
    if not found.running:
        return Drift("its container is not running", exists=True)
    differing = _differing(wanted.files, host)
    if found.spec != wanted.digest:
        return Drift(f"{differing or 'its image or settings'} changed", exists=True, running=True)
    if differing:
        return Drift(
            f"{differing} on the host is damaged or missing", exists=True, running=True, damaged=True
        )
    if layout.previous(wanted.name) in host.containers:
        return Drift("its replacement was interrupted", exists=True, running=True, damaged=True)
    return None


def of_setup(wanted: Setup, host: HostSeen) -> Drift | None:
    applied = host.setups.get(wanted.name)
    if applied is None:
        return Drift(f"install {wanted.purpose}", exists=False)
    if applied and applied != wanted.digest:
        return Drift(f"update {wanted.purpose}", exists=True, running=True)
    if not applied or _differing(wanted.files, host):
        return Drift(f"repair {wanted.purpose}", exists=True, running=bool(applied), damaged=True)
    return None


def installed(name: str, host: HostSeen) -> bool:
    """Whether anything of ours is left of a component or a set-up."""
    containers = (host.containers.get(name), host.containers.get(layout.previous(name)))
    prefix = f"{layout.directory(name)}/"
    return any(found and found.spec for found in containers) or any(
        path.startswith(prefix) for path in host.files
    )


def _differing(files: tuple[File, ...], host: HostSeen) -> str:
    return ", ".join(
        file.path.rpartition("/")[2] for file in files if host.files.get(file.path) != file.fingerprint
    )
