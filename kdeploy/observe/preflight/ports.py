"""The ports that nodes listen on, and who must reach them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from kdeploy.config import ClusterConfig, Node, Role
from kdeploy.desired import layout
from kdeploy.desired.addons.builtin import BUILTIN
from kdeploy.desired.components.registry import components_of
from kdeploy.desired.model import Port

_ALL_ROLES = frozenset(Role)
_MESH_SAMPLE_SIZE = 2


@dataclass(frozen=True)
class Flow:
    """A connection that one node must be able to make to a port of another."""

    source: str
    target: str
    port: Port


def ports_of(config: ClusterConfig, node: Node) -> list[Port]:
    """Return the ports of a node's components, add-ons and pod network. Ingress is not included."""
    ports = [port for component in components_of(config, node.roles) for port in component.ports(config)]
    ports += [port for addon in BUILTIN if addon.is_wanted(config) for port in addon.ports]
    return [*ports, *_pod_network_ports(config)]


def ingress_ports(config: ClusterConfig, node: Node) -> list[Port]:
    """Return the host ports on which the ingress controller listens on this node."""
    ingress = config.ingress
    if ingress.provider == "none" or ingress.network_mode == "none" or Role.WORKER not in node.roles:
        return []
    return [Port(number, "ingress") for number in (ingress.http_port, ingress.https_port)]


def image_sharing_ports(config: ClusterConfig, node: Node) -> list[Port]:
    """Return the port on which this node serves images during a run. A cluster works without it."""
    serves = config.share_images and Role.CONTROLPLANE in node.roles
    return [Port(layout.IMAGE_SERVER_PORT, "sharing images", _ALL_ROLES)] if serves else []


def overlay(config: ClusterConfig) -> str | None:
    """Return how pod traffic is encapsulated between hosts, such as `vxlan` or `ipip`, or None."""
    network = config.network
    if network.uses_flannel:
        return None if network.flannel_backend == "host-gw" else network.flannel_backend
    if network.plugin == "calico":
        return network.calico_backend
    return "vxlan" if network.plugin == "static" and network.static_backend == "vxlan" else None


def pod_traffic(config: ClusterConfig) -> str:
    """Say what must pass between two hosts for their pods to reach each other."""
    needed = [f"port {port.number}/{port.protocol}" for port in _pod_network_ports(config)]
    needed += ["IP-in-IP (protocol 4)"] if overlay(config) == "ipip" else []
    return " and ".join(needed) or f"the pod CIDR {config.services.pods_ipv4}"


def flows(config: ClusterConfig, nodes: Sequence[Node]) -> Iterator[Flow]:
    """Yield the connections between these nodes that are to be tested.

    A full mesh is only sampled: each node is tested from the next ones in the list, so the count grows
    linearly with the nodes.
    """
    critical = [node for node in nodes if node.is_critical]
    for index, target in enumerate(nodes):
        for port in ports_of(config, target):
            if port.mesh:
                sources = [nodes[(index + step) % len(nodes)] for step in range(1, _MESH_SAMPLE_SIZE + 1)]
            else:
                candidates = nodes if Role.WORKER in port.callers else critical
                sources = [node for node in candidates if node.roles & port.callers]
            for name in dict.fromkeys(source.name for source in sources if source is not target):
                yield Flow(name, target.name, port)


def external_etcd(config: ClusterConfig) -> list[tuple[str, int]]:
    """Return the host and port of each external etcd endpoint."""
    urls = map(urlsplit, config.services.etcd.external_urls)
    return [(url.hostname or "", url.port or layout.ETCD_PORT) for url in urls]


def _pod_network_ports(config: ClusterConfig) -> list[Port]:
    network, kind = config.network, overlay(config)
    if network.plugin == "calico" and kind == "ipip":
        return [Port(179, "Calico's BGP", _ALL_ROLES, mesh=True)]
    if not (default := {"vxlan": 8472, "wireguard": 51820, "udp": 8285}.get(kind or "")):
        return []
    port_by_plugin = {"static": network.static_vxlan_port, "calico": 4789}
    number = port_by_plugin.get(network.plugin) or int(network.flannel_option("port") or default)
    return [Port(number, "pod traffic", _ALL_ROLES, "udp", mesh=True)]
