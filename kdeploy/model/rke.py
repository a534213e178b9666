"""RKE's names for its containers, files and add-ons."""

LABEL = "io.rancher.rke.container.name"
SSL_DIR = "/etc/kubernetes/ssl"
ETCD_DATA = "/var/lib/rancher/etcd"
FRONT_PROXY_CLIENT = "kube-apiserver-proxy-client"
STATE_OBJECT = "full-cluster-state"
_CERTIFICATE_NAMES = (
    "apiserver",
    "apiserver-proxy-client",
    "apiserver-requestheader-ca",
    "controller-manager",
    "node",
    "proxy",
    "scheduler",
    "service-account-token",
)
# As shell patterns. The user's own files may lie beside them, and name the public kube-ca.pem.
KEY_FILES = (
    *(f"kube-{name}{ending}" for name in _CERTIFICATE_NAMES for ending in (".pem", "-key.pem")),
    "kube-ca-key.pem",
    "kube-etcd-*.pem",
    "kube-kubelet-*.pem",
    "kubecfg-kube-*.yaml",
    "encryption.yaml",
)

_COUNTERPARTS = {"etcd": ("etcd-rolling-snapshots", "etcd"), "api-proxy": ("nginx-proxy",)}
_RENAMED_PREFIX = "rke-old-"
# RKE can leave these unlabelled, and some have keys in their environment.
HELPERS = (
    "service-sidekick",
    f"{_RENAMED_PREFIX}etcd-rolling-snapshots",
    "cert-deployer",
    "cert-fetcher",
    "file-deployer",
    "cluster-state-deployer",
    "rke-bundle-cert",
    "etcd-snapshot-once",
)

# For each of kdeploy's add-ons: its block in cluster.yml, and the ConfigMaps that hold RKE's manifests.
ADDONS = {
    **dict.fromkeys(("canal", "calico", "flannel"), ("network", ("rke-network-plugin",))),
    "coredns": ("dns", ("rke-coredns-addon", "rke-kube-dns-addon")),
    "node-local-dns": ("dns", ("rke-nodelocal-addon",)),
    "metrics-server": ("monitoring", ("rke-metrics-addon",)),
    "ingress": ("ingress", ("rke-ingress-controller",)),
}
# ConfigMaps in which users list the ports that nginx forwards.
FORWARDED_PORTS = ("tcp-services", "udp-services")
USER_ADDONS = ("rke-user-addon", "rke-user-includes-addons")


def counterparts(container: str) -> tuple[str, ...]:
    """Return the names of RKE's containers that one of kdeploy's replaces. The last one does the same job."""
    return _COUNTERPARTS.get(container, (container,))


def aside(container: str) -> str:
    """Return the name that one of RKE's containers has from its node's conversion until the takeover ends."""
    return _RENAMED_PREFIX + container
