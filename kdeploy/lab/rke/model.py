"""The cluster to build: what the lab's cluster.yml says, and RKE's defaults for the rest."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from kdeploy.catalogue import Version
from kdeploy.lab.rke.images import Images
from kdeploy.support.yaml_reader.values import load_as_text

NAME = "local"
POD_RANGE = "10.42.0.0/16"
SERVICE_RANGE = "10.43.0.0/16"
NODE_PORTS = "30000-32767"
API_ADDRESS = "10.43.0.1"
DNS_ADDRESS = "10.43.0.10"
DOMAIN = "cluster.local"
SSL = "/etc/kubernetes/ssl"
REGISTRY_LOGINS = "/var/lib/kubelet/config.json"
AUDIT_LOG = "/var/log/kube-audit/audit-log.json"
AUDIT_POLICY = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Metadata"}]}
ETCD_TIMING = {"election-timeout": "5000", "heartbeat-interval": "500"}


@dataclass(frozen=True)
class Node:
    name: str
    address: str
    user: str
    roles: tuple[str, ...]

    @property
    def etcd_certificate(self) -> str:
        """RKE's name for this node's etcd certificate."""
        return f"kube-etcd-{self.address.replace('.', '-')}"


@dataclass(frozen=True)
class Cluster:
    nodes: tuple[Node, ...]
    version: Version
    version_name: str
    images: Images
    ssh_key_path: str
    network_options: Mapping[str, str]
    kubelet_args: Mapping[str, str]
    proxy_args: Mapping[str, str]

    def having(self, role: str) -> list[Node]:
        """Return the nodes that have this role."""
        return [node for node in self.nodes if role in node.roles]


def read(path: Path, version: Version, images: Images) -> Cluster:
    """Read the lab's cluster.yml, as RKE would."""
    config = load_as_text(path.read_bytes())
    return Cluster(
        nodes=tuple(
            Node(node["hostname_override"], node["address"], node["user"], tuple(node["role"]))
            for node in config["nodes"]
        ),
        version=version,
        version_name=config["kubernetes_version"],
        images=images,
        ssh_key_path=config["ssh_key_path"],
        network_options=config["network"]["options"],
        kubelet_args=config["services"]["kubelet"]["extra_args"],
        proxy_args=config["services"]["kubeproxy"]["extra_args"],
    )


def certificate_path(name: str) -> str:
    return f"{SSL}/{name}.pem"


def key_path(name: str) -> str:
    return f"{SSL}/{name}-key.pem"


def kubeconfig_path(name: str) -> str:
    return f"{SSL}/kubecfg-{name}.yaml"
