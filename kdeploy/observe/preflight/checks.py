"""The preflight checks that need only the facts that a host reported."""

from collections.abc import Iterator
from typing import Literal

from kdeploy.desired import layout
from kdeploy.desired.setups.host import TUNNEL
from kdeploy.model.findings import FOREIGN, Finding
from kdeploy.observe.preflight import containerd_support, firewall, ports
from kdeploy.observe.preflight.fitness import DockerSeen, version_of
from kdeploy.observe.preflight.subject import Subject
from kdeploy.plan.clocks import common_offset
from kdeploy.support.errors import KdeployError

STAGED_UPGRADE = "/run/kdeploy-upgrade-docker"
"""The script that `prepare --stage-upgrade` leaves on a node, for `reboot --run`."""
_PREPARE_REMEDY = "Run `kdeploy prepare`."
_GIB = 1 << 20  # in df's blocks
_CONTROLLERS = ("cpu", "cpuset", "memory", "pids")
_SKEW_WARNING, _SKEW_ERROR = 2, 30
_CERTIFICATE_BACKDATE_SECONDS = 3600
_LAST_MINOR_FOR_CGROUP_V1 = 34
# x86-64-v2, as /proc/cpuinfo names its parts.
_X86_64_V2_FLAGS = ("cx16", "lahf_lm", "popcnt", "pni", "ssse3", "sse4_1", "sse4_2")

Verdict = tuple[Literal["error", "warning"], str, str]
"""The level, the message and the remedy."""


def judge(subject: Subject) -> list[Finding]:
    """Run every check on one host, and return all errors and warnings."""
    return [
        Finding(name, subject.node.name, *verdict)
        for name, check in _CHECKS.items()
        for verdict in check(subject)
    ]


def _check_foreign_installation(subject: Subject) -> Iterator[Verdict]:
    """Check for a Kubernetes or etcd that another tool installed."""
    host = subject.host
    if host.is_ours:
        return
    # A listening port tells the host's own from one inside a container, such as kind's.
    signs = [
        f"a running {name}"
        for name, port in (("kubelet", layout.KUBELET_PORT), ("etcd", 2379), ("etcd", 2380))
        if name in subject.facts.processes and host.listener("tcp", port) is not None
    ]
    signs += [f"the service {unit}" for unit in subject.facts.foreign_units]
    if isinstance(host.docker, DockerSeen):
        signs += [f"the container {name}" for name in host.docker.strangers]
    if subject.config.services.etcd.external_urls:
        signs = [sign for sign in signs if "etcd" not in sign]
    if signs:
        yield (
            "error",
            f"the host has {', '.join(dict.fromkeys(signs))}, which kdeploy did not install",
            "Remove that installation with its own tool, or use another host. If RKE installed it, take "
            "the cluster over with `kdeploy import-rke`.",
        )


def _check_systemd(subject: Subject) -> Iterator[Verdict]:
    if not subject.facts.systemd:
        yield "error", "the host was not booted with systemd", "Use a Linux distribution that runs systemd."


def _check_tools(subject: Subject) -> Iterator[Verdict]:
    """Check that the host has the required programs, and that the node's internal address is its own."""
    if missing := subject.facts.missing_tools:
        yield "error", f"the host lacks {', '.join(missing)}", _PREPARE_REMEDY
    elif not subject.facts.device or subject.host.ip.startswith("127."):
        yield (
            "error",
            f"{subject.node.internal_address} is not one of the host's addresses "
            f"({' '.join(subject.facts.addresses)})",
            "Set `internal_address` to the address that the other nodes use to reach this host.",
        )


def _check_docker(subject: Subject) -> Iterator[Verdict]:
    """Check that Docker answers, runs as root and does not remap user IDs."""
    docker = subject.host.docker
    if isinstance(docker, KdeployError):
        yield "error", docker.message, docker.remedy or _PREPARE_REMEDY
    elif docker.rootless:
        yield (
            "error",
            "Docker runs in rootless mode",
            "Point `docker_socket` at a Docker daemon that runs as root.",
        )
    elif docker.remaps_users:
        yield "error", "Docker remaps user IDs", "Remove `userns-remap` from Docker's settings."


def _check_docker_version(subject: Subject) -> Iterator[Verdict]:
    docker = subject.host.docker
    if isinstance(docker, DockerSeen) and (version_of(docker.version) or (0,)) < (20, 10):
        yield "error", f"Docker {docker.version} is too old", "Install Docker 20.10 or newer."


def _check_containerd_version(subject: Subject) -> Iterator[Verdict]:
    if not subject.containerd:
        if isinstance(subject.host.docker, DockerSeen):
            yield (
                "error",
                "the host has no containerd on the PATH",
                "Install containerd from your distribution's or Docker's own packages.",
            )
    elif faults := subject.containerd_faults:
        # An error would keep a cluster from being repaired or upgraded, and its distribution may have no better.
        yield (
            "error" if subject.containerd < containerd_support.OLDEST_USABLE else "warning",
            f"containerd {subject.containerd} {' and '.join(faults)}",
            _containerd_remedy(subject),
        )


def _containerd_remedy(subject: Subject) -> str:
    """Return the advice on how to upgrade this host's containerd."""
    if not subject.has_upgradable_containerd:
        return (
            f"Replace {subject.facts.containerd} with containerd {containerd_support.RECOMMENDED} or newer."
        )
    if subject.host.is_ours:
        return (
            "To get Docker's current packages, run `kdeploy prepare --stage-upgrade` "
            f"and then `kdeploy reboot {subject.node.name} --run 'sh {STAGED_UPGRADE}'`."
        )
    when = (
        "" if subject.may_restart_docker else ", provided that Docker answers and has no running containers"
    )
    return f"Before the host becomes a node, `kdeploy prepare` installs Docker's current packages{when}."


def _check_snap_docker(subject: Subject) -> Iterator[Verdict]:
    if subject.facts.has_only_snap_docker:
        yield (
            "error",
            "Docker is installed as a snap, which cannot reach the host's files",
            "Run `snap remove docker` on the host (this deletes its containers), and then `kdeploy prepare`.",
        )


def _check_cgroups(subject: Subject) -> Iterator[Verdict]:
    """Check that the host has the cgroup controllers and the cgroup version that Kubernetes needs."""
    if missing := [name for name in _CONTROLLERS if name not in subject.facts.controllers]:
        options = " ".join(f"cgroup_enable={name}" for name in missing)
        yield (
            "error",
            f"the host lacks the cgroup controllers {', '.join(missing)}",
            f"Boot the host with the kernel options `{options}`.",
        )
    if subject.version.minor <= _LAST_MINOR_FOR_CGROUP_V1 or subject.facts.cgroup == "cgroup2fs":
        return
    message = f"the host uses cgroup v1, and Kubernetes {subject.version.series} expects v2"
    boot = "Boot the host with cgroup v2 (the kernel option `systemd.unified_cgroup_hierarchy=1`)"
    if not subject.running:
        older = f'`kubernetes_version: "1.{_LAST_MINOR_FOR_CGROUP_V1}"`'
        yield "error", message, f"{boot}, or set {older}, which is past its end of life."
    elif subject.running.minor <= _LAST_MINOR_FOR_CGROUP_V1:
        current = f'`kubernetes_version: "{subject.running.series}"`'
        yield "error", message, f"{boot}, or stay on the cluster's version with {current}."
    else:
        # kdeploy lets the kubelet start all the same, so a cluster that has come this far may go on.
        yield "warning", message, f"{boot}."


def _check_processor(subject: Subject) -> Iterator[Verdict]:
    """Check that an x86 processor has the instructions that Calico needs."""
    flags, plugin = subject.facts.cpu_flags, subject.config.network.plugin
    if plugin not in ("canal", "calico") or subject.facts.architecture != "x86_64" or not flags:
        return
    if missing := [flag for flag in _X86_64_V2_FLAGS if flag not in flags]:
        yield (
            "error",
            f"Calico needs x86-64-v2, and the host's CPU, {subject.facts.cpu_model}, lacks {', '.join(missing)}",
            "Give the virtual machine the CPU type `host` or `x86-64-v2`, or use `network.plugin: flannel`.",
        )


def _check_interface(subject: Subject) -> Iterator[Verdict]:
    """Check that the interface chosen for pod traffic exists and has an IPv4 address."""
    network, links = subject.config.network, dict(subject.facts.addressed_links)
    if network.interface and network.interface not in (*links, *subject.facts.addresses):
        problem = "has no IPv4 address" if network.interface in subject.facts.links else "does not exist"
        yield (
            "error",
            f"the network interface {network.interface}, set in `{network.plugin}_iface`, {problem}",
            f"Set an interface that every node has (this host has {', '.join(links)}), or remove the option "
            "to use each node's address.",
        )


def _check_kernel_modules(subject: Subject) -> Iterator[Verdict]:
    if missing := subject.missing_modules:
        remedy = "Install the running kernel's modules, or reboot the host if the kernel has been upgraded."
        if subject.lacks_extra_modules:
            remedy = f"Run `kdeploy prepare`, which installs {subject.facts.extra_modules_package}."
        yield "error", f"the kernel has no module {', '.join(missing)}", remedy


def _check_swap(subject: Subject) -> Iterator[Verdict]:
    if subject.refuses_its_swap:
        when = "is on" if subject.facts.swap else "comes back at the next boot"
        yield "error", f"swap {when}, and `fail_swap_on` is set", _PREPARE_REMEDY


def _check_disk_space(subject: Subject) -> Iterator[Verdict]:
    for free, mount in subject.facts.disks:
        if free < 5 * _GIB:
            yield (
                "error" if free < 2 * _GIB else "warning",
                f"{mount} has {free / _GIB:.1f} GiB free",
                "Leave at least 5 GiB for images, logs and etcd.",
            )


def _check_clock(subject: Subject) -> Iterator[Verdict]:
    """Check the host's clock against the other hosts' median, and against this machine's."""
    median_offset = common_offset([sum(host.clock) / 2 for host in subject.peers.values()])
    least, most = subject.host.clock
    skew = max(least - median_offset, median_offset - most)
    remedy = "Correct the host's clock, and turn on time synchronization: `timedatectl set-ntp true`."
    if skew > _SKEW_WARNING:
        side = "ahead of" if least > median_offset else "behind"
        message = f"its clock is {skew:.0f} s {side} the other hosts"
        yield "error" if skew > _SKEW_ERROR else "warning", message, remedy
    elif most < -_CERTIFICATE_BACKDATE_SECONDS:
        message = f"its clock is {-most:.0f} s behind this machine's, so it would reject new certificates"
        yield "error", message, "Correct the clock that is wrong."


def _check_ports_free(subject: Subject) -> Iterator[Verdict]:
    """Check that no program on a new host listens on a port that the node will need."""
    if subject.host.is_ours:
        return
    ingress, network = ports.ingress_ports(subject.config, subject.node), subject.config.network
    tunnel = {"static": TUNNEL, "calico": "vxlan.calico"}.get(network.plugin, network.flannel_tunnel)
    for port in (*ports.ports_of(subject.config, subject.node), *ingress):
        if port.protocol == "udp" and tunnel in subject.facts.links:
            continue  # the network takes its own old device over
        if (program := subject.host.listener(port.protocol, port.number)) is not None:
            yield (
                "warning" if port in ingress else "error",
                f"port {port} is in use" + (f" by {program}" if program else ""),
                f"Stop the process that uses the port. To find it, run `ss -lnp sport = :{port.number}`.",
            )


def _check_resolv_conf(subject: Subject) -> Iterator[Verdict]:
    """Check that the host's resolv.conf names servers to which the cluster's DNS can forward."""
    servers, path = subject.facts.nameservers, subject.facts.resolv_conf
    dns = subject.config.dns
    if (
        dns.provider == "none"
        or dns.upstreamnameservers
        or "resolv-conf" in subject.config.services.kubelet.extra_args
    ):
        return
    remedy = (
        "Set `dns.upstreamnameservers`, or point the kubelet's `resolv-conf` at a file that lists upstream "
        "DNS servers."
    )
    if looping := [server for server in servers if server.startswith("127.") or server == "::1"]:
        yield (
            "error",
            f"{path} names {looping[0]}, so the cluster's DNS would forward queries to itself in a loop",
            remedy,
        )
    elif not servers:
        yield (
            "warning",
            f"{path} lists no nameserver, so pods will resolve only names inside the cluster",
            remedy,
        )


def _check_leftovers(subject: Subject) -> Iterator[Verdict]:
    """Check a new host for files that an earlier Kubernetes installation left."""
    found = [] if subject.host.is_ours else list(subject.facts.leftovers)
    if subject.config.services.etcd.external_urls:
        found = [path for path in found if not path.endswith("/member")]
    if subject.config.network.plugin == "none":
        found = [path for path in found if not path.startswith("/etc/cni/")]
    # The runtime takes the first network that it finds, so another plugin's file breaks every pod.
    plugin_name = "kdeploy" if subject.config.network.plugin == "static" else subject.config.network.plugin
    if found:
        yield (
            "error"
            if any(path.startswith("/etc/cni/") and plugin_name not in path for path in found)
            else "warning",
            f"an earlier installation left {', '.join(found)}",
            "If you no longer need that cluster, move these files away and reboot the host.",
        )


def _check_selinux(subject: Subject) -> Iterator[Verdict]:
    if subject.facts.selinux_enforcing:
        yield (
            "warning",
            "SELinux is enforcing; kdeploy sets no SELinux labels and has not been tested with SELinux",
            "If components are denied access, run `setenforce 0` and set SELINUX=permissive.",
        )


def _check_firewall(subject: Subject) -> Iterator[Verdict]:
    """Report an active firewall: as an error if it blocks pods, and otherwise as a warning."""
    if kind := subject.facts.firewall:
        commands = "".join(
            f"\n    {line}"
            for line in firewall.opening(kind, subject.config, subject.node, subject.addresses)
        )
        remedy = f"`kdeploy prepare --firewall` opens the required ports with these commands:{commands}"
        if subject.host.firewall_rules and (
            port := firewall.closed_to_pods(subject.host.firewall_rules, subject.config, subject.node)
        ):
            yield "error", f"{kind} is on, and blocks pods from reaching port {port}", remedy
        else:
            yield "warning", f"{kind} is on", remedy


def _check_proxy(subject: Subject) -> Iterator[Verdict]:
    """Check that Docker has a proxy if the cluster file sets one."""
    if subject.lacks_proxy:
        yield (
            "warning",
            "`proxy` is set, but Docker, which pulls kdeploy's images, has no proxy configured",
            _PREPARE_REMEDY,
        )


_CHECKS = {
    FOREIGN: _check_foreign_installation,
    "systemd": _check_systemd,
    "tools": _check_tools,
    "docker": _check_docker,
    "docker-version": _check_docker_version,
    "containerd-version": _check_containerd_version,
    "snap-docker": _check_snap_docker,
    "cgroups": _check_cgroups,
    "processor": _check_processor,
    "modules": _check_kernel_modules,
    "interface": _check_interface,
    "swap": _check_swap,
    "disk": _check_disk_space,
    "clock": _check_clock,
    "ports-free": _check_ports_free,
    "resolv-conf": _check_resolv_conf,
    "leftovers": _check_leftovers,
    "selinux": _check_selinux,
    "firewall": _check_firewall,
    "proxy": _check_proxy,
}
