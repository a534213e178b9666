"""Compares what a host has with what it should have."""

from collections.abc import Iterable
from dataclasses import dataclass

from kdeploy.desired import layout
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.desired.model import Container, File, Setup
from kdeploy.model.observed import HostSeen


@dataclass(frozen=True)
class Drift:
    """How a container or a set-up on a host differs from what is wanted."""

    reason: str
    exists: bool
    running: bool = False
    damaged: bool = False
    """What is wanted has not changed; the host has."""
    untried: bool = False
    """What is wanted has yet to prove itself on this host."""


def of_container(wanted: Container, host: HostSeen) -> Drift | None:
    """Say how a host's container differs from the wanted one, if it does."""
    found = host.containers.get(wanted.name)
    interrupted = has_rollback(wanted.name, host)
    if not found:
        return Drift("the container does not exist yet", exists=False, untried=interrupted)
    if not found.running:
        untried = interrupted or found.spec != wanted.digest
        return Drift("the container is not running", exists=True, untried=untried)
    differing = differing_files(wanted.files, host)
    if found.spec != wanted.digest:
        return Drift(f"{differing or 'image or settings'} changed", exists=True, running=True, untried=True)
    if differing:
        reason = f"{differing} on the host is damaged or missing"
        return Drift(reason, exists=True, running=True, damaged=True, untried=interrupted)
    if found.altered:
        reason = f"the container's {found.altered} was changed on the host"
        return Drift(reason, exists=True, running=True, damaged=True, untried=interrupted)
    if interrupted:
        return Drift(
            "an earlier run was interrupted while replacing the container",
            exists=True,
            running=True,
            damaged=True,
            untried=True,
        )
    return None


def of_setup(wanted: Setup, host: HostSeen) -> Drift | None:
    """Say how a host's set-up differs from the wanted one, if it does."""
    applied = host.setups.get(wanted.name)
    if has_rollback(wanted.name, host):
        reason = f"an earlier run was interrupted while changing {wanted.purpose}"
        return Drift(reason, exists=True, running=True, damaged=True, untried=True)
    if applied is None:
        return Drift(f"install {wanted.purpose}", exists=False)
    if applied and applied != wanted.digest:
        return Drift(f"update {wanted.purpose}", exists=True, running=True, untried=True)
    if not applied or differing_files(wanted.files, host):
        return Drift(f"repair {wanted.purpose}", exists=True, running=bool(applied), damaged=True)
    if wanted.name in host.outdated_setups:
        reason = f"{wanted.purpose} still runs the old binary after a package upgrade"
        return Drift(reason, exists=True, running=True, untried=True)
    return None


def lost_service_rules(wanted: Iterable[Container], host: HostSeen) -> bool:
    """Whether one of these containers writes the iptables rules for Services, and the host lacks them."""
    return not host.has_service_rules and any(container.writes_service_rules for container in wanted)


def has_rollback(name: str, host: HostSeen) -> bool:
    """Whether a container or a set-up has a rollback copy, which an interrupted run has left."""
    return layout.previous(name) in host.containers or layout.rollback_script(name) in host.files


def has_open_transaction(host: HostSeen) -> bool:
    """Whether any part of a host has a rollback copy."""
    return any(has_rollback(name, host) for name in (*COMPONENTS, *host.setups, layout.FILES))


def drops_files(wanted: Setup | None, host: HostSeen) -> bool:
    """Whether the host has one of the user's files that `wanted` lacks, or has dropped it in an open transaction."""
    directory, copy = layout.directory(layout.FILES), layout.directory(layout.previous(layout.FILES))
    kept = {f"{directory}/{name}" for name in layout.WRITTEN_BY_SCRIPTS}
    kept |= {file.path for file in (wanted.files if wanted else ())}
    paths = (path.removeprefix(copy) for path in host.files)
    return any(path.startswith(f"{directory}/") and path not in kept for path in paths)


def installed(name: str, host: HostSeen) -> bool:
    """Whether anything of ours is left of a component or a set-up."""
    containers = (host.containers.get(name), host.containers.get(layout.previous(name)))
    prefix = f"{layout.directory(name)}/"
    return any(found and found.spec for found in containers) or any(
        path.startswith(prefix) for path in host.files
    )


def intact_files(files: tuple[File, ...], host: HostSeen) -> tuple[str, ...]:
    return tuple(file.path for file in files if _is_intact(file, host))


def differing_files(files: tuple[File, ...], host: HostSeen) -> str:
    """Return the names of the files that the host lacks or has otherwise, as one text."""
    return ", ".join(file.path.rpartition("/")[2] for file in files if not _is_intact(file, host))


def _is_intact(file: File, host: HostSeen) -> bool:
    return host.files.get(file.path) == file.fingerprint
