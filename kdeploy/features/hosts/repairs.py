"""The commands with which `prepare` makes a host fit. A host that is fit gets none."""

import re
from dataclasses import dataclass, field
from shlex import join, quote

from kdeploy.clients.root_shell import HELPER_LABEL
from kdeploy.desired.setups import http_proxy
from kdeploy.features.hosts import packages
from kdeploy.observe.preflight import containerd_support, firewall
from kdeploy.observe.preflight.checks import STAGED_UPGRADE
from kdeploy.observe.preflight.fitness import DockerSeen
from kdeploy.observe.preflight.subject import Subject

# After a change of packages the old socket unit can linger, and the new daemon then fails to start.
_RESTART_DOCKER = (
    "systemctl daemon-reload",
    "systemctl reset-failed 'docker.*'",
    "systemctl stop docker.service docker.socket",
    "systemctl enable --now docker",
)
_REQUIRE_IDLE_DOCKER = (
    f"if docker ps --format '{{{{.ID}}}} {{{{.Labels}}}}' | grep -qvF {HELPER_LABEL}; "
    "then echo 'Docker has started to run containers'; exit 1; fi"
)
_OTHER_SOURCES_ADVICE = (
    "If the host cannot use Docker's repository, pass `--docker-repository URL` or `--system-packages`."
)
_PROXY_DROP_IN = "/etc/systemd/system/docker.service.d/kdeploy-proxy.conf"
_PROXY_FILE = "/etc/docker/kdeploy-proxy.env"


@dataclass(frozen=True)
class Choices:
    """What the operator has asked of `prepare`."""

    repository: str | None = packages.DOCKER_REPOSITORY
    """Where Docker comes from. None stands for the repositories that each host has already."""
    open_firewall: bool = False
    stage_upgrade: bool = False


@dataclass(frozen=True)
class Repair:
    """One thing that `prepare` does on a host: the reason that it shows, and the shell commands."""

    reason: str
    commands: tuple[str, ...]
    private: str = field(default="", repr=False)
    """Shell text that runs first and is never shown, because it may hold a proxy's password."""
    advice: str = ""
    """What to try if it fails."""


def repairs(subject: Subject, choices: Choices) -> list[Repair]:
    """Return what the host needs, in the order in which it has to be done."""
    host = subject.host
    needed = [
        *_module_repairs(subject),
        *_tool_repairs(subject),
        *_runtime_repairs(subject, choices),
        *_docker_access_repairs(subject),
        *_proxy_repairs(subject),
    ]
    if subject.refuses_its_swap:
        commands = (
            "swapoff -a",
            r"sed -i -E 's/^[^#[:space:]]+[[:space:]]+[^[:space:]]+[[:space:]]+swap[[:space:]]/#&/' /etc/fstab",
            *(join(["systemctl", "mask", unit]) for unit in host.facts.boot_swap if unit.endswith(".swap")),
        )
        needed.append(Repair("turn swap off", commands))
    return needed + firewall_repairs(subject, choices)


def repairs_before_up(subject: Subject, choices: Choices) -> list[Repair]:
    """Return the repairs without which `up` could not work on a node. A node that works gets none."""
    if isinstance(subject.host.docker, DockerSeen):
        return _tool_repairs(subject)
    return [*_tool_repairs(subject), *_runtime_repairs(subject, choices), *_docker_access_repairs(subject)]


def firewall_repairs(subject: Subject, choices: Choices) -> list[Repair]:
    """Open the node's ports, if that was asked for and the host has a firewall."""
    if not (choices.open_firewall and (kind := subject.facts.firewall)):
        return []
    # A peer that is listed by a DNS name has no known address until it answers.
    addresses = {name: text for name, text in subject.addresses.items() if re.fullmatch(r"[\d.]+", text)}
    opening = firewall.opening(kind, subject.config, subject.node, addresses)
    return [Repair(f"open ports in {kind}", tuple(opening))]


def _module_repairs(subject: Subject) -> list[Repair]:
    """Install RHEL 10's extra kernel modules, without which Docker does not start."""
    if not (subject.lacks_extra_modules and (package := subject.facts.extra_modules_package)):
        return []
    advice = "If the repositories no longer have this kernel, run `dnf upgrade` on the host and reboot it."
    return [_installation(subject, f"install {package}", packages.install_extra_modules(package), advice)]


def _tool_repairs(subject: Subject) -> list[Repair]:
    if not (tools := subject.facts.missing_tools):
        return []
    manager = packages.package_manager(subject.node.name, subject.facts, None, ", ".join(tools))
    return [_installation(subject, f"install {', '.join(tools)}", manager.install_tools(tools))]


def _runtime_repairs(subject: Subject, choices: Choices) -> list[Repair]:
    """Install Docker where it is missing, and upgrade an unsupported one where that stops no container."""
    facts = subject.facts
    # After a reboot in the middle of an installation, the programs may be there without their group or service.
    is_whole = facts.dockerd and facts.docker_cli and not facts.has_unfinished_packages
    is_missing = not is_whole and not isinstance(subject.host.docker, DockerSeen)
    if facts.has_only_snap_docker or not (is_missing or _needs_upgrade(subject, choices)):
        return []
    manager = packages.package_manager(subject.node.name, facts, choices.repository, "Docker")
    advice = _OTHER_SOURCES_ADVICE if choices.repository else ""
    if is_missing and facts.dockerd and not facts.has_unfinished_packages:
        return [_installation(subject, "install Docker's client", manager.install_client())]
    if is_missing:
        return [_installation(subject, "install Docker", manager.install_docker(), advice)]
    if subject.may_restart_docker:
        commands = [_REQUIRE_IDLE_DOCKER, *manager.install_docker(), *_RESTART_DOCKER]
        return [_installation(subject, "upgrade Docker and containerd", commands, advice)]
    if not (subject.host.is_ours and choices.stage_upgrade):
        return []
    commands = [
        *manager.install_docker(download_only=True),
        # The script needs the proxy too, whose password only root may read.
        f"(umask 077; export -p | grep -i _proxy= >{STAGED_UPGRADE}.new || true)",
        f"cat >>{STAGED_UPGRADE}.new <<'END'",
        *("set -e; umask 022; export LC_ALL=C", *manager.install_docker(), *_RESTART_DOCKER),
        "END",
        f"mv {STAGED_UPGRADE}.new {STAGED_UPGRADE}",
    ]
    return [_installation(subject, "stage an upgrade of Docker and containerd", commands, advice)]


def _needs_upgrade(subject: Subject, choices: Choices) -> bool:
    """Return whether the host's containerd has a fault that an upgrade of its packages can cure."""
    if not (subject.containerd and subject.has_upgradable_containerd):
        return False
    if choices.repository:
        return bool(subject.containerd_faults)
    # A distribution keeps to its series, so only a security fix can be hoped for.
    return containerd_support.is_vulnerable(subject.containerd, subject.facts.containerd_backports)


def _installation(subject: Subject, reason: str, commands: list[str], advice: str = "") -> Repair:
    """Return a repair whose package manager goes through the cluster file's proxy."""
    exports = "".join(
        f"export {name.lower()}={quote(value)}\n" for name, value in _proxy_variables(subject).items()
    )
    return Repair(reason, tuple(commands), exports, advice)


def _docker_access_repairs(subject: Subject) -> list[Repair]:
    """Start and enable Docker, and let the SSH user use it, where that is needed."""
    host, needed = subject.host, []
    if host.facts.has_only_snap_docker:
        return []
    answers = isinstance(host.docker, DockerSeen)
    unit = host.facts.unit("docker")
    if (unit.file_state, unit.active_state) != ("enabled", "active") if unit else not answers:
        needed.append(Repair("start Docker, now and at boot", ("systemctl enable --now docker",)))
    if not (answers or subject.node.sudo or host.facts.uid == 0 or "docker" in host.facts.groups):
        commands = ("groupadd -f -r docker", join(["usermod", "-aG", "docker", host.facts.user]))
        needed.append(Repair(f"let {host.facts.user} use Docker", commands))
    return needed


def _proxy_repairs(subject: Subject) -> list[Repair]:
    """Give Docker the cluster file's proxy, unless it has one.

    A Docker that runs containers is not restarted, and takes the proxy at its next start.
    """
    docker, variables = subject.host.docker, _proxy_variables(subject)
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
    return [Repair("configure Docker's HTTP proxy", tuple(commands), private)]


def _proxy_variables(subject: Subject) -> dict[str, str]:
    return http_proxy.variables(subject.config, {}, subject.addresses.values())
