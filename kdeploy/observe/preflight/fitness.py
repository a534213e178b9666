"""The facts about one host that the preflight checks work from."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

from pydantic import BeforeValidator

from kdeploy.observe.outputs import AddressOutput, FactsOutput
from kdeploy.support.errors import KdeployError

IPTABLES_MODULES = ("nft_compat", "xt_addrtype", "xt_comment", "xt_conntrack", "xt_MASQUERADE")
"""Docker's and kube-proxy's rules need these. RHEL 10 has them, and br_netfilter, in a package of their own."""
# The programs that listen during a port probe. Any that a broken connection left behind end by themselves.
_PROBE_PROGRAMS = {"tcp": ("systemd-socket-",), "udp": ("systemd-socket-", "cat")}
# Only GNU's `date` knows %N.
_Seconds = Annotated[float, BeforeValidator(lambda text: text.removesuffix(".%N"))]


class Listener(NamedTuple):
    """A listening socket on a host."""

    place: str
    """ADDRESS:PORT"""
    program: str
    """Empty if the SSH user may not know."""


class Unit(NamedTuple):
    """A systemd service that is installed."""

    name: str
    active_state: str
    file_state: str


class Disk(NamedTuple):
    """A file system's free space and its mount point."""

    free_kib: int
    mount: str


@dataclass(frozen=True)
class PeerOutput(AddressOutput):
    """A host's address and listening sockets, and its clock at the start and end of the script."""

    TEMPLATE = "host/peer.sh.j2"

    started: _Seconds
    tcp: tuple[Listener, ...]
    udp: tuple[Listener, ...]
    ended: _Seconds


@dataclass(frozen=True)
class FitnessOutput(FactsOutput, PeerOutput):
    """Everything that the preflight script reports about a host."""

    TEMPLATE = "host/fitness.sh.j2"

    uid: int
    user: str
    groups: tuple[str, ...]
    os: tuple[str, ...]
    """The distribution's ID, and then those of the distributions that it is like."""
    os_codename: str
    """Of the Debian or Ubuntu release that it is based on."""
    kernel: str
    systemd: bool
    missing_tools: tuple[str, ...]
    dockerd: str
    docker_cli: str
    debian_packages: tuple[str, ...]
    """The installed ones that have to do with Docker."""
    has_unfinished_packages: bool
    """dpkg is at work, or was cut short, as by a reboot."""
    containerd_advisories: tuple[str, ...]
    """The CVEs that the changelog of the distribution's containerd package names."""
    docker_snap: bool
    units: tuple[Unit, ...]
    """Docker, firewalld, and the services of other Kubernetes installers."""
    ufw_enabled: bool
    processes: tuple[str, ...]
    links: tuple[str, ...]
    cgroup: str
    """The type of the file system at /sys/fs/cgroup."""
    controllers: tuple[str, ...]
    missing_modules: tuple[str, ...]
    swap: tuple[str, ...]
    boot_swap: tuple[str, ...]
    disks: tuple[Disk, ...]
    cpu_model: str
    cpu_flags: tuple[str, ...]
    waiting_images: tuple[str, ...]
    selinux_enforcing: bool
    leftovers: tuple[str, ...]
    hides_leftovers: bool
    """The SSH user may not look where another network plugin's files would be."""

    def unit(self, name: str) -> Unit | None:
        """Return the systemd service of this name, or None if it is not installed."""
        return next((unit for unit in self.units if unit.name == name), None)

    @property
    def foreign_units(self) -> list[str]:
        """Other installers' services that run, or start at boot."""
        return [
            unit.name
            for unit in self.units
            if unit.name not in ("docker", "firewalld")
            and (unit.active_state.startswith("activ") or unit.file_state == "enabled")
        ]

    @property
    def firewall(self) -> str | None:
        """The name of the firewall that is on."""
        if self.ufw_enabled:
            return "ufw"
        firewalld = self.unit("firewalld")
        return "firewalld" if firewalld and firewalld.active_state == "active" else None

    @property
    def package_manager(self) -> Literal["apt", "dnf"] | None:
        """The host's package manager, or None on a system for which Docker has no repository."""
        if {"debian", "ubuntu"} & set(self.os):
            return "apt"
        return "dnf" if {"rhel", "centos", "fedora"} & set(self.os) and self.os[0] != "amzn" else None

    @property
    def has_packaged_containerd(self) -> bool:
        """Whether the containerd on the PATH is a package's, and not one that was put in /usr/local by hand."""
        return self.containerd in ("/usr/bin/containerd", "/bin/containerd")

    @property
    def containerd_backports(self) -> tuple[str, ...]:
        """The CVEs that the distribution has fixed in the containerd that the host uses."""
        return self.containerd_advisories if self.has_packaged_containerd else ()

    @property
    def extra_modules_package(self) -> str | None:
        """On RHEL 10 and its clones, the package that has the running kernel's IPTABLES_MODULES."""
        release, _, variant = self.kernel.partition("+")  # such as +64k or +rt
        if not (found := re.search(r"\.el(\d+)[._]", release)) or int(found[1]) < 10:
            return None
        return "-".join(filter(None, ("kernel", variant, "modules-extra", release)))

    @property
    def has_only_snap_docker(self) -> bool:
        return self.docker_snap and not self.dockerd


@dataclass(frozen=True)
class DockerSeen:
    """What a host's Docker reports about itself, its containers and its images."""

    version: str
    rootless: bool = False
    remaps_users: bool = False
    has_proxy: bool = False
    strangers: tuple[str, ...] = ()
    """Containers that have a component's name, and that kdeploy did not make."""
    images: frozenset[str] = frozenset()
    runs_containers: bool = False


@dataclass(frozen=True)
class Peer:
    """What another host's checks need to know of a host."""

    facts: PeerOutput
    clock: tuple[float, float]
    """The least and the most that the host's clock can be ahead of the operator's, in seconds."""
    is_ours: bool
    """kdeploy has claimed it, so the components, ports and data there are no obstacle."""

    @property
    def ip(self) -> str:
        return self.facts.ip

    def listener(self, protocol: str, port: int) -> str | None:
        """Return the program that listens on a port.

        That is empty text if the SSH user may not see its name, and None if the port is free.
        """
        for address, program in self.facts.tcp if protocol == "tcp" else self.facts.udp:
            if address.endswith(f":{port}") and program not in _PROBE_PROGRAMS[protocol]:
                return program
        return None

    def serves(self, port: int) -> bool:
        """Return whether a program accepts TCP connections on this port at the address that peers use."""
        listening = {listener.place for listener in self.facts.tcp}
        return any(f"{address}:{port}" in listening for address in (self.ip, "*", "0.0.0.0", "[::]"))


@dataclass(frozen=True)
class Fitness(Peer):
    """What a host's own checks need to know of it."""

    facts: FitnessOutput
    docker: DockerSeen | KdeployError
    firewall_rules: str = ""
    """What its firewall says of itself; empty where that could not be read."""


def version_of(text: str) -> tuple[int, ...] | None:
    """Return the first major and minor version in the text, or None."""
    found = re.search(r"(?:^|[ v])(\d+)\.(\d+)", text)
    return (int(found[1]), int(found[2])) if found else None
