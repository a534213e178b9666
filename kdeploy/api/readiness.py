"""The keyword arguments with which a method waits for its hosts, and prepares them."""

from math import isfinite
from typing import TYPE_CHECKING, TypedDict

from kdeploy.support.errors import InputError

if TYPE_CHECKING:
    from kdeploy.features.hosts.intake import Readiness


class ReadinessKeywords(TypedDict):
    """The arguments that `Cluster.up` and its like pass on to `readiness`."""

    wait_for_hosts: float
    prepare: bool
    system_packages: bool
    docker_repository: str | None
    firewall: bool


def readiness(
    *,
    wait_for_hosts: float = 0,
    prepare: bool = False,
    system_packages: bool = False,
    docker_repository: str | None = None,
    firewall: bool = False,
    stage_upgrade: bool = False,
) -> "Readiness":
    """Validate the arguments, and return them as one value."""
    from kdeploy.features.hosts import packages
    from kdeploy.features.hosts.intake import Readiness
    from kdeploy.features.hosts.repairs import Choices

    if not (isfinite(wait_for_hosts) and wait_for_hosts >= 0):
        raise InputError(f"cannot wait {wait_for_hosts} s for hosts", remedy="Give 0 or more seconds.")
    if prepare:
        repository = packages.docker_repository(docker_repository, system_packages=system_packages)
        return Readiness(wait_for_hosts, Choices(repository, firewall, stage_upgrade))
    given = {
        "--system-packages": system_packages,
        "--docker-repository": docker_repository,
        "--firewall": firewall,
    }
    if flag := next((flag for flag, value in given.items() if value), None):
        raise InputError(f"{flag} has no effect without --prepare", remedy="Add --prepare, or leave it out.")
    return Readiness(wait_for_hosts)
