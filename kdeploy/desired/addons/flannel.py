"""flannel's settings: alone, and in Canal, where it carries the traffic between nodes."""

import json

from kdeploy.catalogue import Version, version_in
from kdeploy.config import ClusterConfig
from kdeploy.config.network import Network
from kdeploy.desired.layout import CANAL_FLANNEL_HEALTH_PORT
from kdeploy.desired.objects import placement
from kdeploy.model.observed import Json
from kdeploy.support.image_reference import ImageReference
from kdeploy.support.templating import render

# What each back end adds to a packet.
_OVERHEAD = {"vxlan": 50, "host-gw": 0, "wireguard": 80, "ipip": 20, "udp": 28}
_VXLAN_PORT = 8472
_FIRST_WITH_READINESS = Version(0, 28, 9)


def patch(config: ClusterConfig, settings: Json, daemon_set: Json, host_mtu: int, helper: str) -> None:
    """Adapt flannel's ConfigMap data (`settings`) and DaemonSet to the cluster, in place.

    `host_mtu` is the smallest MTU of the hosts' interfaces, and `helper` is the helper's image.
    """
    network, backend = config.network, _backend(config.network)
    net_conf: Json = {"Network": str(config.services.pods_ipv4), "Backend": backend}
    if config.services.is_dual_stack:
        net_conf |= {"EnableIPv6": True, "IPv6Network": str(config.services.pods_ipv6)}
    mtu = network.mtu or host_mtu - _overhead(config)
    settings["net-conf.json"] = json.dumps(json.loads(settings["net-conf.json"]) | net_conf, indent=2)
    flanneld = placement.container(daemon_set, "kube-flannel")
    if network.interface:
        placement.set_variable(flanneld, "FLANNELD_IFACE", value=network.interface)
    else:
        # flannel takes an address too. Its default, the default route, would ignore `internal_address`.
        placement.set_variable(
            flanneld, "FLANNELD_IFACE", valueFrom={"fieldRef": {"fieldPath": "status.hostIP"}}
        )
    placement.pod_spec(daemon_set).setdefault("initContainers", []).append(
        _old_tunnel_remover(network, helper)
    )
    if network.plugin == "canal":
        # Calico's own detection knows nothing of flannel's tunnel.
        settings["veth_mtu"] = str(mtu)
        _add_probe(flanneld)
    elif network.mtu or config.services.is_dual_stack:
        cni = json.loads(settings["cni-conf.json"])
        cni["plugins"][0]["delegate"]["mtu"] = mtu
        settings["cni-conf.json"] = json.dumps(cni, indent=2)


def link_mtu(config: ClusterConfig, pod_mtu: int) -> int:
    """Return the MTU that a host's interface needs to carry pod packets of this size."""
    return pod_mtu + _overhead(config)


def _overhead(config: ClusterConfig) -> int:
    """Return how many bytes flannel adds to each packet.

    flannel carries IPv6 inside IPv6, whose header is longer, and does not allow for that itself.
    """
    backend = config.network.flannel_backend
    return _OVERHEAD[backend] + (20 if config.services.is_dual_stack and backend == "vxlan" else 0)


def _backend(network: Network) -> Json:
    """Return the `Backend` section of flannel's net-conf.json."""
    kind = network.flannel_backend
    # Told no port, flanneld would keep a tunnel that has another, and so never go back to the usual one.
    backend: Json = {"Type": kind, **({"Port": _VXLAN_PORT} if kind == "vxlan" else {})}
    if (port := network.flannel_option("port")) and kind in ("vxlan", "udp", "wireguard"):
        backend["ListenPort" if kind == "wireguard" else "Port"] = int(port)
    if (vni := network.flannel_option("vni")) and kind == "vxlan":
        backend["VNI"] = int(vni)
    if network.mtu and kind in ("vxlan", "wireguard"):
        backend["MTU"] = network.mtu + _OVERHEAD[kind]
    return backend


def _old_tunnel_remover(network: Network, helper: str) -> Json:
    """Return an init container that deletes flannel's outdated tunnel interfaces.

    flanneld makes a new interface for another VNI or back end, and leaves the old one with its routes.
    """
    return {
        "name": "remove-old-tunnels",
        "image": helper,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sh", "-ec", render("addons/old-tunnels.sh.j2", wanted=network.flannel_tunnel)],
        "securityContext": {"runAsUser": 0, "capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN"]}},
    }


def _add_probe(flanneld: Json) -> None:
    """Give flanneld a readiness probe, if its version has the endpoint.

    Canal's manifest has none, so a flanneld that cannot start would count as ready between its crashes.
    """
    version = version_in(ImageReference.parse(flanneld["image"]).tag)
    if "readinessProbe" in flanneld or not version or version < _FIRST_WITH_READINESS:
        return
    placement.set_variable(flanneld, "FLANNELD_HEALTHZ_IP", value="127.0.0.1")
    placement.set_variable(flanneld, "FLANNELD_HEALTHZ_PORT", value=str(CANAL_FLANNEL_HEALTH_PORT))
    flanneld["readinessProbe"] = {
        "httpGet": {"host": "127.0.0.1", "port": CANAL_FLANNEL_HEALTH_PORT, "path": "/readyz"},
        "periodSeconds": 2,
        "timeoutSeconds": 5,
    }
