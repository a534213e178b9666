"""Helm's own records of its releases: one Secret for each revision."""

import base64
import gzip
import json
import re
from collections.abc import Collection

from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.model.charts import LABEL, Place, ReleaseSeen
from kdeploy.model.observed import Json
from kdeploy.support import parallel

_HOLDS_DATA = re.compile(
    r"""^kind:\s*["']?(PersistentVolume(Claim)?|CustomResourceDefinition|Namespace)["']?\s*(#.*)?$""", re.M
)


def read_releases(api: KubernetesClient, wanted: Collection[Place]) -> dict[Place, ReleaseSeen]:
    """Read the latest revision of each wanted release, and of each that kdeploy has installed."""
    selector = "owner%3Dhelm" if wanted else f"owner%3Dhelm,{LABEL}"
    latest = {
        (entry["namespace"], entry["labels"]["name"]): entry
        for entry in _oldest_first(api.metadata(f"/api/v1/secrets?labelSelector={selector}"))
    }
    relevant = {
        place: entry for place, entry in latest.items() if place in wanted or LABEL in entry["labels"]
    }

    def read(entry: Json) -> ReleaseSeen:
        record, labels = _read_record(api, entry), entry["labels"]
        chart = record.get("chart", {}).get("metadata", {})
        return ReleaseSeen(
            labels["status"],
            chart.get("name", ""),
            chart.get("version", ""),
            record.get("config") or {},
            labels.get(LABEL),
        )

    return dict(zip(relevant, parallel.each(read, relevant.values(), 4), strict=True))


def history(api: KubernetesClient, place: Place) -> list[Json]:
    """Return the metadata of each of a release's revisions, oldest first."""
    namespace, name = place
    path = f"/api/v1/namespaces/{namespace}/secrets?labelSelector=owner%3Dhelm,name%3D{name}"
    return _oldest_first(api.metadata(path))


def disown_data(api: KubernetesClient, revision: Json) -> None:
    """Take volumes, claims, CRDs and Namespaces out of a revision's manifest.

    `helm uninstall` deletes what that manifest lists, so these objects then survive it.
    """
    record = _read_record(api, revision)
    documents = re.split(r"^(?=---$)", record.get("manifest", ""), flags=re.M)
    if (kept := [text for text in documents if not _HOLDS_DATA.search(text)]) != documents:
        packed = base64.b64encode(gzip.compress(json.dumps(record | {"manifest": "".join(kept)}).encode()))
        api.patch(_secret_path(revision), {"data": {"release": base64.b64encode(packed).decode()}})


def _oldest_first(entries: list[Json]) -> list[Json]:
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
