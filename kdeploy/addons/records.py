"""What each add-on has put in the cluster. It is kept there, so it stays true across a restore."""

import json
from dataclasses import dataclass, replace

from kdeploy.clients.kubernetes import ApiError, KubernetesClient
from kdeploy.errors import TransientError
from kdeploy.observed import Json

LABEL = "kdeploy.io/addon"
_RECORD_LABEL = "kdeploy.io/record-of"
_CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"


@dataclass(frozen=True, eq=False)
class Ref:
    """Names an object. Two versions of one API group name the same object."""

    version: str
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, body: Json, namespaced: bool) -> "Ref":
        namespace = body["metadata"].get("namespace", "default") if namespaced else ""
        return cls(body["apiVersion"], body["kind"], namespace, body["metadata"]["name"])

    @property
    def group(self) -> str:
        return self.version.rpartition("/")[0]

    def without_namespace(self) -> "Ref":
        return replace(self, namespace="")

    def stub(self) -> Json:
        metadata = {"name": self.name, "namespace": self.namespace}
        return {"apiVersion": self.version, "kind": self.kind, "metadata": metadata}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ref) and (self.group, str(self)) == (other.group, str(other))

    def __hash__(self) -> int:
        return hash((self.group, str(self)))

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


Record = dict[Ref, str]
"""For each object, a digest of the fields that kdeploy owned once it was applied; empty until then."""


def read_all(api: KubernetesClient) -> dict[str, Record]:
    found = api.items(f"{_CONFIG_MAPS}?labelSelector={_RECORD_LABEL}")
    return {item["metadata"]["labels"][_RECORD_LABEL]: _decoded(item) for item in found}


def read(api: KubernetesClient, addon: str) -> Record:
    return _decoded(api.get(f"{_CONFIG_MAPS}/{_name(addon)}") or {})


def write(api: KubernetesClient, addon: str, record: Record) -> None:
    if not record:
        api.delete(f"{_CONFIG_MAPS}/{_name(addon)}")
        return
    rows = [[ref.version, ref.kind, ref.namespace, ref.name, fields] for ref, fields in record.items()]
    metadata = {"name": _name(addon), "namespace": "kube-system", "labels": {_RECORD_LABEL: addon}}
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
    try:
        api.apply(body | {"data": {"objects": json.dumps(rows)}})
    except ApiError as error:
        if error.status == 404:  # a new API server has not made kube-system yet
            raise TransientError(error.message) from error
        raise


def _name(addon: str) -> str:
    return f"kdeploy-addon-{addon}"


def _decoded(config_map: Json) -> Record:
    """A damaged record counts as none: everything is applied again, and nothing is pruned."""
    try:
        return {Ref(*map(str, row[:4])): row[4] for row in json.loads(config_map["data"]["objects"])}
    except (KeyError, ValueError, TypeError, IndexError):
        return {}
