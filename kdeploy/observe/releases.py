"""Reads Helm releases, and how their objects are doing."""

from collections.abc import Collection, Sequence

from kdeploy.clients.charts import drift, records
from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.config.charts import Chart
from kdeploy.desired.objects import ownership, placement
from kdeploy.model.charts import LABEL, Place, ReleaseSeen
from kdeploy.model.objects import Json, short_list
from kdeploy.observe import rollout
from kdeploy.support import parallel


def read_releases(
    api: KubernetesClient, wanted: Collection[Place], *, also_dropped: bool = False
) -> tuple[dict[Place, ReleaseSeen], frozenset[Place]]:
    """Read the wanted releases, and perhaps all that kdeploy has installed. Also name the cluster's others."""
    # A cluster without `charts` may have thousands of revisions that are none of kdeploy's business.
    histories = records.histories(api) if wanted or records.has_any_of_ours(api) else {}
    places = [
        place
        for place, revisions in histories.items()
        if place in wanted or (also_dropped and LABEL in revisions[-1]["labels"])
    ]
    recorded = parallel.each(lambda place: records.read_release(api, histories[place]), places, 4)
    others = frozenset(histories.keys() - places)
    return drift.with_live_objects(api, dict(zip(places, recorded, strict=True)), others), others


def read_release(api: KubernetesClient, place: Place) -> ReleaseSeen | None:
    """Read one release, or return None if it does not exist."""
    return read_releases(api, [place])[0].get(place)


def release_problems(api: KubernetesClient, charts: Sequence[Chart]) -> dict[str, str | None]:
    """Return, by release name, what is wrong with the Helm release, its objects or its pods, or None."""
    if not charts:
        return {}
    live = read_releases(api, {(chart.namespace, chart.name) for chart in charts})[0]
    usable = rollout.usable_nodes(api.items("/api/v1/nodes"))

    def problem(place: Place) -> str | None:
        if not (seen := live.get(place)):
            return "it is not installed"
        if seen.status != "deployed":
            return f"its last revision is {seen.status}"
        if missing := [ref for ref, found in seen.drift.items() if not found.live]:
            return f"the release has lost {short_list(missing)}; run `kdeploy up`"
        return next(filter(None, (rollout.not_rolled_out(w, usable) for w in workloads_of(api, place))), None)

    return {chart.name: problem((chart.namespace, chart.name)) for chart in charts}


def explain_release(api: KubernetesClient, place: Place) -> str:
    """Describe the first of a release's workloads that is not ready."""
    unready = (
        workload for workload in workloads_of(api, place) if rollout.not_rolled_out(workload, usable=1)
    )
    return next((rollout.explain(api, workload) for workload in unready), "")


def workloads_of(api: KubernetesClient, place: Place) -> list[Json]:
    """Return the workloads that have a release's marks."""
    return [
        workload | {"apiVersion": "apps/v1", "kind": kind}
        for kind in placement.WORKLOADS
        for workload in api.items(
            f"/apis/apps/v1/{kind.lower()}s?labelSelector={ownership.MANAGED_BY}%3DHelm"
        )
        if ownership.release_of(workload) == place
    ]
