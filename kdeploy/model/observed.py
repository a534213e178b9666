"""What hosts, etcd and the API reported: plain values, which `observe` fills in and `plan` reads."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from kdeploy.catalogue import Version
from kdeploy.model.charts import Place, ReleaseSeen, Rendering
from kdeploy.model.objects import AddonChange
from kdeploy.model.objects import Json as Json
from kdeploy.state.model import Header
from kdeploy.support.errors import KdeployError


@dataclass(frozen=True)
class Identity:
    """What a host's identity file says: which cluster it belongs to, and which node it is."""

    cluster_id: str
    host_id: str


@dataclass(frozen=True)
class Facts:
    """What the SSH user can learn about a host without Docker."""

    ip: str
    identity: Identity | None = None
    machine: str = ""
    """Equal for two connections only if they reach one running system."""
    architecture: str = "x86_64"
    mtu: int = 1500
    links: Mapping[str, int] = field(default_factory=dict, hash=False)
    """The MTU of each interface that has an IPv4 address."""
    cores: int = 1
    memory: int = 4 << 30
    """In bytes."""
    iptables_backend: Literal["nft", "legacy"] = "nft"
    containerd: str = "/usr/bin/containerd"
    containerd_version: Version = Version(1, 7, 0)  # noqa: RUF009
    may_raise_limits: bool = True
    open_files: int = 1048576
    resolv_conf: str = "/etc/resolv.conf"
    has_nameservers: bool = True
    docker_proxy: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    """Docker's HTTP_PROXY, HTTPS_PROXY and NO_PROXY. Only root can read them."""
    runtime_drop_ins: Mapping[str, Json | str] = field(default_factory=dict, repr=False, hash=False)
    """What others have written for containerd, by path. Text says why a file cannot be read."""
    device: str = ""
    """The interface that has `ip`."""
    ipv6_addresses: tuple[str, ...] = ()
    """That interface's global addresses, less the temporary ones."""


@dataclass(frozen=True)
class ContainerSeen:
    """A Docker container on a host."""

    running: bool
    spec: str | None
    """None for a container that kdeploy did not make."""
    by_rke: bool = False
    image: str = ""
    started: str | None = None
    """By the host's clock."""
    uptime: float | None = None
    """The seconds since then."""
    restarts: int = 0
    """How often Docker has restarted it after a crash."""
    altered: str = ""
    """Which of its settings were changed by hand, as with `docker update`."""


@dataclass(frozen=True)
class HostSeen:
    """All that was observed of one host."""

    facts: Facts
    host_key: str = ""
    containers: Mapping[str, ContainerSeen] = field(default_factory=dict)
    images: frozenset[str] = frozenset()
    files: Mapping[str, str] = field(default_factory=dict)
    """Path to fingerprint, for kdeploy's own files."""
    setups: Mapping[str, str] = field(default_factory=dict)
    """Name to the digest last applied; empty text where that is no longer in effect."""
    has_etcd_data: bool = False
    etcd_damage: str = ""
    """What is wrong with that data, where something is."""
    has_snapshots: bool = False
    state_copy: Header | None = None
    api_ready: bool = False
    pod_images: frozenset[str] = frozenset()
    """What the pod runtime has or is about to import. Read only where a bundle could add to it."""
    answers: Mapping[int, int] = field(default_factory=dict)
    """By port on its loopback: the HTTP status for a plain request for /healthz. Read only for `up`."""
    outdated_setups: frozenset[str] = frozenset()
    """Those that still run a program which a package upgrade has replaced."""
    revisions: Mapping[str, int] = field(default_factory=dict)
    """By container or set-up: the revision of the configuration that it was made from, where it says."""
    clock_ahead: float = 0
    """By how many seconds its clock is ahead of this machine's."""
    has_service_rules: bool = True
    """False if iptables is known to lack the rules that kube-proxy writes."""
    lost_host_ports: tuple[str, ...] = ()
    """The runtime's network records of the running pods whose `hostPort` rules are gone."""
    has_cni_config: bool = True
    cni_programs: frozenset[str] = frozenset()
    """The CNI plugins that are installed and not empty."""

    def runs(self, container: str) -> bool:
        """Return whether the named container is running."""
        return container in self.containers and self.containers[container].running


@dataclass(frozen=True)
class Member:
    """An entry of etcd's member list."""

    id: str
    name: str
    """Empty until the member has started."""
    peer_url: str
    learner: bool = False
    healthy: bool = False

    def belongs_to(self, node: str, ip: str) -> bool:
        """Return whether it is a node's member: by name, or by address if it has not started yet."""
        return self.name == member_name(node) if self.name else self.peer_url == peer_url(ip)


FULL, CORRUPT = "NOSPACE", "CORRUPT"


@dataclass(frozen=True)
class Alarm:
    """An etcd alarm. While there is one, all members refuse writes."""

    member_id: str
    kind: str


def member_name(node: str) -> str:
    """Return the name of a node's etcd member."""
    return f"etcd-{node}"


def peer_url(ip: str) -> str:
    """Return the URL at which an etcd member serves its peers."""
    return f"https://{ip}:2380"


def has_quorum(members: tuple[Member, ...] | list[Member]) -> bool:
    """Return whether most of the voting members are healthy."""
    voters = [member for member in members if not member.learner]
    return sum(member.healthy for member in voters) > len(voters) // 2


@dataclass(frozen=True)
class ApiSeen:
    """What the Kubernetes API reported."""

    nodes: Mapping[str, Json] = field(default_factory=dict)
    live_nodes: frozenset[str] = frozenset()
    """Nodes whose lease has not expired."""
    addon_changes: Mapping[str, AddonChange] = field(default_factory=dict)
    """For each add-on that differs from what is wanted, how."""
    releases: Mapping[Place, ReleaseSeen] = field(default_factory=dict)
    """Those that the cluster file lists, and those that kdeploy has installed."""
    other_releases: frozenset[Place] = frozenset()
    namespaces: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each listed release's namespace that exists: the labels that kdeploy has set there."""
    publishes_outside_issuer: bool = False
    """Extension servers are told to trust the root above one of the cluster's CAs."""


@dataclass(frozen=True)
class Unseen:
    """Stands in for the facts of hosts that do not answer."""

    cores: Mapping[str, int] = field(default_factory=dict)
    pod_mtu: int | None = None
    has_nameservers: bool = False


@dataclass(frozen=True)
class Observed:
    """All that was observed of a cluster."""

    hosts: Mapping[str, HostSeen]
    """By node name; a host that could not be observed is left out."""
    members: tuple[Member, ...] = ()
    """Empty unless etcd answered with a quorum."""
    api: ApiSeen | None = None
    etcd_doubt: KdeployError | None = None
    """Why etcd could not be asked. Without it, no `members` means no quorum."""
    alarms: tuple[Alarm, ...] = ()
    etcd_versions: tuple[Version, ...] = ()
    """Of the members that answer."""
    renderings: Mapping[Place, Rendering] = field(default_factory=dict)
    """For each release that Helm has to install or upgrade, unless the run does not ask Helm."""
