"""Checks that add-ons and charts really serve: aggregated APIs, metrics, load balancer addresses and
releases.

Ready pods do not yet mean that an API server passes requests on to an add-on's API.
"""

from collections.abc import Collection, Iterator, Sequence

from kdeploy.clients.helm_records import read_releases
from kdeploy.clients.kubernetes import KubernetesClient, reason
from kdeploy.config.addons import Monitoring
from kdeploy.config.charts import Chart
from kdeploy.desired.objects import placement
from kdeploy.model.charts import Place
from kdeploy.model.observed import Json
from kdeploy.observe import rollout

METRICS = "metrics.k8s.io"
_DISCOVERY_MEDIA_TYPES = ",".join(
    f"application/json;g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList"
    for version in ("v2", "v2beta1")
)


def not_served(api: KubernetesClient, service: Json) -> str | None:
    """Return why the API of the APIService `service` cannot be used yet, or None.

    It must also be in the server's discovery list, where kubectl looks an API up before it calls it.
    """
    group, version = service["spec"].get("group", ""), service["spec"]["version"]
    reply = api.request("GET", f"/apis/{group}/{version}")
    if reply.status != 200:
        return f"{group} answered {reply.status}: {reason(reply)}"
    listed = api.request("GET", "/apis", accept=f"{_DISCOVERY_MEDIA_TYPES},application/json").json()
    if "items" not in listed:
        return None  # the user has turned the combined list off
    versions = (v for item in listed["items"] if item["metadata"]["name"] == group for v in item["versions"])
    is_current = any(v["version"] == version and v.get("freshness") != "Stale" for v in versions)
    return None if is_current else f"it does not list {group} yet"


def missing_metrics(api: KubernetesClient, monitoring: Monitoring, nodes: Collection[str]) -> str | None:
    """Return what `kubectl top` would lack, or None."""
    measured = {item["metadata"]["name"] for item in api.items(f"/apis/{METRICS}/v1beta1/nodes")}
    if "node-selector" not in monitoring.options and (missing := sorted(set(nodes) - measured)):
        return f"there are no metrics of {', '.join(missing[:5])}; see metrics-server's log"
    return (
        None
        if api.items(f"/apis/{METRICS}/v1beta1/namespaces/kube-system/pods")
        else "no pod has metrics yet"
    )


def addresses_of(api: KubernetesClient, service: Json) -> list[str]:
    """Return the IP addresses that a load balancer has given a Service."""
    status = (api.get(api.path_of(service)) or {}).get("status", {})
    return [entry["ip"] for entry in status.get("loadBalancer", {}).get("ingress", ()) if "ip" in entry]


def without_address(api: KubernetesClient, service: Json) -> str | None:
    """Return why a Service has no load balancer address, or None if it has one."""
    if addresses_of(api, service):
        return None
    return " ".join(line.strip() for line in rollout.events(api, service)[-1:]) or "it has none"


def release_problems(api: KubernetesClient, charts: Sequence[Chart]) -> dict[str, str | None]:
    """Return, by release name, what is wrong with the Helm release or its pods, or None."""
    if not charts:
        return {}
    live, usable = (
        read_releases(api, {(c.namespace, c.name) for c in charts}),
        rollout.usable_nodes(api.items("/api/v1/nodes")),
    )
    problems: dict[Place, str | None] = {}
    for place, workload in _helm_workloads(api):
        problems[place] = problems.get(place) or rollout.not_rolled_out(workload, usable)

    def problem(place: Place) -> str | None:
        if not (seen := live.get(place)):
            return "it is not installed"
        return problems.get(place) if seen.status == "deployed" else f"its last revision is {seen.status}"

    return {chart.name: problem((chart.namespace, chart.name)) for chart in charts}


def explain_release(api: KubernetesClient, place: Place) -> str:
    """Describe the first of a release's workloads that is not ready."""
    unready = (
        w for owner, w in _helm_workloads(api) if owner == place and rollout.not_rolled_out(w, usable=1)
    )
    return next((rollout.explain(api, workload) for workload in unready), "")


def _helm_workloads(api: KubernetesClient) -> Iterator[tuple[Place, Json]]:
    """Yield each workload that Helm manages, with its release's namespace and name."""
    for kind in placement.WORKLOADS:
        path = f"/apis/apps/v1/{kind.lower()}s?labelSelector=app.kubernetes.io/managed-by%3DHelm"
        for workload in api.items(path):
            annotations = workload["metadata"].get("annotations", {})
            place = (
                annotations.get("meta.helm.sh/release-namespace"),
                annotations.get("meta.helm.sh/release-name"),
            )
            yield place, workload | {"kind": kind}
