"""The add-ons that a cluster should have."""

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import PurePosixPath

from kdeploy.catalogue import Version
from kdeploy.config import ClusterConfig
from kdeploy.desired import access
from kdeploy.desired.addons.declaration import AddonInputs, BuiltinAddon
from kdeploy.desired.inputs import ClusterInputs, images_for
from kdeploy.desired.model import Addon, digest, merged
from kdeploy.desired.objects import kinds, manifests, placement
from kdeploy.model.observed import Json
from kdeploy.model.rke import ADDONS as RKE_ADDONS
from kdeploy.support.errors import KdeployError

USER_ADDONS = "user-addons"
_MODULES = (
    "networks",
    "coredns",
    "node_local_dns",
    "metrics_server",
    "ingress",
    "gateway_api",
    "metallb",
    "local_path",
    "runtime_classes",
)
BUILTIN: list[BuiltinAddon] = [
    addon for name in _MODULES for addon in import_module(f"{__package__}.{name}").ADDONS
]
_CNI_PROGRAMS = {"canal": "calico", "calico": "calico", "flannel": "flannel"}
_CNI_BIN_DIR = PurePosixPath("/opt/cni/bin")


def access_addons(cluster: ClusterInputs) -> list[Addon]:
    """Return the objects that let the API server reach the kubelets, and that shut removed hosts out."""
    addons = [access.kubelet_access()]
    if cluster.state.retired_hosts:
        addons.append(access.retired_hosts(cluster.state.retired_hosts, cluster.version))
    return addons


def wanted_addons(
    inputs: AddonInputs, *, membership_only: bool = False, user_objects: list[Json] | None = None
) -> tuple[Addon, ...]:
    """Return every add-on. One that is turned off has no objects, so that applying it prunes what it had.

    Without `user_objects`, the user's manifests are read here.
    """
    cluster, addons = inputs.cluster, access_addons(inputs.cluster)
    try:
        builtin = [_addon(a, inputs) for a in BUILTIN if not a.is_fixed or a.is_wanted(cluster.config)]
        builtin.append(access.vip_access(cluster.config.api_vip is not None))
        objects = manifests.user_objects(cluster.config) if user_objects is None else user_objects
        configured = _with_users(builtin, objects, cluster.state.addon_namespace)
    except KdeployError:
        # A manifest that is out of reach must not stand between an operator and a repair.
        if not membership_only:
            raise
        configured = []
    has_run = any(record.joined for record in cluster.state.nodes)
    addons += [
        addon
        for addon in configured
        if (addon.objects or has_run) and (addon.follows_nodes or not membership_only)
    ]
    return tuple(addons)


def builtin_workloads(addons: Iterable[Addon]) -> dict[str, list[Json]]:
    """Return the workloads of each built-in add-on that kdeploy runs, by its name."""
    ours = (addon for addon in addons if not (addon.is_users or addon.rke_block))
    return {addon.name: placement.of_kind(addon.objects, *placement.WORKLOADS) for addon in ours}


def addon_images(config: ClusterConfig, version: Version) -> list[str]:
    """The images of the built-in add-ons that the file turns on, as their pods name them."""
    images, wanted = images_for(config, version), (addon for addon in BUILTIN if addon.is_wanted(config))
    return list(dict.fromkeys(image for addon in wanted for image in addon.images(config, images)))


def settings_digest(config: ClusterConfig, block: str) -> str:
    """Hash what the user wrote in a block, so that a new default does not count as a change."""
    return digest(
        json.dumps(getattr(config, block).model_dump(mode="json", exclude_unset=True), sort_keys=True)
    )


def _addon(declared: BuiltinAddon, inputs: AddonInputs) -> Addon:
    """Make one built-in add-on, unless RKE's version of it is to stay."""
    name, config, takeover = declared.name, inputs.cluster.config, inputs.cluster.state.rke
    block = RKE_ADDONS[name][0] if name in RKE_ADDONS else ""
    is_rkes = takeover is not None and block in takeover.kept_addons
    if takeover and takeover.keeps(block, config.replace_rke_addons):
        return Addon(name, (), rke_block=block, kept=True)
    objects = tuple(declared.objects(inputs) if declared.is_wanted(config) else ())
    follows_nodes = bool(objects) and declared.follows_nodes(config) and not is_rkes
    return Addon(
        name,
        objects,
        follows_nodes,
        rke_block=block if is_rkes else "",
        is_network=name == config.network.plugin,
        is_urgent=declared.is_urgent,
        cni_program=_cni_program(name, objects),
        leaves_nothing=declared.leaves_nothing,
    )


def _cni_program(name: str, objects: Iterable[Json]) -> str:
    """Name the binary that a network's pod installs. The pod of a user's own manifest may install none."""
    if name not in _CNI_PROGRAMS:
        return ""
    mounted = (
        path for body in placement.of_kind(objects, "DaemonSet") for path in placement.host_paths(body)
    )
    return _CNI_PROGRAMS[name] if any(map(_CNI_BIN_DIR.is_relative_to, mounted)) else ""


def _with_users(builtin: list[Addon], objects: list[Json], namespace: str) -> list[Addon]:
    """Add the user's objects as an add-on. The user's copy of a built-in object is merged into that object."""
    identity = partial(_identity, namespace=namespace)
    own: dict[tuple[str, ...], Json] = {}
    for body in objects:
        own[identity(body)] = merged(own.get(identity(body)), body)
    addons = [
        replace(addon, objects=tuple(merged(body, own.pop(identity(body), {})) for body in addon.objects))
        for addon in builtin
    ]
    everything = [body for addon in addons for body in addon.objects]
    awaits = placement.of_kind(everything, *kinds.FOUNDATIONS) if own else []
    placed = tuple(manifests.in_namespace(body, namespace) for body in own.values())
    return [*addons, Addon(USER_ADDONS, placed, awaits=tuple(awaits), is_users=True)]


def _identity(body: Json, namespace: str) -> tuple[str, ...]:
    group, metadata = body["apiVersion"].rpartition("/")[0], body["metadata"]
    return group, body["kind"], metadata.get("namespace", namespace), metadata["name"]
