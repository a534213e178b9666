"""Whether an API server passes requests on to the APIs that add-ons bring. Ready pods do not yet mean that it does."""

from collections.abc import Collection

from kdeploy.clients.kubernetes import KubernetesClient, reason
from kdeploy.config.addons import Monitoring
from kdeploy.model.observed import Json

METRICS = "metrics.k8s.io"
_DISCOVERY = ",".join(
    f"application/json;g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList"
    for version in ("v2", "v2beta1")
)


def not_served(api: KubernetesClient, service: Json) -> str | None:
    """`service` is an APIService. kubectl looks an API up in the server's list before it calls it."""
    group, version = service["spec"].get("group", ""), service["spec"]["version"]
    reply = api.request("GET", f"/apis/{group}/{version}")
    if reply.status != 200:
        return f"{group} answered {reply.status}: {reason(reply)}"
    listed = api.request("GET", "/apis", accept=f"{_DISCOVERY},application/json").json()
    if "items" not in listed:
        return None  # the user has turned the combined list off
    versions = (v for item in listed["items"] if item["metadata"]["name"] == group for v in item["versions"])
    is_current = any(v["version"] == version and v.get("freshness") != "Stale" for v in versions)
    return None if is_current else f"it does not list {group} yet"


def missing_metrics(api: KubernetesClient, monitoring: Monitoring, nodes: Collection[str]) -> str | None:
    """What `kubectl top` would lack."""
    measured = {item["metadata"]["name"] for item in api.items(f"/apis/{METRICS}/v1beta1/nodes")}
    if "node-selector" not in monitoring.options and (missing := sorted(set(nodes) - measured)):
        return f"there are no metrics of {', '.join(missing[:5])}; see metrics-server's log"
    return (
        None
        if api.items(f"/apis/{METRICS}/v1beta1/namespaces/kube-system/pods")
        else "no pod has metrics yet"
    )
