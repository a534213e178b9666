"""Canal, Calico and flannel: upstream's manifests, patched as objects."""

from collections.abc import Collection, Mapping

from kdeploy import catalogue
from kdeploy.config import ClusterConfig
from kdeploy.desired.addons import calico, flannel
from kdeploy.desired.addons.declaration import AddonInputs, BuiltinAddon
from kdeploy.desired.inputs import in_default_registry
from kdeploy.desired.layout import CANAL_FLANNEL_HEALTH_PORT
from kdeploy.desired.model import Port
from kdeploy.desired.node_object import ROLE_LABEL
from kdeploy.desired.objects import manifests, placement
from kdeploy.model.observed import Json
from kdeploy.support.errors import InputError
from kdeploy.support.image_reference import ImageReference

_PRIORITY_OPTIONS = {
    "canal": "canal_priority_class_name",
    "calico": "calico_node_priority_class_name",
    "flannel": "kube_flannel_priority_class_name",
}
_ROLE_TAINTS = (
    {"key": f"{ROLE_LABEL}controlplane", "operator": "Exists", "effect": "NoSchedule"},
    {"key": f"{ROLE_LABEL}etcd", "operator": "Exists", "effect": "NoExecute"},
)


def _objects(inputs: AddonInputs) -> list[Json]:
    network, pod_mtu = inputs.cluster.config.network, inputs.unseen.pod_mtu
    mtus = [host.facts.links.get(network.interface, host.facts.mtu) for host in inputs.hosts.values()]
    mtus += [flannel.link_mtu(inputs.cluster.config, pod_mtu)] if pod_mtu else []
    return _patched_manifest(inputs.cluster.config, inputs.cluster.images, mtus)


def _patched_manifest(
    config: ClusterConfig, images: Mapping[str, str], host_mtus: Collection[int]
) -> list[Json]:
    """Load the plugin's manifest, and adapt its images, settings and placement to the cluster."""
    network, objects = config.network, manifests.network_objects(config)
    try:
        [daemon_set] = placement.of_kind(objects, "DaemonSet")
        [settings] = [body["data"] for body in placement.of_kind(objects, "ConfigMap")]
        for container in _containers(objects):
            container["image"] = _resolve_image(config, images, container["image"])
        if network.plugin != "flannel":
            calico.patch(config, settings, daemon_set)
            for controllers in placement.of_kind(objects, "Deployment"):
                calico.probe_while_starting(controllers)
            objects += calico.pools(config)
        if network.uses_flannel:
            flannel.patch(config, settings, daemon_set, min(host_mtus, default=1500), images["helper"])
        _set_placement(config, objects, daemon_set)
    except (KeyError, TypeError, ValueError, IndexError):
        raise InputError(
            f"`network.manifest` does not have the layout of {network.plugin}'s release manifest",
            code="bad_manifest",
            remedy="Base your file on the plugin's release manifest, or set `plugin: none` and list your "
            "manifest under `addons_include`.",
        ) from None
    return objects


def _images(config: ClusterConfig, images: Mapping[str, str]) -> list[str]:
    """Return the images that the plugin's pods run."""
    pinned = catalogue.network(config.network.plugin)
    assert pinned
    if config.network.manifest:
        return [container["image"] for container in _containers(_patched_manifest(config, images, ()))]
    return [images[key] for key in (*pinned.images, *(["helper"] if config.network.uses_flannel else []))]


def _containers(objects: list[Json]) -> list[Json]:
    workloads = placement.of_kind(objects, *placement.WORKLOADS)
    return [c for workload in workloads for c in placement.containers(placement.pod_spec(workload))]


def _resolve_image(config: ClusterConfig, images: Mapping[str, str], written: str) -> str:
    """Return the image to run in place of the one that is `written` in the manifest.

    Another release of the manifest keeps its own tags, but `system_images` still overrides them.
    """

    def program(image: str) -> str:
        return ImageReference.parse(image).repository.rpartition("/")[2]

    pinned, upstream = catalogue.network(config.network.plugin), catalogue.images(catalogue.default_version())
    assert pinned
    key = next((key for key in pinned.images if program(upstream[key]) == program(written)), None)
    if key and (written in pinned.outdated or key in config.system_images.overrides()):
        return images[key]
    return in_default_registry(config, written)


def _set_placement(config: ClusterConfig, objects: list[Json], daemon_set: Json) -> None:
    """Set where the plugin's pods run, their priority, and how they are rolled out."""
    network = config.network
    # A node without the plugin's pod never becomes Ready, whatever its roles.
    placement.tolerate(daemon_set, placement.EVERY_TAINT)
    placement.select_nodes(daemon_set, network.node_selector)
    placement.set_strategy(daemon_set, network.update_strategy)
    placement.prioritise(daemon_set, network.options.get(_PRIORITY_OPTIONS[network.plugin]))
    placement.restart_on_change(daemon_set, objects)
    placement.roll_only_while_steady(daemon_set)
    user_tolerations = [toleration.manifest() for toleration in network.tolerations]
    placement.tolerate(daemon_set, user_tolerations)
    for controllers in placement.of_kind(objects, "Deployment"):
        placement.tolerate(controllers, [*_ROLE_TAINTS, *user_tolerations])
        placement.prioritise(controllers, network.options.get("calico_kube_controllers_priority_class_name"))


def _plugin(name: str, *health_ports: int) -> BuiltinAddon:
    """Declare a network plugin, with the host ports of its health endpoints."""
    return BuiltinAddon(
        name=name,
        is_wanted=lambda config: config.network.plugin == name,
        objects=_objects,
        images=_images,
        ports=[Port(number, "the network's health") for number in health_ports],
        follows_nodes=lambda config: name == "canal" and not config.network.mtu,
        is_urgent=True,
        is_fixed=True,
    )


ADDONS = [
    _plugin("canal", 9099, CANAL_FLANNEL_HEALTH_PORT),
    _plugin("calico", 9099),
    _plugin("flannel", 8081),
]
