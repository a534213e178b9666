"""Reads Nodes, leases and add-ons from the Kubernetes API."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import compress

from kdeploy.clients.addons.engine import describe_changes
from kdeploy.clients.charts import namespaces
from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.desired.model import Addon
from kdeploy.model.charts import HelmRelease
from kdeploy.model.observed import ApiSeen, Json
from kdeploy.observe.releases import read_releases
from kdeploy.observe.rollout import has_ended, pod_path
from kdeploy.support import parallel

NODES = "/api/v1/nodes"
SYSTEM_PODS = "/api/v1/namespaces/kube-system/pods"
NODE_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
LEADER_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
PUBLISHED_AUTHORITIES = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication"


def read_api(
    api: KubernetesClient,
    addons: Sequence[Addon],
    charts: Sequence[HelmRelease] | None = None,
    only: Collection[str] | None = None,
    among: int = 0,
) -> ApiSeen:
    """Read the Nodes and their leases, and how add-ons and Helm releases differ from what is wanted.

    Without `charts`, no release is read. `only` limits the read to those nodes. `among` is the cluster's
    approximate size, which decides whether they are listed or fetched one by one.
    """

    def read(path: str) -> Collection[Json]:
        return api.slim_items(path) if only is None else api.named(path, only, among).values()

    addon_changes = parallel.started(lambda: describe_changes(api, addons))
    nodes = {node["metadata"]["name"]: node for node in read(NODES)}
    nodes_with_lease = frozenset(
        lease["metadata"]["name"] for lease in read(NODE_LEASES) if is_held(lease, api)
    )
    seen = ApiSeen(nodes, nodes_with_lease)
    if charts is not None:
        releases, others = read_releases(api, {release.place for release in charts}, also_dropped=True)
        labels = namespaces.read(api, {release.namespace for release in charts})
        seen = replace(seen, releases=releases, other_releases=others, namespaces=labels)
    return replace(seen, addon_changes=addon_changes.result())


def publishes_any(api: KubernetesClient, certificates: Collection[str]) -> bool:
    """Whether extension servers are told to trust one of these certificates."""
    published = (api.get(PUBLISHED_AUTHORITIES) or {}).get("data", {}) if certificates else {}
    return any(certificate in bundle for certificate in certificates for bundle in published.values())


def renewed(lease: Json | None) -> datetime | None:
    """Return when the lease was last renewed, or None if it never was."""
    text = lease["spec"].get("renewTime") if lease else None
    return datetime.fromisoformat(text) if text else None


def is_held(lease: Json | None, api: KubernetesClient) -> bool:
    """Return whether the lease is still valid.

    Its holder's clock may be wrong, so this goes by the time that the API server noted for the last write.
    """
    if not lease or not (renewed_at := renewed(lease)):
        return False
    writes = [entry["time"] for entry in lease["metadata"].get("managedFields", ()) if "time" in entry]
    renewed_at = datetime.fromisoformat(max(writes)) if writes else renewed_at
    return api.server_time < renewed_at + timedelta(seconds=lease["spec"].get("leaseDurationSeconds", 0))


def not_ready(node: Json | None) -> str | None:
    """Return why a Node is not Ready, or None if it is."""
    if not node:
        return "it has no Node object"
    for condition in node.get("status", {}).get("conditions", ()):
        if condition["type"] == "Ready":
            return (
                None if condition["status"] == "True" else str(condition.get("message", condition["status"]))
            )
    return "its kubelet has not reported yet"


def nodes_with_stuck_pods(api: KubernetesClient) -> set[str]:
    """Return the nodes on which a pod's sandbox could not be created, and that pod still does not run.

    The fault may be the pod's own, not the node's.
    """
    events = api.items("/api/v1/events?fieldSelector=reason%3DFailedCreatePodSandBox")
    newest: dict[str, Json] = {}
    for event in sorted(events, key=lambda event: event.get("lastTimestamp") or ""):
        newest[event.get("source", {}).get("host", "")] = event["involvedObject"]

    def is_stuck(subject: Json) -> bool:
        pod = api.get(pod_path({"metadata": subject}))
        if not pod or pod["metadata"]["uid"] != subject.get("uid") or "deletionTimestamp" in pod["metadata"]:
            return False
        states = [status["state"] for status in pod["status"].get("containerStatuses", ())]
        return not has_ended(pod) and not any("running" in state for state in states)

    return set(compress(newest, parallel.each(is_stuck, newest.values())))
