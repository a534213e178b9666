"""Canal, Calico and flannel: upstream's manifests, patched as objects."""

import json
from collections.abc import Collection

from kdeploy.addons import manifests, placement, releases
from kdeploy.config import ClusterConfig
from kdeploy.desired.node_object import ROLE_LABEL
from kdeploy.errors import InputError
from kdeploy.image_reference import ImageReference
from kdeploy.observed import Json

# What each of flannel's back ends adds to a packet.
_OVERHEAD = {"vxlan": 50, "host-gw": 0, "wireguard": 80, "ipip": 20, "udp": 28}
_PRIORITY_OPTIONS = {
    "canal": "canal_priority_class_name",
    "calico": "calico_node_priority_class_name",
    "flannel": "kube_flannel_priority_class_name",
}
_ROLE_TAINTS = (
    {"key": f"{ROLE_LABEL}controlplane", "operator": "Exists", "effect": "NoSchedule"},
    {"key": f"{ROLE_LABEL}etcd", "operator": "Exists", "effect": "NoExecute"},
)


def objects(config: ClusterConfig, host_mtus: Collection[int]) -> list[Json]:
    network, found = config.network, manifests.network_objects(config)
    try:
        [daemons] = placement.of_kind(found, "DaemonSet")
        [settings] = [body["data"] for body in placement.of_kind(found, "ConfigMap")]
        if network.plugin == "calico":
            _patch_calico(config, settings, daemons)
        else:
            _patch_flannel(config, settings, daemons, min(host_mtus, default=1500))
        _place(config, found, daemons)
        for container in _containers(found):
            container["image"] = _image(config, container["image"])
    except (KeyError, TypeError, ValueError, IndexError):
        raise InputError(
            f"`network.manifest` does not have the layout of {network.plugin}'s release manifest",
            code="bad_manifest",
            remedy="Start from upstream's file, or set `plugin: none` and list yours under `addons_include`.",
        ) from None
    return found


def images(config: ClusterConfig) -> list[str]:
    if config.network.manifest:
        return [container["image"] for container in _containers(objects(config, ()))]
    return [releases.image(config, key) for key in releases.network_image_keys(config.network.plugin)]


def _containers(found: list[Json]) -> list[Json]:
    workloads = placement.of_kind(found, *placement.WORKLOADS)
    return [c for workload in workloads for c in placement.containers(placement.pod_spec(workload))]


def _container(daemons: Json, name: str) -> Json:
    containers: dict[str, Json] = {c["name"]: c for c in placement.pod_spec(daemons)["containers"]}
    return containers[name]


def _image(config: ClusterConfig, written: str) -> str:
    """Another release of the manifest keeps its own tags, and still answers to `system_images`."""

    def program(image: str) -> str:
        return ImageReference.parse(image).repository.rpartition("/")[2]

    upstream = releases.upstream_images()
    keys = {program(upstream[key]): key for key in releases.network_image_keys(config.network.plugin)}
    return releases.image(config, keys.get(program(written), ""), written)


def _place(config: ClusterConfig, found: list[Json], daemons: Json) -> None:
    network = config.network
    # A node without the plugin's pod never becomes Ready, whatever its roles.
    placement.tolerate(daemons, placement.EVERY_TAINT)
    placement.select_nodes(daemons, network.node_selector)
    placement.set_strategy(daemons, network.update_strategy)
    placement.prioritise(daemons, network.options.get(_PRIORITY_OPTIONS[network.plugin]))
    placement.restart_on_change(daemons, found)
    own = [toleration.manifest() for toleration in network.tolerations]
    placement.tolerate(daemons, own)
    for controllers in placement.of_kind(found, "Deployment"):
        placement.tolerate(controllers, [*_ROLE_TAINTS, *own])
        placement.prioritise(controllers, network.options.get("calico_kube_controllers_priority_class_name"))


def _patch_calico(config: ClusterConfig, settings: Json, daemons: Json) -> None:
    node = _container(daemons, "calico-node")
    placement.set_variable(node, "CALICO_IPV4POOL_CIDR", value=config.services.kube_controller.cluster_cidr)
    # Calico's default takes the first interface that it finds, which may be Docker's or a public one.
    placement.set_variable(node, "IP_AUTODETECTION_METHOD", value="kubernetes-internal-ip")
    if config.network.mtu:
        settings["veth_mtu"] = str(config.network.mtu)


def _patch_flannel(config: ClusterConfig, settings: Json, daemons: Json, host_mtu: int) -> None:
    """Also for Canal, where flannel carries the traffic between nodes."""
    network, backend = config.network, _backend(config)
    ranges = {"Network": config.services.kube_controller.cluster_cidr, "Backend": backend}
    settings["net-conf.json"] = json.dumps(json.loads(settings["net-conf.json"]) | ranges, indent=2)
    flannel = _container(daemons, "kube-flannel")
    if interface := network.options.get(f"{network.plugin}_iface"):
        placement.set_variable(flannel, "FLANNELD_IFACE", value=interface)
    else:
        # flannel takes an address too. Its default, the default route, would ignore `internal_address`.
        placement.set_variable(
            flannel, "FLANNELD_IFACE", valueFrom={"fieldRef": {"fieldPath": "status.hostIP"}}
        )
    if network.plugin == "canal":
        # Calico's own detection knows nothing of flannel's tunnel.
        settings["veth_mtu"] = str(network.mtu or host_mtu - _OVERHEAD[backend["Type"]])
    elif network.mtu:
        cni = json.loads(settings["cni-conf.json"])
        cni["plugins"][0]["delegate"]["mtu"] = network.mtu
        settings["cni-conf.json"] = json.dumps(cni, indent=2)


def _backend(config: ClusterConfig) -> Json:
    network = config.network
    prefix = "canal_flannel_backend" if network.plugin == "canal" else "flannel_backend"
    kind = network.options.get(f"{prefix}_type", "vxlan")
    backend: Json = {"Type": kind}
    if (port := network.options.get(f"{prefix}_port")) and kind in ("vxlan", "udp", "wireguard"):
        backend["ListenPort" if kind == "wireguard" else "Port"] = int(port)
    if (vni := network.options.get(f"{prefix}_vni")) and kind == "vxlan":
        backend["VNI"] = int(vni)
    if network.mtu and kind in ("vxlan", "wireguard"):
        backend["MTU"] = network.mtu + _OVERHEAD[kind]
    return backend
