"""MetalLB: upstream's manifest, and the pool and the announcements of `load_balancer`."""

import base64

from kdeploy.config import ClusterConfig, Role
from kdeploy.config.bare_metal import BgpPeer, LoadBalancer
from kdeploy.desired.addons.declaration import AddonInputs, BuiltinAddon
from kdeploy.desired.model import Port, digest
from kdeploy.desired.node_object import ROLE_LABEL
from kdeploy.desired.objects import kinds, manifests, placement
from kdeploy.model.observed import Json
from kdeploy.support.errors import InputError

_NAMESPACE = "metallb-system"
_MEMBERLIST_PORT = 7946


def _objects(inputs: AddonInputs) -> list[Json]:
    config = inputs.cluster.config
    assert config.load_balancer
    objects = manifests.release_objects(config, "metallb")
    try:
        objects = _without_webhook(objects)
        for workload in placement.of_kind(objects, *placement.WORKLOADS):
            [container] = placement.pod_spec(workload)["containers"]
            container["image"] = inputs.cluster.images[f"metallb_{container['name']}"]
            container["readinessProbe"] |= {"initialDelaySeconds": 0, "periodSeconds": 2, "timeoutSeconds": 5}
            container["livenessProbe"] |= {"timeoutSeconds": 5}
            placement.prioritise(workload, "system-cluster-critical")
        [speakers] = placement.of_kind(objects, "DaemonSet")
    except (KeyError, TypeError, ValueError):
        raise InputError(
            "`load_balancer.manifest` does not have the layout of MetalLB's metallb-native.yaml",
            code="bad_manifest",
            remedy="Set `load_balancer.manifest` to a copy of MetalLB's own metallb-native.yaml.",
        ) from None
    # Traffic enters the cluster at the node that announces its address.
    placement.select_nodes(speakers, {ROLE_LABEL + Role.WORKER: "true"})
    placement.tolerate(speakers, placement.EVERY_TAINT)
    return [*objects, *_pool_objects(config.load_balancer)]


def _without_webhook(objects: list[Json]) -> list[Json]:
    """Remove MetalLB's admission webhook from its manifest.

    While its pod was down, it would refuse the very change that mends it. kdeploy checks the ranges itself.
    """
    for crd in placement.of_kind(objects, kinds.CRD):
        crd["spec"].pop("conversion", None)
    [controller] = placement.of_kind(objects, "Deployment")
    spec = placement.pod_spec(controller)
    [container] = spec["containers"]
    container["args"].append("--webhook-mode=disabled")
    del spec["volumes"], container["volumeMounts"]
    return [body for body in objects if "webhook" not in body["metadata"]["name"]]


def _pool_objects(load_balancer: LoadBalancer) -> list[Json]:
    """Return the address pool, its advertisement and the BGP peers for `load_balancer`."""
    advertisement_kind = "BGPAdvertisement" if load_balancer.peers else "L2Advertisement"
    return [
        # Some equipment drops addresses that end in .0 or .255.
        _resource(
            "v1beta1", "IPAddressPool", "default", addresses=list(load_balancer.addresses), avoidBuggyIPs=True
        ),
        _resource("v1beta1", advertisement_kind, "default", ipAddressPools=["default"]),
        *(body for peer in load_balancer.peers for body in _peer_objects(peer)),
    ]


def _peer_objects(peer: BgpPeer) -> list[Json]:
    """Return a BGPPeer, with a Secret for its password if it has one."""
    name = f"peer-{digest(peer.address)[:8]}"
    spec: Json = {
        "peerAddress": peer.address,
        "peerASN": peer.asn,
        "myASN": peer.my_asn,
        "peerPort": peer.port,
    }
    if not peer.password:
        return [_resource("v1beta2", "BGPPeer", name, **spec)]
    metadata = {"name": name, "namespace": _NAMESPACE}
    data = {"password": base64.b64encode(peer.password.get_secret_value().encode()).decode()}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "kubernetes.io/basic-auth"}
    return [secret | {"data": data}, _resource("v1beta2", "BGPPeer", name, **spec, passwordSecret=metadata)]


def _resource(version: str, kind: str, name: str, **spec: object) -> Json:
    metadata = {"name": name, "namespace": _NAMESPACE}
    return {"apiVersion": f"metallb.io/{version}", "kind": kind, "metadata": metadata, "spec": spec}


def _is_wanted(config: ClusterConfig) -> bool:
    return config.load_balancer is not None


ADDONS = [
    BuiltinAddon(
        name="metallb",
        is_wanted=_is_wanted,
        objects=_objects,
        images=lambda _, images: [images["metallb_controller"], images["metallb_speaker"]],
        ports=[
            Port(_MEMBERLIST_PORT, "MetalLB's speakers", frozenset(Role), p, mesh=True)
            for p in ("tcp", "udp")
        ],
        keys="load_balancer",
        leaves_nothing=True,
    )
]
