"""Helm's own records of its releases: one Secret for each revision."""

import base64
import gzip
import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager

from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.desired.objects import kinds, ownership
from kdeploy.desired.objects.builtin_kinds import IS_NAMESPACED
from kdeploy.desired.objects.parsing import parse
from kdeploy.model.charts import LABEL, Place, ReleaseSeen
from kdeploy.model.objects import Json, Ref

History = list[Json]
"""The metadata of a release's Secrets, oldest first."""

_WORKED = ("deployed", "superseded")


def has_any_of_ours(api: KubernetesClient) -> bool:
    """Return whether kdeploy has made a revision of any release."""
    return bool(api.metadata(f"/api/v1/secrets?labelSelector=owner%3Dhelm,{LABEL}"))


def histories(api: KubernetesClient) -> dict[Place, History]:
    """Return the history of each release in the cluster."""
    found = defaultdict(list)
    for entry in _oldest_first(api.metadata("/api/v1/secrets?labelSelector=owner%3Dhelm")):
        found[entry["namespace"], entry["labels"]["name"]].append(entry)
    return dict(found)


def history(api: KubernetesClient, place: Place) -> History:
    """Return one release's history, which is empty if there is no such release."""
    namespace, name = place
    path = f"/api/v1/namespaces/{namespace}/secrets?labelSelector=owner%3Dhelm,name%3D{name}"
    return _oldest_first(api.metadata(path))


def read_release(api: KubernetesClient, revisions: History) -> ReleaseSeen:
    """Read a release's records: the deployed revision's, and those of the failed ones after it."""
    labels = [revision["labels"] for revision in revisions]
    deployed = max((i for i, own in enumerate(labels) if own["status"] == "deployed"), default=None)
    records = [_read_record(api, revision) for revision in revisions[deployed or 0 :]]
    # Where two revisions have an object, the deployed one's is the better guess at what runs.
    manifests = (record.get("manifest", "") for record in reversed(records))
    bodies = [body for text in manifests for body in _parse(text, revisions[-1])]
    chart = records[-1].get("chart", {}).get("metadata", {})
    return ReleaseSeen(
        labels[-1]["status"],
        chart.get("name", ""),
        chart.get("version", ""),
        records[-1].get("config") or {},
        labels[-1].get(LABEL),
        revision=int(labels[-1]["version"]),
        deployed_revision=None if deployed is None else int(labels[deployed]["version"]),
        is_failed_install=all(LABEL in own and own["status"] not in _WORKED for own in labels),
        objects={}
        if labels[-1]["status"] == "uninstalled"
        else by_ref(api, bodies, revisions[-1]["namespace"]),
        created=revisions[0]["creationTimestamp"],
    )


def objects_of(api: KubernetesClient, revision: Json) -> dict[Ref, Json]:
    """Return the objects that one revision lists."""
    return by_ref(
        api, _parse(_read_record(api, revision).get("manifest", ""), revision), revision["namespace"]
    )


def objects_and_hooks(
    api: KubernetesClient | None, rendered: Collection[Json], namespace: str, crds: Collection[Json] = ()
) -> tuple[dict[Ref, Json], dict[Ref, Json]]:
    """Name what Helm has rendered, and sort it into ordinary objects and hooks."""
    hooks = [body for body in rendered if ownership.hook_events(body)]
    objects = [body for body in rendered if not ownership.hook_events(body)]
    return by_ref(api, objects, namespace, crds), by_ref(api, hooks, namespace, crds)


def by_ref(
    api: KubernetesClient | None, bodies: Collection[Json], namespace: str, crds: Iterable[Json] = ()
) -> dict[Ref, Json]:
    """Name a release's objects. One that has a namespace and names none gets the release's, as Helm does it.

    A kind's scope is known from the API, from `crds`, or from the CRDs among the objects.
    """
    scopes = kinds.scopes_of([*crds, *bodies])
    objects = {}
    for body in bodies:
        version, kind, metadata = body["apiVersion"], body["kind"], body["metadata"]
        if (key := (version.rpartition("/")[0], kind)) not in scopes:
            resource = api.resource(version, kind) if api else None
            scopes[key] = resource.namespaced if resource else IS_NAMESPACED.get((version, kind), True)
        ref = Ref(
            version,
            kind,
            str(metadata.get("namespace") or namespace) if scopes[key] else "",
            metadata["name"],
        )
        placed = {key: value for key, value in metadata.items() if key != "namespace"}
        objects[ref] = body | {"metadata": placed | ({"namespace": ref.namespace} if ref.namespace else {})}
    return objects


def mark_failed(api: KubernetesClient, revision: Json) -> None:
    """Record that a revision has failed which a dead Helm left pending. Helm refuses to go on from there."""
    record = _read_record(api, revision)
    info = record["info"] | {"status": "failed", "description": "Helm was interrupted"}
    _write_record(api, revision, record | {"info": info}, {"status": "failed"})


def leave_out(api: KubernetesClient, revision: Json, is_spared: Callable[[Ref], bool]) -> Json:
    """Take objects out of a revision's manifest and hooks. Return the record as it was.

    Helm deletes only what the revision that it starts from lists, so these objects then survive.
    """
    record = _read_record(api, revision)

    def without_spared(document: str) -> str:
        objects = by_ref(api, _parse(document, revision), revision["namespace"])
        if len(staying := [body for ref, body in objects.items() if not is_spared(ref)]) == len(objects):
            return document
        return "".join(f"---\n{json.dumps(body)}\n" for body in staying)

    documents = re.split(r"^(?=---$)", record.get("manifest", ""), flags=re.M)
    hooks = [hook for hook in record.get("hooks", ()) if hook.get("kind") not in kinds.NEVER_DELETED]
    edited = record | {"manifest": "".join(map(without_spared, documents))}
    if (edited := edited | ({"hooks": hooks} if record.get("hooks") else {})) != record:
        _write_record(api, revision, edited)
    return record


@contextmanager
def leaving_out(api: KubernetesClient, revision: Json, is_spared: Callable[[Ref], bool]) -> Iterator[None]:
    """Take objects out of a revision for as long as the block runs.

    After a kill they stay out. That loses nothing, as the objects were leaving the release anyway.
    """
    original = leave_out(api, revision, is_spared)
    try:
        yield
    finally:
        # Helm has written the revision's new status meanwhile, or has dropped it from a long history.
        if record := _read_record(api, revision):
            restored = record | {key: original[key] for key in ("manifest", "hooks") if key in original}
            if restored != record:
                _write_record(api, revision, restored)


def _parse(manifest: str, revision: Json) -> list[Json]:
    return parse(manifest, f"Helm's record {revision['namespace']}/{revision['name']}", as_rendered=True)


def _oldest_first(entries: list[Json]) -> History:
    revisions = (entry for entry in entries if {"name", "status", "version"} <= entry["labels"].keys())
    return sorted(revisions, key=lambda entry: int(entry["labels"]["version"]))


def _secret_path(revision: Json) -> str:
    return f"/api/v1/namespaces/{revision['namespace']}/secrets/{revision['name']}"


def _read_record(api: KubernetesClient, revision: Json) -> Json:
    """Decode the release record in a revision's Secret. It is empty if the Secret has gone."""
    if not (secret := api.get(_secret_path(revision))):
        return {}
    record: Json = json.loads(gzip.decompress(base64.b64decode(base64.b64decode(secret["data"]["release"]))))
    return record


def _write_record(api: KubernetesClient, revision: Json, record: Json, labels: Json | None = None) -> None:
    packed = base64.b64encode(base64.b64encode(gzip.compress(json.dumps(record).encode()))).decode()
    api.patch(_secret_path(revision), {"metadata": {"labels": labels or {}}, "data": {"release": packed}})
