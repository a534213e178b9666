"""The commands with which `prepare` makes a host fit. A host that is fit gets none."""

from dataclasses import dataclass, field
from shlex import join, quote

from kdeploy.desired.setups import http_proxy
from kdeploy.observe.preflight import firewall
from kdeploy.observe.preflight.checks import Subject
from kdeploy.observe.preflight.fitness import DockerSeen
from kdeploy.support.errors import KdeployError

DOCKER_REPOSITORY = "https://download.docker.com/linux"
_APT = "patiently apt-get -q -y -o DPkg::Lock::Timeout=300"
# That timeout covers dpkg's lock alone. A host that has just booted often holds those of the lists and downloads.
_PATIENTLY = (
    'patiently() { end=$(($(date +%s) + 600)); until said=$(DEBIAN_FRONTEND=noninteractive "$@" 2>&1); do '
    "echo \"$said\" | grep -qE 'Could not get lock|lock was locked|locked by another' && "
    '[ "$(date +%s)" -lt "$end" ] || { echo "$said"; return 1; }; sleep 1; done; }'
)
_PROXY_DROP_IN = "/etc/systemd/system/docker.service.d/kdeploy-proxy.conf"
_PROXY_FILE = "/etc/docker/kdeploy-proxy.env"
# Each tool's package on Debian and on RHEL.
_PACKAGES = {
    "ip": ("iproute2", "iproute"),
    "ss": ("iproute2", "iproute"),
    "iptables": ("iptables", "iptables"),
    "flock": ("util-linux", "util-linux"),
    "find": ("findutils", "findutils"),
}


@dataclass(frozen=True)
class Repair:
    reason: str
    commands: tuple[str, ...]
    private: str = field(default="", repr=False)
    """Shell text that runs first and is never shown, because it may hold a proxy's password."""


def repairs(subject: Subject, *, open_firewall: bool, repository: str = DOCKER_REPOSITORY) -> list[Repair]:
    host = subject.host
    found = [*_packages(subject, repository), *_docker(subject), *_proxy(subject)]
    if subject.refuses_its_swap:
        commands = (
            "swapoff -a",
            r"sed -i -E 's/^[^#[:space:]]+[[:space:]]+[^[:space:]]+[[:space:]]+swap[[:space:]]/#&/' /etc/fstab",
            *(join(["systemctl", "mask", unit]) for unit in host.facts.boot_swap if unit.endswith(".swap")),
        )
        found.append(Repair("turn swap off", commands))
    if open_firewall and (kind := host.facts.firewall):
        opening = firewall.opening(kind, subject.config, subject.node, subject.addresses)
        found.append(Repair(f"open ports in {kind}", tuple(opening)))
    return found


def _packages(subject: Subject, repository: str) -> list[Repair]:
    host = subject.host
    tools = host.facts.missing_tools
    lacks_docker = not host.facts.has_only_snap_docker and not (host.facts.dockerd and host.facts.docker_cli)
    lacks_docker = lacks_docker and not isinstance(host.docker, DockerSeen)
    if not (tools or lacks_docker):
        return []
    family = host.facts.os
    if {"debian", "ubuntu"} & set(family):
        names = sorted({_PACKAGES[tool][0] for tool in tools})
        if lacks_docker:
            # From Debian 13 the client is a package of its own.
            names += ["docker.io", "$(apt-cache pkgnames docker-cli | grep -x docker-cli)"]
        # dpkg first finishes what an interrupted run left; apt reports it if that was needed and failed.
        finish = "patiently dpkg --configure -a || true"
        commands = [_PATIENTLY, finish, f"{_APT} update", f"{_APT} install {' '.join(names)}"]
    elif {"rhel", "centos", "fedora"} & set(family) and family[0] != "amzn":
        names, commands = sorted({_PACKAGES[tool][1] for tool in tools}), []
        if lacks_docker:
            base = f"{repository.rstrip('/')}/{family[0] if family[0] in ('rhel', 'fedora') else 'centos'}"
            lines = ["[docker-ce-stable]", "name=Docker CE", f"baseurl={base}/$releasever/$basearch/stable"]
            lines += ["gpgcheck=1", f"gpgkey={base}/gpg"]
            path = "/etc/yum.repos.d/docker-ce.repo"
            commands.append(f"[ -e {path} ] || " + join(["printf", r"%s\n", *lines]) + f" >{path}")
            names += ["docker-ce", "docker-ce-cli", "containerd.io"]
        commands.append(f"dnf -q -y install {' '.join(names)}")
    else:
        wanted = ", ".join([*tools, *(["Docker"] if lacks_docker else [])])
        raise KdeployError(
            f"kdeploy cannot install packages on {family[0] if family else 'this system'}",
            code="host_unfit",
            node=subject.node.name,
            remedy=f"Install {wanted} there yourself, then run `kdeploy prepare` again.",
        )
    exports = "".join(
        f"export {name.lower()}={quote(value)}\n" for name, value in _variables(subject).items()
    )
    return [
        Repair("install Docker" if lacks_docker else f"install {', '.join(tools)}", (*commands,), exports)
    ]


def _docker(subject: Subject) -> list[Repair]:
    host, found = subject.host, []
    if host.facts.has_only_snap_docker:
        return []
    answers = isinstance(host.docker, DockerSeen)
    unit = host.facts.unit("docker")
    if (unit.file_state, unit.active_state) != ("enabled", "active") if unit else not answers:
        found.append(Repair("start Docker, now and at boot", ("systemctl enable --now docker",)))
    if not (answers or subject.node.sudo or host.facts.uid == 0 or "docker" in host.facts.groups):
        commands = ("groupadd -f -r docker", join(["usermod", "-aG", "docker", host.facts.user]))
        found.append(Repair(f"let {host.facts.user} use Docker", commands))
    return found


def _proxy(subject: Subject) -> list[Repair]:
    """A Docker that has a proxy keeps it. One that runs containers takes the new one at its next start."""
    docker, variables = subject.host.docker, _variables(subject)
    if not variables or (isinstance(docker, DockerSeen) and docker.has_proxy):
        return []
    commands = [
        f"mkdir -p /etc/docker {_PROXY_DROP_IN.rpartition('/')[0]}",
        f'(umask 077; printf %s "$proxy_settings" >{_PROXY_FILE})',
        rf"printf '[Service]\nEnvironmentFile={_PROXY_FILE}\n' >{_PROXY_DROP_IN}",
        "systemctl daemon-reload",
        '[ -n "$(docker ps --quiet)" ] || systemctl restart docker',
    ]
    private = f"proxy_settings={quote(http_proxy.environment_file(variables))}\n"
    return [Repair("give Docker the proxy", tuple(commands), private)]


def _variables(subject: Subject) -> dict[str, str]:
    return http_proxy.variables(subject.config, {}, subject.addresses.values())
