"""RKE's containers, as requests to Docker's API."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kdeploy.lab.rke import flags, model
from kdeploy.lab.rke.certificates import CA
from kdeploy.lab.rke.images import TOOLS_VOLUME
from kdeploy.lab.rke.model import Cluster, Node

SIDEKICK = "service-sidekick"
_POD_PORT = 18080
_CONFIGURATION = "/etc/kubernetes:/etc/kubernetes"
_KUBELET_BINDS = (
    "/etc/cni:/etc/cni:rw",
    "/opt/cni:/opt/cni:rw",
    "/var/lib/cni:/var/lib/cni",
    "/var/lib/calico:/var/lib/calico",
    "/var/lib/cri-dockerd:/var/lib/cri-dockerd",
    "/etc/resolv.conf:/etc/resolv.conf",
    "/etc/ceph:/etc/ceph",
    "/var/log/containers:/var/log/containers",
    "/var/log/pods:/var/log/pods",
    "/var/lib/kubelet:/var/lib/kubelet:shared",
    "/var/lib/rancher:/var/lib/rancher:shared",
    "/var/lib/docker:/var/lib/docker:rw,rslave",
    "/sys:/sys:rprivate",
    "/run:/run:rprivate",
    "/var/run:/var/run:rw,rprivate",
    "/dev:/host/dev:rprivate",
    "/usr:/host/usr:ro",
    "/etc:/host/etc:ro",
)
_PRIVILEGED = {"Privileged": True, "PidMode": "host"}


@dataclass(frozen=True)
class Container:
    """A container's name, and the request that creates it."""

    name: str
    request: Mapping[str, object]
    health: str = ""
    """A URL on the host that answers once the program works."""


def sidekick(cluster: Cluster) -> Container:
    """Return the container that never runs, and only lends its volume of tools to the components."""
    return _container(SIDEKICK, cluster.images.tools, {"NetworkMode": "none", "RestartPolicy": {}})


def etcd(cluster: Cluster, node: Node) -> Container:
    return _container(
        "etcd",
        cluster.images.etcd,
        {"Binds": [f"/var/lib/etcd:{flags.ETCD_DATA}", _CONFIGURATION]},
        "https://127.0.0.1:2379/health",
        Cmd=["/usr/local/bin/etcd", *_arguments(flags.etcd(cluster, node))],
        Env=[
            "ETCDCTL_API=3",
            f"ETCDCTL_CACERT={model.certificate_path(CA)}",
            f"ETCDCTL_CERT={model.certificate_path(node.etcd_certificate)}",
            f"ETCDCTL_KEY={model.key_path(node.etcd_certificate)}",
            "ETCDCTL_ENDPOINTS=https://127.0.0.1:2379",
        ],
    )


def rolling_snapshots(cluster: Cluster) -> Container:
    """Return a stand-in for RKE's snapshot container, which has no label of RKE's.

    The real one waits twelve hours for its first snapshot; this one only waits.
    """
    request = {
        "Image": cluster.images.tools,
        "Cmd": ["sh", "-c", "trap exit TERM; sleep 43200 & wait"],
        "HostConfig": {
            "NetworkMode": "host",
            "RestartPolicy": {"Name": "always"},
            "Binds": ["/opt/rke/etcd-snapshots/:/backup", _CONFIGURATION],
        },
    }
    return Container("etcd-rolling-snapshots", request)


def api_server(cluster: Cluster, node: Node) -> Container:
    return _component(
        cluster,
        "kube-apiserver",
        flags.api_server(cluster, node),
        "https://127.0.0.1:6443/readyz",
        binds=["/var/log/kube-audit:/var/log/kube-audit"],
    )


def controllers(cluster: Cluster) -> list[Container]:
    """Return the controller manager and the scheduler."""
    return [
        _component(cluster, "kube-controller-manager", flags.controller_manager()),
        _component(cluster, "kube-scheduler", flags.scheduler()),
    ]


def nginx_proxy(cluster: Cluster) -> Container:
    """Return the load balancer through which a node without the control plane reaches the API servers."""
    servers = "CP_HOSTS=" + ",".join(node.address for node in cluster.having("controlplane"))
    return _container(
        "nginx-proxy", cluster.images.tools, {}, Entrypoint=["nginx-proxy"], Cmd=[servers], Env=[servers]
    )


def node_services(cluster: Cluster, node: Node) -> list[Container]:
    """Return the kubelet and kube-proxy."""
    return [
        _component(
            cluster,
            "kubelet",
            flags.kubelet(cluster, node),
            "http://127.0.0.1:10248/healthz",
            binds=_KUBELET_BINDS,
            host={**_PRIVILEGED, "CgroupnsMode": "host"},
            env=["RKE_KUBELET_CRIDOCKERD=true", f"RKE_KUBELET_DOCKER_FILE={model.REGISTRY_LOGINS}"],
        ),
        _component(
            cluster,
            "kube-proxy",
            flags.proxy(cluster, node),
            "http://127.0.0.1:10256/healthz",
            binds=["/run:/run", "/lib/modules:/lib/modules:ro"],
            host=_PRIVILEGED,
        ),
    ]


def pod(cluster: Cluster, node: Node) -> Container:
    """Return what cri-dockerd would leave in Docker: a pod's container, which outlives the kubelet and holds
    a port.
    """
    name, identity = f"web-{node.name}", uuid.uuid4()
    serve = f"trap exit TERM; echo {name} > /tmp/index.html; httpd -f -p {_POD_PORT} -h /tmp & wait"
    request = {
        "Image": cluster.images.tools,
        "Cmd": ["sh", "-c", serve],
        "Labels": {
            "io.kubernetes.container.name": "web",
            "io.kubernetes.docker.type": "container",
            "io.kubernetes.pod.name": name,
            "io.kubernetes.pod.namespace": "default",
            "io.kubernetes.pod.uid": str(identity),
        },
        "HostConfig": {"NetworkMode": "host"},
    }
    return Container(f"k8s_web_{name}_default_{identity}_0", request, f"http://127.0.0.1:{_POD_PORT}/")


def _component(
    cluster: Cluster,
    name: str,
    settings: flags.Flags,
    health: str = "",
    *,
    binds: Sequence[str] = (),
    host: Mapping[str, object] | None = None,
    env: Sequence[str] = (),
) -> Container:
    """Return a Kubernetes component's container, which runs from the hyperkube image."""
    return _container(
        name,
        cluster.images.hyperkube,
        {"VolumesFrom": [SIDEKICK], "Binds": [_CONFIGURATION, *binds], **(host or {})},
        health,
        Entrypoint=[f"{TOOLS_VOLUME}/entrypoint.sh", name, *_arguments(settings)],
        Env=env,
    )


def _container(
    name: str, image: str, host: Mapping[str, object], health: str = "", **config: object
) -> Container:
    request = {
        "Image": image,
        "Labels": {"io.rancher.rke.container.name": name},
        "HostConfig": {"NetworkMode": "host", "RestartPolicy": {"Name": "always"}, **host},
        **config,
    }
    return Container(name, request, health)


def _arguments(settings: flags.Flags) -> list[str]:
    return [f"--{name}={value}" for name, value in settings.items()]
