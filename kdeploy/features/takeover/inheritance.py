"""RKE's add-ons: watching them as they are, and handing them to the engine when they are to be replaced."""

from collections.abc import Iterator
from contextlib import suppress

from kdeploy.clients.addons import records
from kdeploy.clients.addons.records import CONFIG_MAPS, LABEL
from kdeploy.clients.kubernetes import FIELD_MANAGER, KubernetesClient, UnknownKindError
from kdeploy.desired.objects import placement
from kdeploy.desired.objects.parsing import parse
from kdeploy.model.objects import Ref
from kdeploy.model.observed import Json
from kdeploy.model.rke import ADDONS, FORWARDED_PORTS

_RKE_MANAGERS = ("kubectl-client-side-apply", "kubectl", "before-first-apply")


def mark_workloads(api: KubernetesClient, addon: str) -> None:
    """Give RKE's workloads of an add-on kdeploy's label, so that `up` and `status` watch them.

    No pod restarts.
    """
    for path, live in _live_objects(api, addon):
        if live["kind"] in placement.WORKLOADS:
            api.patch(path, {"metadata": {"labels": {LABEL: addon}}})


def hand_over(api: KubernetesClient, addon: str) -> None:
    """Make kdeploy the owner of RKE's objects and their fields, so that the next apply drops what its
    manifest lacks.
    """
    record = records.read(api, addon)
    for path, live in _live_objects(api, addon):
        metadata = live["metadata"]
        if live["kind"] == "ConfigMap" and metadata["name"] in FORWARDED_PORTS:
            continue  # RKE made them empty, so whatever they hold is the user's
        changes = {"labels": {LABEL: addon}, "resourceVersion": metadata["resourceVersion"]}
        api.patch(
            path,
            {"metadata": changes | {"managedFields": _take_over_fields(metadata.get("managedFields", []))}},
        )
        record[Ref.of(live, "namespace" in metadata)] = ""
    records.write(api, addon, record)


def forget(api: KubernetesClient, addon: str) -> None:
    """Delete the ConfigMaps in which RKE keeps an add-on's manifests."""
    for name in ADDONS[addon][1]:
        api.delete(f"{CONFIG_MAPS}/{name}")


def _live_objects(api: KubernetesClient, addon: str) -> Iterator[tuple[str, Json]]:
    """Yield the path and the live version of each object in RKE's manifests for an add-on."""
    for name in ADDONS[addon][1]:
        manifest = (api.get(f"{CONFIG_MAPS}/{name}") or {}).get("data", {}).get(name, "")
        for body in parse(manifest, f"the ConfigMap kube-system/{name}"):
            with suppress(UnknownKindError):
                if live := api.get(path := api.path_of(body)):
                    yield path, live


def _take_over_fields(entries: list[Json]) -> list[Json]:
    """Return `managedFields` with the fields of RKE's managers merged into kdeploy's entry."""

    def is_taken(entry: Json) -> bool:
        is_ours = (entry["manager"], entry["operation"]) == (FIELD_MANAGER, "Apply")
        return not entry.get("subresource") and (is_ours or entry["manager"] in _RKE_MANAGERS)

    if not (taken := list(filter(is_taken, entries))):
        return entries
    fields: Json = {}
    for entry in taken:
        fields = _union(fields, entry["fieldsV1"])
    ours = taken[-1] | {"manager": FIELD_MANAGER, "operation": "Apply", "fieldsV1": fields}
    return [ours, *(entry for entry in entries if not is_taken(entry))]


def _union(one: Json, other: Json) -> Json:
    return one | {name: _union(one.get(name, {}), inner) for name, inner in other.items()}
