"""The ports that nodes listen on, and who must reach them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from kdeploy.config import ClusterConfig, Node, Role
from kdeploy.desired import layout
from kdeploy.desired.inputs import port_of

_EVERYONE = frozenset(Role)
_NEIGHBOURS = 2
_HEALTH_PORTS = {"canal": (9099, layout.CANAL_FLANNEL_HEALTH_PORT), "calico": (9099,), "flannel": (8081,)}


@dataclass(frozen=True)
class Port:
    number: int
    purpose: str
    callers: frozenset[Role] = frozenset()
    """The roles that reach it from other hosts."""
    protocol: str = "tcp"
    mesh: bool = False
    """Every node calls every other."""

    def __str__(self) -> str:
        return f"{self.number}/{self.protocol} ({self.purpose})"


@dataclass(frozen=True)
class Flow:
    source: str
    target: str
    port: Port


def ports_of(config: ClusterConfig, node: Node) -> list[Port]:
    services, control_plane = config.services, frozenset({Role.CONTROLPLANE})
    ports = []
    if Role.ETCD in node.roles:
        ports += [
            Port(layout.ETCD_PORT, "etcd clients", control_plane | {Role.ETCD}),
            Port(2380, "etcd peers", frozenset({Role.ETCD})),
        ]
    if Role.CONTROLPLANE in node.roles:
        ports += [
            Port(layout.API_PORT, "the API server", _EVERYONE),
            Port(port_of(services.kube_controller, "secure-port", 10257), "the controller manager"),
            Port(port_of(services.scheduler, "secure-port", 10259), "the scheduler"),
        ]
    else:
        ports.append(Port(layout.API_PORT, "the api-proxy"))
    return [
        *ports,
        Port(port_of(services.kubelet, "port", 10250), "the kubelet", control_plane),
        Port(port_of(services.kubelet, "healthz-port", 10248), "the kubelet's health"),
        Port(port_of(services.kubeproxy, "metrics-bind-address", 10249), "kube-proxy's metrics"),
        Port(port_of(services.kubeproxy, "healthz-bind-address", 10256), "kube-proxy's health"),
        *(Port(number, "the network's health") for number in _HEALTH_PORTS.get(config.network.plugin, ())),
        *_pod_network(config),
    ]


def ingress_ports(config: ClusterConfig, node: Node) -> list[Port]:
    ingress = config.ingress
    if ingress.provider == "none" or ingress.network_mode == "none" or Role.WORKER not in node.roles:
        return []
    return [Port(number, "ingress") for number in (ingress.http_port, ingress.https_port)]


def overlay(config: ClusterConfig) -> str | None:
    """How pod traffic is wrapped between hosts: a flannel back end's name, or None."""
    network = config.network
    if network.uses_flannel:
        return None if network.flannel_backend == "host-gw" else network.flannel_backend
    if network.plugin == "calico":
        return network.calico_backend
    return "vxlan" if network.plugin == "static" and network.static_backend == "vxlan" else None


def flows(config: ClusterConfig, nodes: Sequence[Node]) -> Iterator[Flow]:
    """A mesh is sampled: each node hears from the next ones in the list, so the count grows with the nodes."""
    critical = [node for node in nodes if node.roles - {Role.WORKER}]
    for index, target in enumerate(nodes):
        for port in ports_of(config, target):
            if port.mesh:
                sources = [nodes[(index + step) % len(nodes)] for step in range(1, _NEIGHBOURS + 1)]
            else:
                candidates = nodes if Role.WORKER in port.callers else critical
                sources = [node for node in candidates if node.roles & port.callers]
            for name in dict.fromkeys(source.name for source in sources if source is not target):
                yield Flow(name, target.name, port)


def external_etcd(config: ClusterConfig) -> list[tuple[str, int]]:
    urls = map(urlsplit, config.services.etcd.external_urls)
    return [(url.hostname or "", url.port or layout.ETCD_PORT) for url in urls]


def _pod_network(config: ClusterConfig) -> list[Port]:
    network, kind = config.network, overlay(config)
    if network.plugin == "calico" and kind == "ipip":
        return [Port(179, "Calico's BGP", _EVERYONE, mesh=True)]
    if not (default := {"vxlan": 8472, "wireguard": 51820, "udp": 8285}.get(kind or "")):
        return []
    own = {"static": network.static_vxlan_port, "calico": 4789}
    number = own.get(network.plugin) or int(network.flannel_option("port") or default)
    return [Port(number, "pod traffic", _EVERYONE, "udp", mesh=True)]
