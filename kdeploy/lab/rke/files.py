"""The files that RKE writes: its state, the administrator's kubeconfig, and /etc/kubernetes on each host."""

import json
import secrets
from base64 import b64encode

from kdeploy.lab.network import REGISTRY
from kdeploy.lab.rke import model
from kdeploy.lab.rke.certificates import CA, PROXY_CA, PROXY_CLIENT, TOKEN, Bundle, Pair
from kdeploy.lab.rke.model import Cluster, Node
from kdeploy.support.templating import render

_ON_EVERY_HOST = ("kube-node", "kube-proxy")
_WITH_KUBECONFIG = (*_ON_EVERY_HOST, "kube-controller-manager", "kube-scheduler", PROXY_CA, PROXY_CLIENT)
# What the state says, which for most entries is not the certificate's subject.
_STATED_SUBJECTS = {
    "kube-admin": ("kube-admin", "system:masters"),
    "kube-node": ("system:node", "system:nodes"),
    TOKEN: (TOKEN, ""),
}


def new_encryption_config() -> str:
    """Return an EncryptionConfiguration with a new key, in the form that RKE generates."""
    secret = _base64(secrets.token_hex(16).upper())
    return render("lab/rke/encryption.yml.j2", name=f"key-{secrets.token_hex(3)[:5]}", secret=secret)


def admin_kubeconfig(cluster: Cluster, bundle: Bundle) -> str:
    """Return the text of kube_config_cluster.yml."""
    return _kubeconfig(
        "kube-admin",
        cluster.having("controlplane")[0].address,
        authority={"certificate-authority-data": _base64(bundle[CA].certificate)},
        credentials={
            "client-certificate-data": _base64(bundle["kube-admin"].certificate),
            "client-key-data": _base64(bundle["kube-admin"].key),
        },
    )


def on_host(cluster: Cluster, node: Node, bundle: Bundle, encryption: str) -> dict[str, str]:
    """Return the text of each file that RKE puts on this node, by path."""
    files = {model.certificate_path(CA): bundle[CA].certificate}
    names = list[str](_ON_EVERY_HOST)
    if "controlplane" in node.roles:
        names += [CA, TOKEN, "kube-apiserver", *_WITH_KUBECONFIG]
        files[f"{model.SSL}/encryption.yaml"] = encryption
        files["/etc/kubernetes/admission.yaml"] = render("lab/rke/admission.yml.j2")
        files["/etc/kubernetes/audit-policy.yaml"] = json.dumps(model.AUDIT_POLICY) + "\n"
    if "etcd" in node.roles:
        names += [member.etcd_certificate for member in cluster.having("etcd")]
    for name in names:
        files[model.certificate_path(name)] = bundle[name].certificate
        files[model.key_path(name)] = bundle[name].key
        if name in _WITH_KUBECONFIG:
            files[model.kubeconfig_path(name)] = _component_kubeconfig(name)
    return files


def registry_logins() -> dict[str, str]:
    """Return the kubelet's file of registry logins, by its path."""
    return {model.REGISTRY_LOGINS: json.dumps({"auths": {REGISTRY: {}}})}


def state(cluster: Cluster, bundle: Bundle, encryption: str) -> str:
    """Return the text of cluster.rkestate after a successful `rke up`."""
    reached = {
        "rkeConfig": _config(cluster),
        "certificatesBundle": {name: _entry(name, bundle[name]) for name in sorted(bundle)},
        "encryptionConfig": encryption,
    }
    return json.dumps({"desiredState": reached, "currentState": reached}, indent=2)


def _entry(name: str, pair: Pair) -> dict[str, str]:
    """Return one certificate's entry in the state's `certificatesBundle`."""
    variable = name.upper().replace("-", "_")
    common_name, group = _STATED_SUBJECTS.get(name, (f"system:{name}", ""))
    names_config = name in (*_WITH_KUBECONFIG, "kube-admin")
    return {
        "certificatePEM": pair.certificate,
        "keyPEM": pair.key,
        "config": _component_kubeconfig(name) if name in _WITH_KUBECONFIG else "",
        "name": name,
        "commonName": common_name,
        "ouName": group,
        "envName": variable,
        "path": model.certificate_path(name),
        "keyEnvName": f"{variable}_KEY",
        "keyPath": model.key_path(name),
        "configEnvName": f"KUBECFG_{variable}" if names_config else "",
        "configPath": model.kubeconfig_path(name) if names_config else "",
    }


def _config(cluster: Cluster) -> dict[str, object]:
    """Return the state's `rkeConfig`: the cluster file with RKE's defaults filled in."""
    images = cluster.images
    nodes = [
        {
            "address": node.address,
            "port": "22",
            "internalAddress": node.address,
            "role": node.roles,
            "hostnameOverride": node.name,
            "user": node.user,
            "sshKeyPath": cluster.ssh_key_path,
        }
        for node in cluster.nodes
    ]
    tools = ("alpine", "nginxProxy", "certDownloader", "kubernetesServicesSidecar")
    return {
        "nodes": nodes,
        "services": _services(cluster),
        "network": {"plugin": "flannel", "options": cluster.network_options},
        "authentication": {"strategy": "x509"},
        "systemImages": {
            "etcd": images.etcd,
            **dict.fromkeys(tools, images.tools),
            "coredns": images.coredns,
            "kubernetes": images.hyperkube,
            "flannel": images.flannel,
            "flannelCni": images.flannel_cni,
            "podInfraContainer": images.pause,
        },
        "sshKeyPath": cluster.ssh_key_path,
        "sshAgentAuth": False,
        "authorization": {"mode": "rbac"},
        "ignoreDockerVersion": False,
        "enableCriDockerd": True,
        "kubernetesVersion": cluster.version_name,
        "privateRegistries": [{"url": REGISTRY, "isDefault": True}],
        "ingress": {"provider": "none"},
        "clusterName": model.NAME,
        "cloudProvider": {},
        "prefixPath": "/",
        "addonJobTimeout": 45,
        "bastionHost": {},
        "monitoring": {"provider": "none"},
        "restore": {},
        "rotateEncryptionKey": False,
        "dns": {"provider": "coredns"},
        "upgradeStrategy": {"maxUnavailableWorker": "10%", "maxUnavailableControlplane": "1"},
    }


def _services(cluster: Cluster) -> dict[str, object]:
    hyperkube = {"image": cluster.images.hyperkube}
    audit = {"maxAge": 30, "maxBackup": 10, "maxSize": 100, "path": model.AUDIT_LOG, "format": "json"}
    return {
        "etcd": {
            "image": cluster.images.etcd,
            "extraArgs": model.ETCD_TIMING,
            "snapshot": True,
            "retention": "72h",
            "creation": "12h",
        },
        "kubeApi": {
            **hyperkube,
            "serviceClusterIpRange": model.SERVICE_RANGE,
            "serviceNodePortRange": model.NODE_PORTS,
            "secretsEncryptionConfig": {"enabled": True},
            "auditLog": {"enabled": True, "configuration": {**audit, "policy": model.AUDIT_POLICY}},
        },
        "kubeController": {
            **hyperkube,
            "clusterCidr": model.POD_RANGE,
            "serviceClusterIpRange": model.SERVICE_RANGE,
        },
        "scheduler": hyperkube,
        "kubelet": {
            **hyperkube,
            "extraArgs": cluster.kubelet_args,
            "clusterDomain": model.DOMAIN,
            "infraContainerImage": cluster.images.pause,
            "clusterDnsServer": model.DNS_ADDRESS,
        },
        "kubeproxy": {**hyperkube, "extraArgs": cluster.proxy_args},
    }


def _component_kubeconfig(name: str) -> str:
    return _kubeconfig(
        name,
        "127.0.0.1",
        authority={"certificate-authority": model.certificate_path(CA)},
        credentials={"client-certificate": model.certificate_path(name), "client-key": model.key_path(name)},
    )


def _kubeconfig(user: str, address: str, authority: dict[str, str], credentials: dict[str, str]) -> str:
    return render(
        "lab/rke/kubeconfig.yml.j2",
        cluster=model.NAME,
        user=f"{user}-{model.NAME}",
        address=address,
        authority=authority,
        credentials=credentials,
    )


def _base64(text: str) -> str:
    return b64encode(text.encode()).decode()
