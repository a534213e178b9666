"""Passes objects from one owner to another, and those that hold data to none, so that no deletion takes them along."""

from collections.abc import Collection

from kdeploy.clients.kubernetes import FIELD_MANAGER, KubernetesClient
from kdeploy.desired.model import merged
from kdeploy.desired.objects import kinds, ownership
from kdeploy.desired.objects.data_loss import RETENTION_POLICY
from kdeploy.model.charts import Place
from kdeploy.model.objects import Json, Ref

_DATA_KINDS = (
    ("v1", "PersistentVolumeClaim"),
    ("v1", "PersistentVolume"),
    ("v1", "Namespace"),
    ("apiextensions.k8s.io/v1", kinds.CRD),
)
_LONGEST_OWNER_CHAIN = 5


def give_to_release(api: KubernetesClient, ref: Ref, place: Place) -> None:
    """Make an existing object a release's, so that Helm adopts it. Helm then drops the fields that it lacks."""
    marks = ownership.marks_of(place)
    marks["labels"][ownership.ADDON_LABEL] = marks["annotations"][ownership.ADDON_DIGEST] = None
    _transfer(api, ref, marks, FIELD_MANAGER, ownership.HELM_MANAGER)


def take_from_release(api: KubernetesClient, ref: Ref) -> None:
    """Take a release's marks off an object. The add-on that applies it next drops the fields that it lacks."""
    marks = {"labels": {ownership.MANAGED_BY: None}, "annotations": dict.fromkeys(ownership.HELM_ANNOTATIONS)}
    _transfer(api, ref, marks, ownership.HELM_MANAGER, FIELD_MANAGER)


def _transfer(api: KubernetesClient, ref: Ref, marks: Json, old_manager: str, new_manager: str) -> None:
    """Change an object's marks, and give one manager's fields to another."""
    if not (live := api.live(ref)):
        return
    entries = live["metadata"].get("managedFields", ())
    passed = [e for e in entries if e["manager"] in (old_manager, new_manager) and not e.get("subresource")]
    metadata = marks | {"resourceVersion": live["metadata"]["resourceVersion"]}
    if passed:
        fields: Json = {}
        for entry in passed:
            fields = merged(fields, entry.get("fieldsV1", {}))
        joined = passed[0] | {"manager": new_manager, "operation": "Apply", "fieldsV1": fields}
        metadata["managedFields"] = [joined, *(entry for entry in entries if entry not in passed)]
    api.patch(api.path_of(live), {"metadata": metadata}, manager=new_manager)


def free_data(api: KubernetesClient, deleted: Collection[Ref]) -> list[Ref]:
    """Cut loose the claims, volumes, namespaces and CRDs that would be deleted along with these objects.

    Return them. The claim of a pod's ephemeral volume is meant to go with its pod, and is left to do so.
    """
    freed = []
    for version, kind in _DATA_KINDS if deleted else ():
        resource = api.resource(version, kind)
        for metadata in api.metadata(resource.path()) if resource else ():
            ref = Ref(version, kind, metadata.get("namespace", ""), metadata["name"])
            freed += [ref] if _cut_loose(api, ref, metadata, deleted) else []
    return freed


def _cut_loose(api: KubernetesClient, ref: Ref, metadata: Json, deleted: Collection[Ref]) -> bool:
    """Drop an object's references to the owners that go. Return whether it had any."""
    owners = _owners(api, metadata)
    if not (going := [owner for owner in owners if owner.kind != "Pod" and _goes_with(api, owner, deleted)]):
        return False
    for owner in going:
        if owner.kind == "StatefulSet" and api.live(owner):  # its controller would own the claim again
            api.patch(api.path_of(owner.stub()), {"spec": {RETENTION_POLICY: {"whenDeleted": "Retain"}}})
    entries = zip(metadata["ownerReferences"], owners, strict=True)
    staying = [entry for entry, owner in entries if owner not in going]
    api.patch(api.path_of(ref.stub()), {"metadata": {"ownerReferences": staying}})
    return True


def _goes_with(api: KubernetesClient, ref: Ref, deleted: Collection[Ref], depth: int = 0) -> bool:
    """Return whether an object is one of the deleted, or is owned by one, directly or through others."""
    if ref in deleted or depth == _LONGEST_OWNER_CHAIN:
        return ref in deleted
    owners = _owners(api, live["metadata"]) if (live := api.live(ref)) else []
    return any(_goes_with(api, owner, deleted, depth + 1) for owner in owners)


def _owners(api: KubernetesClient, metadata: Json) -> list[Ref]:
    def ref_of(entry: Json) -> Ref:
        resource = api.resource(entry["apiVersion"], entry["kind"])
        namespace = metadata.get("namespace", "") if resource and resource.namespaced else ""
        return Ref(entry["apiVersion"], entry["kind"], namespace, entry["name"])

    return [ref_of(entry) for entry in metadata.get("ownerReferences", ())]
