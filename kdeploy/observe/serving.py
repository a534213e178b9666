"""Checks that add-ons really serve: aggregated APIs, metrics and load balancer addresses.

Ready pods do not yet mean that an API server passes requests on to an add-on's API.
"""

from collections.abc import Collection

from kdeploy.clients.kubernetes import DISCOVERY, KubernetesClient, reason
from kdeploy.config.addons import Monitoring
from kdeploy.model.observed import Json
from kdeploy.observe import rollout
from kdeploy.support import parallel

METRICS = "metrics.k8s.io"


def not_served(api: KubernetesClient, service: Json) -> str | None:
    """Return why the API of the APIService `service` cannot be used yet, or None.

    It must also be in the server's discovery list, where kubectl looks an API up before it calls it.
    """
    group, version = service["spec"].get("group", ""), service["spec"]["version"]
    reply = api.request("GET", f"/apis/{group}/{version}")
    if reply.status != 200:
        return f"{group} answered {reply.status}: {reason(reply)}"
    listed = api.request("GET", "/apis", accept=DISCOVERY).json()
    if "items" not in listed:
        return None  # the user has turned the combined list off
    versions = (v for item in listed["items"] if item["metadata"]["name"] == group for v in item["versions"])
    is_current = any(v["version"] == version and v.get("freshness") != "Stale" for v in versions)
    return None if is_current else f"API discovery does not list {group} yet"


def missing_metrics(api: KubernetesClient, monitoring: Monitoring, nodes: Collection[str]) -> str | None:
    """Return what `kubectl top` would lack, or None."""
    paths = (f"/apis/{METRICS}/v1beta1/{kind}" for kind in ("nodes", "namespaces/kube-system/pods"))
    of_nodes, of_pods = ((found or {}).get("items") or () for found in parallel.each(api.get, paths))
    measured = {item["metadata"]["name"] for item in of_nodes}
    if "node-selector" not in monitoring.options and (missing := sorted(set(nodes) - measured)):
        return f"there are no metrics for {', '.join(missing[:5])}; see metrics-server's log"
    return None if of_pods else "no pod has metrics yet"


def addresses_of(api: KubernetesClient, service: Json) -> list[str]:
    """Return the IP addresses that a load balancer has given a Service."""
    status = (api.get(api.path_of(service)) or {}).get("status", {})
    return [entry["ip"] for entry in status.get("loadBalancer", {}).get("ingress", ()) if "ip" in entry]


def without_address(api: KubernetesClient, service: Json) -> str | None:
    """Return why a Service has no load balancer address, or None if it has one."""
    if addresses_of(api, service):
        return None
    return (
        " ".join(line.strip() for line in rollout.events(api, service)[-1:])
        or "no load balancer has assigned one yet"
    )
