"""Clears the way where one of RKE's objects differs from kdeploy's in an immutable field.

Nothing that runs is stopped, and no account loses a right, at any moment.
"""

from kdeploy.clients.addons import records
from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.desired.model import Addon
from kdeploy.desired.objects import placement
from kdeploy.model.objects import Ref
from kdeploy.model.observed import Json
from kdeploy.observe import rollout
from kdeploy.support.errors import TransientError


def make_room(api: KubernetesClient, addon: Addon) -> None:
    """Remove RKE's bindings and workloads whose role or selector differs, so that the add-on can be applied."""
    for wanted in placement.of_kind(addon.objects, "ClusterRoleBinding", "RoleBinding"):
        if (live := api.get(api.path_of(wanted))) and _role(live) != _role(wanted):
            _rename_binding(api, addon.name, live)
    for wanted in placement.of_kind(addon.objects, *placement.WORKLOADS):
        if (live := api.get(api.path_of(wanted))) and live["spec"]["selector"] != wanted["spec"]["selector"]:
            _release_pods(api, live, wanted["spec"]["selector"]["matchLabels"])


def _role(binding: Json) -> tuple[str, str]:
    return binding["roleRef"]["kind"], binding["roleRef"]["name"]


def _rename_binding(api: KubernetesClient, addon: str, live: Json) -> None:
    """Replace a role binding with a copy under another name.

    The copy is recorded as the add-on's, which prunes it once its own binding exists.
    """
    metadata = {key: value for key, value in live["metadata"].items() if key == "namespace"}
    metadata |= {"name": f"{live['metadata']['name']}-of-rke", "labels": {records.LABEL: addon}}
    copy = live | {"metadata": metadata}
    records.write(api, addon, records.read(api, addon) | {Ref.of(copy, "namespace" in metadata): ""})
    api.apply(copy)
    api.delete(api.path_of(live))


def _release_pods(api: KubernetesClient, live: Json, labels: Json) -> None:
    """Delete a workload but not its pods, and give those the labels of its successor's selector.

    The successor adopts them, and replaces them as in any other rollout.
    """
    metadata, path = live["metadata"], api.path_of(live)
    replica_sets = f"/apis/apps/v1/namespaces/{metadata['namespace']}/replicasets"
    owned = [
        replica_set
        for replica_set in api.items(replica_sets)
        if rollout.first_owner(replica_set).get("uid") == metadata["uid"]
    ]
    paths = [f"{replica_sets}/{replica_set['metadata']['name']}" for replica_set in owned]
    for dependent in (*paths, *map(rollout.pod_path, rollout.pods_of(api, live))):
        # A new DaemonSet counts from 1 again, and would take pods of generation 1 for its newest.
        api.patch(dependent, {"metadata": {"labels": labels | {"pod-template-generation": None}}})
    api.delete(path, {"propagationPolicy": "Orphan"})
    if api.get(path):
        raise TransientError(f"{rollout.label(live)} is still being deleted (its pods are kept)")
