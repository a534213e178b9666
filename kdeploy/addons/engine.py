"""Compares an add-on with the cluster, applies it, and tells when it has rolled out."""

from typing import Any
from urllib.parse import quote

from kdeploy import parallel
from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.desired.model import Addon, digest
from kdeploy.observed import Json

# Catches a field that was dropped from an object, which comparing the remaining fields cannot.
_DIGEST = "kdeploy.io/digest"


def describe_changes(api: KubernetesClient, addon: Addon) -> str | None:
    def differs(body: Json) -> bool:
        return not _contains(api.get(api.path_of(body)), _stamped(body))

    changed = [
        body
        for body, flag in zip(addon.objects, parallel.each(differs, addon.objects, 3), strict=True)
        if flag
    ]
    return f"missing or different: {', '.join(map(_label, changed))}" if changed else None


def apply(api: KubernetesClient, addon: Addon) -> None:
    for body in addon.objects:
        api.apply(_stamped(body))


def workloads(addon: Addon) -> list[Json]:
    return [body for body in addon.objects if body["kind"] == "Deployment"]


def not_rolled_out(api: KubernetesClient, body: Json) -> str | None:
    if not (live := api.get(api.path_of(body))):
        return f"{_label(body)} does not exist"
    status, wanted = live.get("status", {}), live["spec"]["replicas"]
    counts = {status.get(key, 0) for key in ("replicas", "updatedReplicas", "availableReplicas")}
    if status.get("observedGeneration") == live["metadata"]["generation"] and counts == {wanted}:
        return None
    return f"{_label(body)} has {status.get('availableReplicas', 0)} of {wanted} pods available"


def explain_pods(api: KubernetesClient, body: Json) -> str:
    """Why a workload's pods are not ready, as far as their status says."""
    selector = ",".join(f"{key}={value}" for key, value in body["spec"]["selector"]["matchLabels"].items())
    lines = []
    for pod in api.items(
        f"/api/v1/namespaces/{body['metadata']['namespace']}/pods?labelSelector={quote(selector)}"
    ):
        status = pod["status"]
        causes = [container["state"].get("waiting") for container in status.get("containerStatuses", ())]
        causes += [condition for condition in status.get("conditions", ()) if condition["status"] != "True"]
        if cause := next(filter(None, causes), None):
            place = f"{pod['metadata']['name']} on {pod['spec'].get('nodeName', 'no node')}"
            lines.append(f"{place}: {cause.get('reason', '')} {cause.get('message', '')}".rstrip())
    return "\n".join(lines)


def _label(body: Json) -> str:
    return f"{body['kind']} {body['metadata']['name']}"


def _stamped(body: Json) -> Json:
    annotations = body["metadata"].get("annotations", {}) | {_DIGEST: digest(body)}
    return body | {"metadata": body["metadata"] | {"annotations": annotations}}


def _contains(live: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        return isinstance(live, dict) and all(
            _contains(live.get(key), value) for key, value in wanted.items()
        )
    if isinstance(wanted, list):
        return isinstance(live, list) and len(live) == len(wanted) and all(map(_contains, live, wanted))
    return bool(live == wanted)
