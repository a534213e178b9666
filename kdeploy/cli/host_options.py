"""The flags with which a command waits for its hosts, and prepares them."""

from dataclasses import dataclass
from typing import Annotated

import typer

from kdeploy.api.readiness import ReadinessKeywords
from kdeploy.cli.options import seconds

WaitForHosts = Annotated[
    float,
    typer.Option(
        "--wait-for-hosts",
        parser=seconds,
        metavar="DURATION",
        help="How long to wait for hosts that are still booting, such as 90s or 10m.",
    ),
]
Firewall = Annotated[
    bool,
    typer.Option("--firewall", help="When preparing hosts, open the cluster's ports in firewalld or ufw."),
]
DockerRepository = Annotated[
    str | None,
    typer.Option(
        "--docker-repository",
        metavar="URL",
        help="When preparing hosts, install Docker from this mirror of https://download.docker.com/linux.",
    ),
]
SystemPackages = Annotated[
    bool,
    typer.Option(
        "--system-packages",
        help="When preparing hosts, install Docker from the package repositories that each host already has.",
    ),
]


@dataclass
class HostFlags:
    """The flags of a command that can wait for its hosts and prepare them before its own work."""

    wait_for_hosts: WaitForHosts = 0
    prepare: Annotated[
        bool,
        typer.Option(
            "--prepare",
            help="First install Docker on new hosts, as `kdeploy prepare` does. "
            "Needs root or passwordless sudo on them.",
        ),
    ] = False
    system_packages: SystemPackages = False
    docker_repository: DockerRepository = None
    firewall: Firewall = False

    def keywords(self) -> ReadinessKeywords:
        """Return the flags as the keyword arguments of `Cluster.up` and its like."""
        return {
            "wait_for_hosts": self.wait_for_hosts,
            "prepare": self.prepare,
            "system_packages": self.system_packages,
            "docker_repository": self.docker_repository,
            "firewall": self.firewall,
        }
