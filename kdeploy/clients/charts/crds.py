"""Creates and updates the CRDs in a chart's `crds/` folders, which Helm itself never upgrades."""

from collections.abc import Collection
from itertools import compress

from kdeploy.clients.kubernetes import ApiError, KubernetesClient
from kdeploy.desired.objects import kinds, ownership
from kdeploy.model.charts import Place
from kdeploy.model.objects import Json, Objects, Ref
from kdeploy.support import parallel
from kdeploy.support.errors import TransientError

_MANAGER_PREFIX = "chart/"


def manager_for(place: Place) -> str:
    """Return the field manager under which a release applies these CRDs. It shows which release they follow."""
    return f"{_MANAGER_PREFIX}{place[0]}/{place[1]}"


def outdated(
    api: KubernetesClient, place: Place, crds: Objects, listed: Collection[Place]
) -> dict[Ref, Json]:
    """Return the CRDs that are missing, or that are the release's to update and differ from the chart's."""

    def is_outdated(ref: Ref) -> bool:
        if not (live := api.live(ref)):
            return True
        if not _follows(live, place, listed):
            return False
        try:
            applied = api.apply(crds[ref], dry_run=True, manager=manager_for(place))
        except ApiError:
            return True
        has_same_annotations = ownership.annotations(applied) == ownership.annotations(live)
        return applied.get("spec") != live.get("spec") or not has_same_annotations

    verdicts = parallel.each(is_outdated, crds, kinds.AT_ONCE)
    return {ref: crds[ref] for ref in compress(crds, verdicts)}


def apply(api: KubernetesClient, place: Place, crds: Objects) -> None:
    """Apply the CRDs. Raise TransientError until all can be used."""
    for live in parallel.each(
        lambda body: api.apply(body, manager=manager_for(place)), crds.values(), kinds.AT_ONCE
    ):
        if live["kind"] == kinds.CRD and not kinds.is_ready_for_use(live):
            raise TransientError(f"{kinds.CRD} {live['metadata']['name']} is not ready for use")


def _follows(live: Json, place: Place, listed: Collection[Place]) -> bool:
    """Return whether a CRD came from a `crds/` folder, and no other listed release looks after it.

    Another copy may be newer, and an older schema would drop fields from the objects.
    """
    managers = {entry["manager"] for entry in live["metadata"].get("managedFields", ())}
    if ownership.owner_of(live) or managers & {manager_for(other) for other in listed if other != place}:
        return False
    return any(name == ownership.HELM_MANAGER or name.startswith(_MANAGER_PREFIX) for name in managers)
