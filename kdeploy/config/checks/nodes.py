"""Roles, names and addresses across all nodes."""

from collections.abc import Iterator

from kdeploy.config import syntax
from kdeploy.config.model import ClusterConfig
from kdeploy.config.nodes import Node, Role
from kdeploy.config.problems import Kind, Problem, choice, error, shown, warning


def check_roles(config: ClusterConfig) -> Iterator[Problem]:
    """Check that the cluster has nodes for each role, and an odd number of etcd members."""
    if not config.nodes:
        yield error("nodes", "is required: list at least one node with its `address` and `role`")
        return
    count = {role: sum(role in node.roles for node in config.nodes) for role in Role}
    members = count[Role.ETCD]
    if config.services.etcd.external_urls:
        if members:
            yield error(
                "services.etcd.external_urls",
                "cannot be used with nodes of role etcd; remove this key, or remove the etcd role from every node",
            )
    elif not members:
        yield error(
            "nodes",
            "no node has the role etcd; add it to at least one node, or set services.etcd.external_urls",
        )
    elif members % 2 == 0:
        advice = f"{members} etcd members survive no more failures than {members - 1}; use an odd number"
        yield choice("nodes", advice)
    if not count[Role.CONTROLPLANE]:
        yield error("nodes", "no node has the role controlplane; add it to at least one node")
    if not count[Role.WORKER]:
        yield choice("nodes", "no node has the role worker, so ordinary pods have nowhere to run")


def check_names(config: ClusterConfig) -> Iterator[Problem]:
    """Check that each node's name is valid in Kubernetes, and unique."""
    seen: dict[str, Node] = {}
    for index, node in enumerate(config.nodes):
        key = f"nodes.{index}.{'hostname_override' if node.hostname_override else 'address'}"
        if not node.hostname_override and ":" in node.address:
            yield error(key, "an IPv6 address cannot be a node's name; add `hostname_override`")
        elif not syntax.is_dns_name(node.name) or len(node.name) > 63:
            rule = "at most 63 letters, digits, '-' and '.', with a letter or digit at each end"
            yield error(key, f"{shown(node.name)} cannot be a node's name; set `hostname_override` to {rule}")
        elif (first := seen.setdefault(node.name, node)) is not node and _ssh_endpoint(
            first
        ) != _ssh_endpoint(node):
            yield error(key, f"duplicate node name {node.name}; give each node its own `hostname_override`")


def _ssh_endpoint(node: Node) -> tuple[str, int]:
    return node.address.lower().removesuffix("."), node.port or 22


def check_addresses(config: ClusterConfig) -> Iterator[Problem]:
    """Check that the nodes' SSH and internal addresses are unique, and that nodes can use the internal ones."""
    by_ssh_endpoint: dict[tuple[str, int], Node] = {}
    by_internal_address: dict[str, Node] = {}
    for index, node in enumerate(config.nodes):
        key = _internal_address_key(index, node)
        internal_ip = syntax.ip_or_none(node.internal_address)
        if (first := by_ssh_endpoint.setdefault(_ssh_endpoint(node), node)) is not node:
            message = (
                f"duplicate address {node.address}, which node {first.name} has too; list each host only once"
            )
            yield error(f"nodes.{index}.address", message)
        elif (first := by_internal_address.setdefault(node.internal_address.lower(), node)) is not node:
            message = f"duplicate internal address {node.internal_address}, which node {first.name} has too"
            yield error(key, f"{message}; give each node its own `internal_address`")
        elif internal_ip and internal_ip.version == 6:
            yield error(key, "nodes talk to each other over IPv4; give an IPv4 `internal_address`")
        elif internal_ip and (internal_ip.is_unspecified or internal_ip.is_multicast):
            yield error(key, f"{internal_ip} is not the address of one host; use the node's own IPv4 address")
        elif node.internal_address == "localhost" or (internal_ip and internal_ip.is_loopback):
            yield warning(key, "pods and other nodes cannot reach a loopback address; set `internal_address`")


def _internal_address_key(index: int, node: Node) -> str:
    return f"nodes.{index}.{'internal_address' if node.is_set('internal_address') else 'address'}"


def check_logins(config: ClusterConfig) -> Iterator[Problem]:
    """Warn of nodes without an SSH user, and of `sudo` on the bastion."""
    without_user = [index for index, node in enumerate(config.nodes) if node.user is None]
    if without_user:
        others = f" here and on {len(without_user) - 1} more" if len(without_user) > 1 else ""
        message = (
            f"is not set{others}, so kdeploy logs in as the user in ~/.ssh/config, or else with your local "
            "user name"
        )
        yield warning(f"nodes.{without_user[0]}.user", message)
    if config.bastion_host and config.bastion_host.sudo:
        yield warning("bastion_host.sudo", "ignored: no command runs on the bastion", Kind.IGNORED)


def check_taints(config: ClusterConfig) -> Iterator[Problem]:
    """Refuse a taint that one node lists twice."""
    for index, node in enumerate(config.nodes):
        seen = set()
        for position, taint in enumerate(node.taints):
            if (taint.key, taint.effect) in seen:
                message = f"duplicate taint {taint.key}:{taint.effect}; keep one"
                yield error(f"nodes.{index}.taints.{position}", message)
            seen.add((taint.key, taint.effect))


def check_upgrade_strategy(config: ClusterConfig) -> Iterator[Problem]:
    """Warn if the file asks for several control-plane nodes to be changed at once."""
    if config.upgrade_strategy.max_unavailable_controlplane != "1":
        message = "ignored: control-plane nodes are always changed one at a time"
        yield warning("upgrade_strategy.max_unavailable_controlplane", message, Kind.IGNORED)
