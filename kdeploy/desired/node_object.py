"""A node's labels and taints, and the patch that brings a live Node to them."""

import json

from kdeploy.config import Role, Taint
from kdeploy.desired.inputs import NodeInputs
from kdeploy.desired.model import NodeObject
from kdeploy.model.observed import Json

ROLE_LABEL = "node-role.kubernetes.io/"
# What kdeploy set, so that it later removes those and never an administrator's.
MANAGED = "kdeploy.io/managed"
CORDONED = "kdeploy.io/cordoned"
NOT_STARTED = "KubeletNotStarted"
CLOUD_TAINT = {
    "key": "node.cloudprovider.kubernetes.io/uninitialized",
    "value": "true",
    "effect": "NoSchedule",
}

_TAINT_EFFECT_BY_ROLE = {Role.ETCD: "NoExecute", Role.CONTROLPLANE: "NoSchedule"}


def describe(node: NodeInputs) -> NodeObject:
    """Return what a node's Node object should have: its labels, taints, pod ranges and address."""
    roles = sorted(node.record.roles)
    kubelet, external = node.kubelet, node.config.cloud_provider.external
    chooses_ip = "node-ip" in (*kubelet.extra_args, *kubelet.extra_args_array)
    # The kubelet applies this flag only to a Node that it makes itself.
    label_flag = kubelet.extra_args.get("node-labels", "").split(",")
    labels = dict(pair.strip().partition("=")[::2] for pair in label_flag if pair.strip())
    labels |= {ROLE_LABEL + role: "true" for role in roles}
    if Role.CONTROLPLANE in roles:
        labels[ROLE_LABEL + "control-plane"] = "true"
    tainting_roles = [] if Role.WORKER in roles else roles
    taints = [
        Taint.model_validate({"key": ROLE_LABEL + r, "value": "true", "effect": _TAINT_EFFECT_BY_ROLE[r]})
        for r in tainting_roles
    ]
    unique = {
        (taint.key, taint.effect): taint for taint in (*taints, *(node.entry.taints if node.entry else ()))
    }
    return NodeObject(
        name=node.record.name,
        labels=labels | (node.entry.labels if node.entry else {}),
        taints=tuple(unique.values()),
        pod_ranges=node.record.pod_ranges,
        awaits_cloud_provider=external,
        ip=None if external or chooses_ip else node.record.ip,
        keeps_cordon=node.record.name in node.cluster.state.busy_nodes,
    )


def new_node(wanted: NodeObject) -> Json:
    """Return the Node object to create for a new node.

    It is created before the kubelet starts, so that no pod is scheduled ahead of the taints.
    """
    spec = {"taints": [CLOUD_TAINT]} if wanted.awaits_cloud_provider else {}
    changes = patch({"metadata": {}, "spec": spec}, wanted)
    metadata = changes["metadata"] | {"name": wanted.name}
    node = {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec | changes["spec"]}
    # A Node with no condition loses its not-ready taint. Pods would land ahead of the network, and then back off.
    waiting = {
        "type": "Ready",
        "status": "False",
        "reason": NOT_STARTED,
        "message": "its kubelet has not reported yet",
    }
    # kube-proxy does not start until its Node has an address, and looks only once a second.
    addresses = [{"type": "InternalIP", "address": wanted.ip}] if wanted.ip else []
    return node | {"status": {"conditions": [waiting], "addresses": addresses}}


def patch(live: Json, wanted: NodeObject) -> Json:
    """Return the JSON merge patch that makes a live Node as wanted, which is empty if it already is.

    Only labels and taints that kdeploy set are removed. A cordon that kdeploy set is lifted, unless it is to be kept.
    """
    labels, annotations = (live["metadata"].get(key, {}) for key in ("labels", "annotations"))
    before = _managed(annotations)
    taint_ids = [[taint.key, taint.effect] for taint in wanted.taints]
    managed = json.dumps({"labels": sorted(wanted.labels), "taints": sorted(taint_ids)})

    label_changes: Json = {
        key: None for key in before["labels"] if key in labels and key not in wanted.labels
    }
    label_changes |= {key: value for key, value in wanted.labels.items() if labels.get(key) != value}
    annotation_changes: Json = {MANAGED: managed} if annotations.get(MANAGED) != managed else {}

    spec: Json = {}
    live_taints = live["spec"].get("taints", [])
    taints = [
        taint for taint in live_taints if [taint["key"], taint["effect"]] not in before["taints"] + taint_ids
    ]
    taints += [{"key": taint.key, "value": taint.value, "effect": taint.effect} for taint in wanted.taints]
    if _comparable(taints) != _comparable(live_taints):
        spec["taints"] = taints
    if wanted.pod_ranges and not live["spec"].get("podCIDR"):
        spec |= {"podCIDR": wanted.pod_ranges[0], "podCIDRs": list(wanted.pod_ranges)}
    if CORDONED in annotations and not wanted.keeps_cordon:
        annotation_changes[CORDONED] = None
        spec["unschedulable"] = None

    if not (label_changes or annotation_changes or spec):
        return {}
    return {"metadata": {"labels": label_changes, "annotations": annotation_changes}, "spec": spec}


def is_worker(live: Json) -> bool:
    """Return whether kdeploy has given this live Node the worker role's label."""
    return ROLE_LABEL + Role.WORKER in _managed(live["metadata"].get("annotations", {}))["labels"]


def _managed(annotations: Json) -> Json:
    """Return the labels and taints that kdeploy has set, as recorded in a Node's annotation."""
    try:
        managed = json.loads(annotations[MANAGED])
        return {"labels": list(managed["labels"]), "taints": list(managed["taints"])}
    except (KeyError, ValueError, TypeError):
        return {"labels": [], "taints": []}


def _comparable(taints: list[Json]) -> set[tuple[str, str, str]]:
    return {(taint["key"], taint.get("value") or "", taint["effect"]) for taint in taints}
