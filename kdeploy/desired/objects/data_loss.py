"""Tells when applying a release would delete data, although no object leaves it."""

from collections.abc import Iterator

from kdeploy.desired.objects import kinds, ownership
from kdeploy.model.objects import Json, Objects, Ref

RETENTION_POLICY = "persistentVolumeClaimRetentionPolicy"

Objection = tuple[Ref, str, str]
"""An object, what is wrong with it, and the remedy."""


def at_risk(objects: Objects, hooks: Objects) -> list[Ref]:
    """Name the objects whose live state `objections` has to know."""
    # Helm deletes any hook but a CRD, before it runs it again or afterwards.
    data_hooks = (ref for ref in hooks if ref.kind in kinds.NEVER_DELETED and ref.kind != kinds.CRD)
    return [*data_hooks, *(ref for ref, body in objects.items() if _deletes_claims_when_scaled(body))]


def objections(objects: Objects, hooks: Objects, live: Objects) -> Iterator[Objection]:
    """Yield each of a release's objects, and of the hooks that would run, that would take data with it."""
    for ref in (ref for ref in at_risk(objects, hooks) if ref in live):
        if ref.kind != "StatefulSet":
            yield ref, "is a hook, so Helm would delete it", "Make it an ordinary object of the chart."
        elif scales_claims_away(live[ref], objects[ref]):
            remedy = "Set `whenScaled: Retain`, or scale the StatefulSet down with kubectl first."
            yield ref, "would delete the PersistentVolumeClaims of the replicas that are removed", remedy


def scales_claims_away(live: Json, new: Json) -> bool:
    """Return whether a StatefulSet gets fewer replicas, and has Kubernetes delete the claims of those that go."""
    if not _deletes_claims_when_scaled(new):
        return False
    replicas = new["spec"].get("replicas")
    if replicas is None and _was_set_by_manifest(live):
        replicas = 1  # the default, which a field gets when its manager gives it up
    return isinstance(replicas, int) and replicas < live["spec"]["replicas"]


def _deletes_claims_when_scaled(body: Json) -> bool:
    match body:
        case {"kind": "StatefulSet", "spec": {"volumeClaimTemplates": [_, *_]} as spec}:
            return (
                isinstance(policy := spec.get(RETENTION_POLICY), dict)
                and policy.get("whenScaled") == "Delete"
            )
    return False


def _was_set_by_manifest(live: Json) -> bool:
    """Return whether Helm or kdeploy, and not an autoscaler, has set a workload's replicas."""
    return any(
        entry["manager"] in (ownership.HELM_MANAGER, "kdeploy")
        and "f:replicas" in entry["fieldsV1"].get("f:spec", {})
        for entry in live["metadata"].get("managedFields", ())
    )
