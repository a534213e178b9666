"""Records which objects each add-on has put in the cluster.

The records are ConfigMaps in the cluster itself, so they stay true across a restore.
"""

import json

from kdeploy.clients.kubernetes import ApiError, KubernetesClient
from kdeploy.desired.objects import ownership
from kdeploy.model.objects import Ref
from kdeploy.model.observed import Json
from kdeploy.support.errors import TransientError

LABEL = ownership.ADDON_LABEL
_RECORD_LABEL = "kdeploy.io/record-of"
CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"


Record = dict[Ref, str]
"""For each object, a digest of the fields that kdeploy owned once it was applied; empty until then."""


def read_all(api: KubernetesClient) -> dict[str, Record]:
    """Return every add-on's record, by add-on name."""
    found = api.items(f"{CONFIG_MAPS}?labelSelector={_RECORD_LABEL}")
    return {item["metadata"]["labels"][_RECORD_LABEL]: _parse_record(item) for item in found}


def read(api: KubernetesClient, addon: str) -> Record:
    """Return an add-on's record, which is empty if it has none."""
    return _parse_record(api.get(f"{CONFIG_MAPS}/{_config_map_name(addon)}") or {})


def write(api: KubernetesClient, addon: str, record: Record) -> None:
    """Store an add-on's record, or delete its ConfigMap if the record is empty."""
    if not record:
        api.delete(f"{CONFIG_MAPS}/{_config_map_name(addon)}")
        return
    rows = [[ref.version, ref.kind, ref.namespace, ref.name, fields] for ref, fields in record.items()]
    metadata = {"name": _config_map_name(addon), "namespace": "kube-system", "labels": {_RECORD_LABEL: addon}}
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
    try:
        api.apply(body | {"data": {"objects": json.dumps(rows)}})
    except ApiError as error:
        if error.status == 404:  # a new API server has not made kube-system yet
            raise TransientError(error.message) from error
        raise


def _config_map_name(addon: str) -> str:
    return f"kdeploy-addon-{addon}"


def _parse_record(config_map: Json) -> Record:
    """Parse a record from its ConfigMap.

    A damaged record counts as none: everything is applied again, and nothing is pruned.
    """
    try:
        return {Ref(*map(str, row[:4])): row[4] for row in json.loads(config_map["data"]["objects"])}
    except (KeyError, ValueError, TypeError, IndexError):
        return {}
