"""The flags that RKE gives each program."""

from kdeploy.lab.rke import model
from kdeploy.lab.rke.certificates import CA, PROXY_CA, PROXY_CLIENT, TOKEN
from kdeploy.lab.rke.model import Cluster, Node, certificate_path, key_path, kubeconfig_path

Flags = dict[str, str]

ETCD_DATA = "/var/lib/rancher/etcd/"
_CIPHERS = ",".join(
    f"TLS_ECDHE_{key}_WITH_{cipher}"
    for key in ("ECDSA", "RSA")
    for cipher in ("AES_128_GCM_SHA256", "AES_256_GCM_SHA384", "CHACHA20_POLY1305")
)
_ADMISSION_PLUGINS = (
    "NamespaceLifecycle,LimitRanger,ServiceAccount,DefaultStorageClass,DefaultTolerationSeconds,"
    "MutatingAdmissionWebhook,ValidatingAdmissionWebhook,ResourceQuota,NodeRestriction,Priority,"
    "TaintNodesByCondition,PersistentVolumeClaimResize"
)


def etcd(cluster: Cluster, node: Node) -> Flags:
    members = (f"etcd-{member.name}=https://{member.address}:2380" for member in cluster.having("etcd"))
    flags = {
        "name": f"etcd-{node.name}",
        "data-dir": ETCD_DATA,
        # RKE narrows these only where internal_address differs from address. A lab host has one address.
        "listen-client-urls": "https://0.0.0.0:2379",
        "listen-peer-urls": "https://0.0.0.0:2380",
        "advertise-client-urls": f"https://{node.address}:2379",
        "initial-advertise-peer-urls": f"https://{node.address}:2380",
        "initial-cluster": ",".join(members),
        "initial-cluster-state": "new",
        "initial-cluster-token": "etcd-cluster-1",
        "cipher-suites": "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384",
        **model.ETCD_TIMING,
    }
    for side in ("", "peer-"):
        flags[f"{side}client-cert-auth"] = "true"
        flags[f"{side}trusted-ca-file"] = certificate_path(CA)
        flags[f"{side}cert-file"] = certificate_path(node.etcd_certificate)
        flags[f"{side}key-file"] = key_path(node.etcd_certificate)
    return flags


def api_server(cluster: Cluster, node: Node) -> Flags:
    members = sorted(cluster.having("etcd"), key=lambda member: member != node)
    return {
        "admission-control-config-file": "/etc/kubernetes/admission.yaml",
        "advertise-address": node.address,
        "allow-privileged": "true",
        "anonymous-auth": "false",
        "api-audiences": "unknown",
        "audit-log-format": "json",
        "audit-log-maxage": "30",
        "audit-log-maxbackup": "10",
        "audit-log-maxsize": "100",
        "audit-log-path": model.AUDIT_LOG,
        "audit-policy-file": "/etc/kubernetes/audit-policy.yaml",
        "authorization-mode": "Node,RBAC",
        "bind-address": "0.0.0.0",
        "client-ca-file": certificate_path(CA),
        **_up_to_minor(cluster, 32, {"cloud-provider": ""}),
        "enable-admission-plugins": _ADMISSION_PLUGINS,
        "encryption-provider-config": f"{model.SSL}/encryption.yaml",
        "etcd-cafile": certificate_path(CA),
        "etcd-certfile": certificate_path("kube-node"),
        "etcd-keyfile": key_path("kube-node"),
        "etcd-prefix": "/registry",
        "etcd-servers": ",".join(f"https://{member.address}:2379" for member in members),
        "kubelet-client-certificate": certificate_path("kube-apiserver"),
        "kubelet-client-key": key_path("kube-apiserver"),
        "kubelet-preferred-address-types": "InternalIP,ExternalIP,Hostname",
        "profiling": "false",
        "proxy-client-cert-file": certificate_path(PROXY_CLIENT),
        "proxy-client-key-file": key_path(PROXY_CLIENT),
        "requestheader-allowed-names": PROXY_CLIENT,
        "requestheader-client-ca-file": certificate_path(PROXY_CA),
        "requestheader-extra-headers-prefix": "X-Remote-Extra-",
        "requestheader-group-headers": "X-Remote-Group",
        "requestheader-username-headers": "X-Remote-User",
        "runtime-config": "authorization.k8s.io/v1beta1=true",
        "secure-port": "6443",
        "service-account-issuer": "rke",
        "service-account-key-file": key_path(TOKEN),
        "service-account-lookup": "true",
        "service-account-signing-key-file": key_path(TOKEN),
        "service-cluster-ip-range": model.SERVICE_RANGE,
        "service-node-port-range": model.NODE_PORTS,
        "storage-backend": "etcd3",
        "tls-cert-file": certificate_path("kube-apiserver"),
        "tls-cipher-suites": _CIPHERS,
        "tls-private-key-file": key_path("kube-apiserver"),
    }


def controller_manager() -> Flags:
    return {
        **_leader_elected_flags("kube-controller-manager"),
        "allocate-node-cidrs": "true",
        "allow-untagged-cloud": "true",
        "cloud-provider": "",
        "cluster-cidr": model.POD_RANGE,
        "configure-cloud-routes": "false",
        "enable-hostpath-provisioner": "false",
        "node-monitor-grace-period": "40s",
        "root-ca-file": certificate_path(CA),
        "service-account-private-key-file": key_path(TOKEN),
        "service-cluster-ip-range": model.SERVICE_RANGE,
        "terminated-pod-gc-threshold": "1000",
        "use-service-account-credentials": "true",
    }


def scheduler() -> Flags:
    return _leader_elected_flags("kube-scheduler")


def kubelet(cluster: Cluster, node: Node) -> Flags:
    return {
        "address": "0.0.0.0",
        "anonymous-auth": "false",
        "authentication-token-webhook": "true",
        "authorization-mode": "Webhook",
        "cgroups-per-qos": "True",
        "client-ca-file": certificate_path(CA),
        "cloud-provider": "",
        "cluster-dns": model.DNS_ADDRESS,
        "cluster-domain": model.DOMAIN,
        "container-runtime-endpoint": "unix:///var/run/cri-dockerd.sock",
        "event-qps": "0",
        "fail-swap-on": "false",
        "hostname-override": node.name,
        "kubeconfig": kubeconfig_path("kube-node"),
        "make-iptables-util-chains": "true",
        **_up_to_minor(cluster, 34, {"pod-infra-container-image": cluster.images.pause}),
        "read-only-port": "0",
        "resolv-conf": "/etc/resolv.conf",
        "root-dir": "/var/lib/kubelet",
        "streaming-connection-idle-timeout": "30m",
        "tls-cipher-suites": _CIPHERS,
        "v": "2",
        "volume-plugin-dir": "/var/lib/kubelet/volumeplugins",
        **cluster.kubelet_args,
    }


def proxy(cluster: Cluster, node: Node) -> Flags:
    return {
        "cluster-cidr": model.POD_RANGE,
        "healthz-bind-address": "127.0.0.1",
        "hostname-override": node.name,
        "kubeconfig": kubeconfig_path("kube-proxy"),
        "v": "2",
        **cluster.proxy_args,
    }


def _leader_elected_flags(name: str) -> Flags:
    """Return the flags that the controller manager and the scheduler share."""
    kubeconfigs = ("kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig")
    return {
        **dict.fromkeys(kubeconfigs, kubeconfig_path(name)),
        "leader-elect": "true",
        "profiling": "false",
        "v": "2",
    }


def _up_to_minor(cluster: Cluster, last_minor: int, flags: Flags) -> Flags:
    """Return the flags only up to Kubernetes 1.`last_minor`.

    RKE ended at 1.32. Later versions have dropped some of its flags.
    """
    return flags if cluster.version.minor <= last_minor else {}
