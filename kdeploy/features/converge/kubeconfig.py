"""Keeps the administrator's kubeconfig current."""

from collections.abc import Callable
from pathlib import Path

from kdeploy.config import ClusterConfig, Role
from kdeploy.desired.layout import API_PORT
from kdeploy.pki.certificates import KeyPair
from kdeploy.pki.kubeconfig import kubeconfig, server_url
from kdeploy.state.model import State
from kdeploy.support.atomic import write_private


def write_kubeconfig(
    path: Path,
    config: ClusterConfig,
    state: State,
    is_healthy: Callable[[str], bool],
    user: tuple[str, KeyPair] | None = None,
) -> Path:
    """Write a kubeconfig for the administrator, or for another `user`, and return its path."""
    name = config.cluster_name
    if config.api_endpoint_url:
        servers, current = {name: config.api_endpoint_url}, name
    else:
        nodes = {record.name: record for record in state.nodes if Role.CONTROLPLANE in record.roles}
        servers = {
            f"{name}-{node}": server_url(record.login.address, API_PORT) for node, record in nodes.items()
        }
        current = f"{name}-{next(filter(is_healthy, nodes), next(iter(nodes)))}"
        # Scripts written for RKE name the context after the cluster.
        servers, current = {name: servers[current]} | servers, name
    user = user or (f"kube-admin-{name}", state.certificates["admin"])
    content = kubeconfig(servers, current, state.trusted_with_root("cluster"), *user).encode()
    if not path.exists() or path.read_bytes() != content:
        write_private(path, content)
    return path
