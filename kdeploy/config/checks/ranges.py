"""The pod and Service ranges, against each other and the nodes."""

from collections.abc import Iterator
from ipaddress import IPv4Address, IPv4Network

from kdeploy.config import syntax
from kdeploy.config.model import ClusterConfig
from kdeploy.config.problems import Problem, error, warning

_PODS = "services.kube-controller.cluster_cidr"
_SERVICES = "services.kube-api.service_cluster_ip_range"


def check_ranges(config: ClusterConfig) -> Iterator[Problem]:
    controller = config.services.kube_controller
    pods = IPv4Network(controller.cluster_cidr)
    services = IPv4Network(config.services.kube_api.service_cluster_ip_range)
    if controller.service_cluster_ip_range != str(services):
        yield error(
            "services.kube-controller.service_cluster_ip_range",
            f"{controller.service_cluster_ip_range} differs from {_SERVICES}, {services}; make them equal",
        )
    if pods.overlaps(services):
        key = _PODS if controller.is_set("cluster_cidr") else _SERVICES
        yield error(key, f"the pod range {pods} overlaps the Service range {services}; move one of them")
    yield from _check_service_range(config, services)
    yield from _check_room_for_nodes(config, pods)
    yield from _check_nodes_outside(config, {_PODS: pods, _SERVICES: services})


def _check_service_range(config: ClusterConfig, services: IPv4Network) -> Iterator[Problem]:
    if services.prefixlen > 28:
        yield error(_SERVICES, f"{services} is too small; use a /28 or larger, such as a /16")
        return
    server = IPv4Address(config.services.kubelet.cluster_dns_server)
    if config.dns.provider == "none":
        return
    key = "services.kubelet.cluster_dns_server"
    if server not in services:
        yield error(key, f"{server} is outside the Service range {services}; use {services[10]} or remove it")
    elif server in (services[0], services[1], services[-1]):
        yield error(key, f"{server} is reserved in the Service range {services}; use {services[10]}")


def _check_room_for_nodes(config: ClusterConfig, pods: IPv4Network) -> Iterator[Problem]:
    flags = config.services.kube_controller.extra_args
    name = "node-cidr-mask-size-ipv4" if "node-cidr-mask-size-ipv4" in flags else "node-cidr-mask-size"
    size = flags.get(name, "24")
    if size not in map(str, range(1, 31)):
        yield error(f"services.kube-controller.extra_args.{name}", "must be a number from 1 to 30")
        return
    spare_bits = int(size) - pods.prefixlen
    room = 2**spare_bits if spare_bits >= 0 else 0
    if spare_bits > 16:
        yield error(_PODS, f"{pods} is too large: Kubernetes splits a range into at most 65,536 /{size}s")
    elif room < len(config.nodes):
        message = f"{pods} has a /{size} for {room} nodes, and there are {len(config.nodes)}"
        # Calico hands out its own, smaller blocks, and a network of the user's choice may too.
        report = warning if config.network.plugin in ("calico", "none") else error
        yield report(_PODS, f"{message}; use a larger range")


def _check_nodes_outside(config: ClusterConfig, ranges: dict[str, IPv4Network]) -> Iterator[Problem]:
    for index, node in enumerate(config.nodes):
        addresses = {node.internal_address: "internal_address", node.address: "address"}
        for text, name in addresses.items():
            address = syntax.ip_or_none(text)
            for key, network in ranges.items():
                if address and address in network:
                    # An address that only SSH uses may be translated, and never seen by the host.
                    report = error if text == node.internal_address else warning
                    message = f"{address} overlaps {key}, {network}; choose a range that no host is in"
                    yield report(f"nodes.{index}.{name}", message)
