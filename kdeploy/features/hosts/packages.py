"""The commands that install packages with apt or dnf, and Docker from its own repository or the system's."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from shlex import join

from kdeploy.observe.preflight.fitness import FitnessOutput
from kdeploy.support.errors import InputError, KdeployError
from kdeploy.support.templating import render

DOCKER_REPOSITORY = "https://download.docker.com/linux"
_DOCKERS_PACKAGES = "docker-ce docker-ce-cli containerd.io"
# Each tool's package on Debian and on RHEL.
_TOOL_PACKAGES = {
    "ip": ("iproute2", "iproute"),
    "ss": ("iproute2", "iproute"),
    "iptables": ("iptables", "iptables"),
    "flock": ("util-linux", "util-linux"),
    "find": ("findutils", "findutils"),
}
_APT = "patiently apt-get -q -y -o DPkg::Lock::Timeout=300"
# That timeout covers dpkg's lock alone. A host that has just booted often holds those of the lists and downloads.
_RETRY_WHILE_LOCKED = (
    'patiently() { end=$(($(date +%s) + 600)); until said=$(DEBIAN_FRONTEND=noninteractive "$@" 2>&1); do '
    "echo \"$said\" | grep -qE 'Could not get lock|lock was locked|locked by another' && "
    '[ "$(date +%s)" -lt "$end" ] || { echo "$said"; return 1; }; sleep 1; done; }'
)
# Without an answer, dpkg would stop to ask about an edited /etc/containerd/config.toml.
_KEEP_EDITED_FILES = "-o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold"
# Docker's packages declare their conflicts with docker.io, docker-cli, containerd and runc, so apt replaces those.
# These only hold the same files, and dpkg would fail halfway.
_UNDECLARED_CONFLICTS = ("docker-buildx", "docker-compose", "docker-compose-v2", "podman-docker")
_DNF = "dnf -q -y"


def docker_repository(url: str | None, *, system_packages: bool) -> str | None:
    """Return the URL that Docker is to come from, or None for the repositories that each host has already."""
    if system_packages and url:
        raise InputError(
            "--system-packages adds no repository, so --docker-repository would have no effect",
            remedy="Give only one of them.",
        )
    if url and not re.fullmatch(r"(https?|ftp|file)://\S+", url):
        raise InputError(
            f"{url!r} is not the URL of a package repository",
            remedy=f"Pass the URL of your mirror of {DOCKER_REPOSITORY}.",
        )
    return None if system_packages else (url or DOCKER_REPOSITORY).rstrip("/")


@dataclass(frozen=True)
class Apt:
    """Builds the shell commands that install packages on Debian and Ubuntu."""

    node: str
    facts: FitnessOutput
    repository: str | None

    def install_tools(self, tools: Collection[str]) -> list[str]:
        """Install the packages that have these programs."""
        return [
            *self._preamble(),
            f"{_APT} install {' '.join(sorted({_TOOL_PACKAGES[t][0] for t in tools}))}",
        ]

    def install_client(self) -> list[str]:
        """Install the client that goes with the daemon that is there."""
        client = "docker-ce-cli" if "docker-ce" in self.facts.debian_packages else "docker-cli"
        return [*self._preamble(), f"{_APT} install {client}"]

    def install_docker(self, *, download_only: bool = False) -> list[str]:
        """Install or upgrade Docker and containerd. Nothing is purged, as that would delete Docker's data."""
        install = f"{_APT} {'--download-only' if download_only else _KEEP_EDITED_FILES} install"
        if not self.repository:
            if "docker-ce" in self.facts.debian_packages:
                return [*self._preamble(), f"{install} {_DOCKERS_PACKAGES}"]
            # From Debian 13 the client is a package of its own.
            client = "$(apt-cache pkgnames docker-cli | grep -x docker-cli)"
            return [*self._preamble(), f"{install} docker.io containerd {client}"]
        removals = "".join(
            f" {name}-" for name in _UNDECLARED_CONFLICTS if name in self.facts.debian_packages
        )
        commands = [*self._preamble(), *self._add_source(), f"{install} {_DOCKERS_PACKAGES}{removals}"]
        if "docker.io" in self.facts.debian_packages and not download_only:
            # docker.io leaves this behind. A later `apt purge` would run it, and delete the new Docker's data.
            commands.append("rm -f /var/lib/docker/nuke-graph-directory.sh")
        return commands

    def _preamble(self) -> list[str]:
        """Return the commands that every use of apt begins with."""
        # dpkg first finishes what an interrupted run left; apt reports it if that was needed and failed.
        commands = [_RETRY_WHILE_LOCKED, "patiently dpkg --configure -a || true", f"{_APT} update"]
        if self.facts.has_unfinished_packages:  # it may have stopped before it had unpacked all dependencies
            commands.append(f"{_APT} --fix-broken --no-remove install")
        return commands

    def _add_source(self) -> list[str]:
        """Return the commands that add Docker's repository."""
        if not self.facts.os_codename:
            raise KdeployError(
                "/etc/os-release on this host has no codename, so kdeploy cannot choose packages from "
                "Docker's repository",
                code="host_unfit",
                node=self.node,
                remedy="Use `kdeploy prepare --system-packages`.",
            )
        url = f"{self.repository}/{'ubuntu' if 'ubuntu' in self.facts.os else 'debian'}"
        return render(
            "host/docker-apt-source.sh.j2", apt=_APT, url=url, suite=self.facts.os_codename
        ).splitlines()


@dataclass(frozen=True)
class Dnf:
    """Builds the shell commands that install packages on RHEL, its clones and Fedora."""

    facts: FitnessOutput
    repository: str | None

    def install_tools(self, tools: Collection[str]) -> list[str]:
        """Install the packages that have these programs."""
        return [f"{_DNF} install {' '.join(sorted({_TOOL_PACKAGES[tool][1] for tool in tools}))}"]

    def install_client(self) -> list[str]:
        """Install the client that goes with the daemon that is there."""
        return [f"{_DNF} install $(rpm -q --quiet docker-ce && echo docker-ce-cli || echo docker-cli)"]

    def install_docker(self, *, download_only: bool = False) -> list[str]:
        """Install or upgrade Docker and containerd, in place of the packages that conflict with them."""
        # Of this family, only Fedora packages Docker itself.
        is_fedoras = not self.repository and self.facts.os[0] == "fedora"
        names = "moby-engine containerd" if is_fedoras else _DOCKERS_PACKAGES
        if download_only:
            return [*self._add_source(), f"{_DNF} --downloadonly install --best --allowerasing {names}"]
        return [*self._add_source(), f"{_DNF} install --allowerasing {names}", f"{_DNF} upgrade {names}"]

    def _add_source(self) -> list[str]:
        """Return the command that adds Docker's repository, unless the host has one with Docker already."""
        if not self.repository:
            return []
        system = self.facts.os[0]
        base = f"{self.repository}/{system if system in ('rhel', 'fedora') else 'centos'}"
        lines = ["[docker-ce-stable]", "name=Docker CE", f"baseurl={base}/$releasever/$basearch/stable"]
        write = join(["printf", r"%s\n", *lines, "gpgcheck=1", f"gpgkey={base}/gpg"])
        path = "/etc/yum.repos.d/docker-ce.repo"
        return [f'[ -e {path} ] || [ -n "$({_DNF} repoquery docker-ce)" ] || {write} >{path}']


def install_extra_modules(package: str) -> list[str]:
    """Install RHEL's extra modules for the running kernel, and for a newer one that waits for a reboot."""
    newest = "$(rpm -q --qf '%{VERSION}-%{RELEASE}.%{ARCH}\\n' kernel-core | sort -V | tail -n 1)"
    return [
        f"{_DNF} install {join([package])}",
        f'! rpm -q --quiet kernel-core || {_DNF} install "kernel-modules-extra-{newest}"',
    ]


def package_manager(node: str, facts: FitnessOutput, repository: str | None, wanted: str) -> Apt | Dnf:
    """Return the host's package manager. `wanted` names what is to be installed, for the error if it has none."""
    if facts.package_manager == "apt":
        return Apt(node, facts, repository)
    if facts.package_manager == "dnf":
        return Dnf(facts, repository)
    raise KdeployError(
        f"kdeploy cannot install packages on {facts.os[0] if facts.os else 'this system'}",
        code="host_unfit",
        node=node,
        remedy=f"Install {wanted} on the host yourself, then run `kdeploy prepare` again.",
    )
