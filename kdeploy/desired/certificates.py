"""Which certificates a cluster and each of its nodes need."""

from kdeploy.config import ClusterConfig, Role
from kdeploy.desired.inputs import ClusterInputs
from kdeploy.pki.certificates import Request
from kdeploy.state.model import NodeRecord, State

AUTHORITIES = ("cluster", "etcd", "front-proxy")
KUBELET_CLIENT = "kube-apiserver-kubelet-client"
VIP_USER = "kdeploy:kube-vip"
_FRONT_PROXY_CLIENT = "front-proxy-client"
_LOOPBACK = ("127.0.0.1", "localhost")

OPERATOR_REQUESTS = {
    "admin": Request("cluster", "kube-admin", ("system:masters",)),
    "etcd-admin": Request("etcd", "kdeploy"),
}


def host_group(host_id: str) -> str:
    """Return the group that a host's certificates carry.

    It names one installation of one host, so that its kubelet can be shut out once the host is removed.
    """
    return f"kdeploy:host:{host_id}"


def front_proxy_client(state: State) -> str:
    """Return the common name of the front proxy's client certificate.

    A cluster that was taken over keeps RKE's name, as extension API servers may have read it once and for
    all.
    """
    return (state.rke and state.rke.front_proxy_client) or _FRONT_PROXY_CLIENT


def node_requests(cluster: ClusterInputs, node: NodeRecord) -> dict[str, Request]:
    """Return the certificates that a node's roles need, by name.

    A certificate names only its own node, so other nodes come and go without reissuing it.
    """
    node_names = (node.name, node.ip)
    takeover = cluster.state.rke
    server_names = (
        *node_names,
        *_LOOPBACK,
        takeover.addresses.get(node.name, node.ip) if takeover else node.ip,
    )
    group = host_group(node.host_id)
    requests = {
        "kubelet": Request("cluster", f"system:node:{node.name}", ("system:nodes", group)),
        "kubelet-server": Request("cluster", "kubelet", hosts=node_names, client=False),
        "kube-proxy": Request("cluster", "system:kube-proxy", (group,)),
    }
    if Role.ETCD in node.roles:
        requests["etcd"] = Request("etcd", "etcd", hosts=server_names)
    if Role.CONTROLPLANE not in node.roles:
        return requests | {"api-proxy": Request("cluster", "kdeploy:api-proxy", (group,))}
    api_names = (*server_names, node.login.address, cluster.api_service_ip, *_api_names(cluster.config))
    requests |= {
        "kube-apiserver": Request("cluster", "kube-apiserver", hosts=api_names, client=False),
        "kubelet-client": Request("cluster", KUBELET_CLIENT),
        "front-proxy-client": Request("front-proxy", front_proxy_client(cluster.state)),
        "kube-controller-manager": Request(
            "cluster", "system:kube-controller-manager", hosts=(*node_names, *_LOOPBACK)
        ),
        "kube-scheduler": Request("cluster", "system:kube-scheduler", hosts=(*node_names, *_LOOPBACK)),
    }
    if cluster.config.api_vip:
        requests["kube-vip"] = Request("cluster", VIP_USER, (group,))
    if not cluster.config.services.etcd.external_urls:
        requests["etcd-client"] = Request("etcd", "kube-apiserver-etcd-client")
    return requests


def _api_names(config: ClusterConfig) -> tuple[str, ...]:
    """Return the names and addresses that every API server's certificate has, beside its node's own."""
    service = "kubernetes.default.svc"
    names = (
        "kubernetes",
        "kubernetes.default",
        service,
        f"{service}.{config.services.kubelet.cluster_domain}",
    )
    endpoint = (config.api_endpoint_host,) if config.api_endpoint_host else ()
    vip = (config.api_vip.address,) if config.api_vip else ()
    return (*names, *endpoint, *vip, *config.authentication.sans)
