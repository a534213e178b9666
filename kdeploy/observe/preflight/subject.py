"""What one host's facts mean for the cluster that it is meant for. The checks and `prepare` both go by it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

from kdeploy.catalogue import Version, version_in
from kdeploy.config import ClusterConfig, Node
from kdeploy.observe.preflight import containerd_support, ports
from kdeploy.observe.preflight.fitness import IPTABLES_MODULES, DockerSeen, Fitness, FitnessOutput, Peer


@dataclass(frozen=True)
class Subject:
    """The input of a check: one host's facts, its node entry, and the cluster that it is meant for."""

    config: ClusterConfig
    version: Version
    node: Node
    host: Fitness
    peers: Mapping[str, Peer]
    """Every host that was read, by node name."""
    running: Version | None = None
    """The version of a cluster that exists."""
    today: date = field(default_factory=date.today)

    @property
    def facts(self) -> FitnessOutput:
        return self.host.facts

    @property
    def addresses(self) -> dict[str, str]:
        """Each node's internal IP by name: as its host reported it, or else as configured."""
        return {
            node.name: (self.peers[node.name].ip if node.name in self.peers else "") or node.internal_address
            for node in self.config.nodes
        }

    @property
    def missing_modules(self) -> list[str]:
        """The kernel modules that this configuration needs and the host lacks."""
        ignored = () if ports.overlay(self.config) == "vxlan" else ("vxlan",)
        # Other kernels have these with the rest, or built in, where they cannot be seen.
        undetectable = () if self.facts.extra_modules_package else IPTABLES_MODULES
        return [name for name in self.facts.missing_modules if name not in (*ignored, *undetectable)]

    @property
    def lacks_extra_modules(self) -> bool:
        """Whether installing the kernel's `modules-extra` package would supply a missing module."""
        in_package = {"br_netfilter", *IPTABLES_MODULES}
        return bool(self.facts.extra_modules_package and in_package & set(self.missing_modules))

    @property
    def containerd(self) -> Version | None:
        return version_in(self.facts.containerd_version)

    @property
    def containerd_faults(self) -> list[str]:
        """What is wrong with the host's version of containerd, the most serious first."""
        if not self.containerd:
            return []
        return containerd_support.faults(
            self.containerd, self.facts.containerd_backports, self.version, self.today
        )

    @property
    def has_upgradable_containerd(self) -> bool:
        """Whether installing Docker's packages would replace the containerd that the host uses."""
        return bool(self.facts.package_manager) and self.facts.has_packaged_containerd

    @property
    def may_restart_docker(self) -> bool:
        """Whether Docker is known to run nothing, on a host that is not a node."""
        docker = self.host.docker
        return not self.host.is_ours and isinstance(docker, DockerSeen) and not docker.runs_containers

    @property
    def lacks_proxy(self) -> bool:
        """Whether the cluster file sets a proxy and the host's Docker has none."""
        proxy, docker = self.config.proxy, self.host.docker
        return (
            bool(proxy and (proxy.http or proxy.https))
            and isinstance(docker, DockerSeen)
            and not docker.has_proxy
        )

    @property
    def refuses_its_swap(self) -> bool:
        """Whether the kubelet would refuse to start because the host has swap, now or after a reboot."""
        kubelet = self.config.services.kubelet
        refuses = kubelet.extra_args.get("fail-swap-on", str(kubelet.fail_swap_on)).lower() == "true"
        return refuses and bool(self.facts.swap or self.facts.boot_swap)
