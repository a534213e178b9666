"""The pod and Service ranges, against each other and the nodes."""

from collections.abc import Iterator
from ipaddress import IPv4Address, IPv4Network

from kdeploy.config import syntax
from kdeploy.config.model import ClusterConfig
from kdeploy.config.problems import Problem, error, warning

_POD_RANGE_KEY = "services.kube-controller.cluster_cidr"
_SERVICE_RANGE_KEY = "services.kube-api.service_cluster_ip_range"


def check_ranges(config: ClusterConfig) -> Iterator[Problem]:
    """Check the pod and Service ranges: their sizes, and that they overlap neither each other nor a node."""
    controller = config.services.kube_controller
    written = config.services.kube_api.service_cluster_ip_range
    pods, services = syntax.ipv4_part(controller.cluster_cidr), syntax.ipv4_part(written)
    if controller.service_cluster_ip_range != written:
        yield error(
            "services.kube-controller.service_cluster_ip_range",
            f"{controller.service_cluster_ip_range} differs from {_SERVICE_RANGE_KEY}, {written}; make them equal",
        )
    if pods.overlaps(services):
        key = _POD_RANGE_KEY if controller.is_set("cluster_cidr") else _SERVICE_RANGE_KEY
        yield error(key, f"the pod CIDR {pods} overlaps the Service CIDR {services}; change one of them")
    yield from check_dual_stack(config)
    yield from _check_service_range(config, services)
    yield from _check_room_for_nodes(config, pods)
    yield from _check_nodes_outside(config, {_POD_RANGE_KEY: pods, _SERVICE_RANGE_KEY: services})


def check_dual_stack(config: ClusterConfig) -> Iterator[Problem]:
    """Check that both ranges or neither have an IPv6 part, and that those parts are usable."""
    controller = config.services.kube_controller
    pods, services = (
        config.services.pods_ipv6,
        syntax.ipv6_part(config.services.kube_api.service_cluster_ip_range),
    )
    if not (pods and services):
        if pods or services:
            lacking, example = (
                (_SERVICE_RANGE_KEY, "10.43.0.0/16,fd00:43::/112")
                if pods
                else (_POD_RANGE_KEY, "10.42.0.0/16,fd00:42::/56")
            )
            yield error(
                _POD_RANGE_KEY if pods else _SERVICE_RANGE_KEY,
                f"for dual stack, {lacking} needs an IPv6 CIDR too, as in {example}",
            )
        return
    if pods.overlaps(services):
        yield error(
            _POD_RANGE_KEY, f"the pod CIDR {pods} overlaps the Service CIDR {services}; change one of them"
        )
    if not 108 <= services.prefixlen <= 124:
        yield error(_SERVICE_RANGE_KEY, f"{services} must be from a /108 to a /124, such as a /112")
    if "node-cidr-mask-size" in controller.extra_args:
        key = "services.kube-controller.extra_args.node-cidr-mask-size"
        yield error(key, "with dual stack, this flag is called node-cidr-mask-size-ipv4")
    size = controller.node_range_size(6)
    if not (size.isdecimal() and 0 <= int(size) - pods.prefixlen <= 16 and int(size) <= 124):
        yield error(
            _POD_RANGE_KEY,
            f"{pods} must split into 1 to 65,536 /{size} subnets, one for each node; for example, a /56 "
            "splits into 256 /64s",
        )
    elif 2 ** (int(size) - pods.prefixlen) < len(config.nodes):
        yield error(
            _POD_RANGE_KEY,
            f"{pods} is too small to give a /{size} to each of the {len(config.nodes)} nodes; use a larger CIDR",
        )


def _check_service_range(config: ClusterConfig, services: IPv4Network) -> Iterator[Problem]:
    """Check that the Service range is large enough, and has the DNS server's address."""
    if services.prefixlen > 28:
        yield error(_SERVICE_RANGE_KEY, f"{services} is too small; use a /28 or larger, such as a /16")
        return
    server = IPv4Address(config.services.kubelet.cluster_dns_server)
    if config.dns.provider == "none":
        return
    key = "services.kubelet.cluster_dns_server"
    if server not in services:
        yield error(
            key, f"{server} is outside the Service CIDR {services}; use {services[10]}, or remove this key"
        )
    elif server in (services[0], services[1], services[-1]):
        yield error(key, f"{server} is reserved in the Service CIDR {services}; use {services[10]}")


def _check_room_for_nodes(config: ClusterConfig, pods: IPv4Network) -> Iterator[Problem]:
    """Check that the pod range can be split into a share for each node."""
    flags = config.services.kube_controller.extra_args
    name = "node-cidr-mask-size-ipv4" if "node-cidr-mask-size-ipv4" in flags else "node-cidr-mask-size"
    size = flags.get(name, "24")
    if size not in map(str, range(1, 31)):
        yield error(f"services.kube-controller.extra_args.{name}", "must be a number from 1 to 30")
        return
    spare_bits = int(size) - pods.prefixlen
    room = 2**spare_bits if spare_bits >= 0 else 0
    if spare_bits > 16:
        yield error(
            _POD_RANGE_KEY,
            f"{pods} is too large: Kubernetes splits the pod CIDR into at most 65,536 /{size} subnets; use "
            "a smaller CIDR",
        )
    elif room < len(config.nodes):
        message = (
            f"{pods} has room for {room} nodes with a /{size} each, but the cluster has {len(config.nodes)}"
        )
        # Calico hands out its own, smaller blocks, and a network of the user's choice may too.
        report = warning if config.network.plugin in ("calico", "none") else error
        yield report(_POD_RANGE_KEY, f"{message}; use a larger CIDR")


def _check_nodes_outside(config: ClusterConfig, ranges: dict[str, IPv4Network]) -> Iterator[Problem]:
    """Check that no node's address lies in one of these ranges."""
    for index, node in enumerate(config.nodes):
        addresses = {node.internal_address: "internal_address", node.address: "address"}
        for text, name in addresses.items():
            address = syntax.ip_or_none(text)
            for key, network in ranges.items():
                if address and address in network:
                    # An address that only SSH uses may be translated, and never seen by the host.
                    report = error if text == node.internal_address else warning
                    message = (
                        f"{address} overlaps {key}, {network}; choose a CIDR that contains no host's address"
                    )
                    yield report(f"nodes.{index}.{name}", message)
