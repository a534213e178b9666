"""Asks the API server which of the releases' objects exist already, and which it would refuse."""

from collections.abc import Mapping
from dataclasses import replace

from kdeploy.clients.addons.dry_run import Outlook, refusals
from kdeploy.clients.charts import crds as chart_crds
from kdeploy.clients.kubernetes import BAD_APPLY, KubernetesClient
from kdeploy.desired.objects import data_loss, kinds, needs, ownership
from kdeploy.model.charts import Place, ReleaseSeen, Rendering
from kdeploy.model.objects import Json, Objects, Ref
from kdeploy.model.observed import ApiSeen
from kdeploy.plan.inputs import PlanInput
from kdeploy.plan.user_objects import namespace_labels


def rehearse(
    api: KubernetesClient, plan_input: PlanInput, renderings: Mapping[Place, Rendering]
) -> dict[Place, Rendering]:
    """Return the renderings with what exists and what is refused. Every request is a read or a dry run."""
    observed = plan_input.observed.api or ApiSeen()
    to_apply = {place: _to_apply(found, observed.releases.get(place)) for place, found in renderings.items()}

    def rehearsed(place: Place, rendering: Rendering) -> Rendering:
        seen = observed.releases.get(place)
        objects, owners = rendering.objects or {}, seen.owners if seen else {}
        existing = api.existing([ref for ref in objects if owners.get(ref) != place])
        at_risk = api.existing(data_loss.at_risk(objects, rendering.hooks))
        outlook = _outlook(plan_input, renderings, place)
        marked = {ref: ownership.as_helm_applies(body, place) for ref, body in to_apply[place].items()}
        refused = (
            *refusals(api, marked, outlook, ownership.HELM_MANAGER),
            *refusals(api, rendering.crds, outlook, chart_crds.manager_for(place)),
        )
        # Another field manager's values stay in a dry run, though the real one drops them.
        inherited = {*existing, *(seen.owners if seen and not seen.digest else ())}
        certain = (
            e
            for e in refused
            if e.ref not in inherited or kinds.is_immutable(e.cause) or BAD_APPLY in e.cause
        )
        return replace(
            rendering,
            existing=existing,
            at_risk=at_risk,
            refusals={error.ref: error.cause for error in certain},
        )

    return {place: rehearsed(place, rendering) for place, rendering in renderings.items()}


def _to_apply(rendering: Rendering, seen: ReleaseSeen | None) -> Objects:
    """Return the objects that Helm would create or change."""
    objects = rendering.objects or {}
    if not seen or seen.status != "deployed" or not seen.digest:
        return objects
    return {ref: body for ref, body in objects.items() if body != seen.objects.get(ref) or ref in seen.drift}


def _outlook(plan_input: PlanInput, renderings: Mapping[Place, Rendering], place: Place) -> Outlook:
    """Gather what the rest of the run brings and deletes, as one release sees it."""
    observed, rendering = plan_input.observed.api or ApiSeen(), renderings[place]
    namespaces = (Ref("v1", "Namespace", "", name) for name in namespace_labels(plan_input))
    others: list[Objects] = [
        {ref: ref.stub() for ref in namespaces},
        rendering.crds,
        *({**change.missing, **change.changed} for change in observed.addon_changes.values()),
        *({ref: drift.wanted for ref, drift in seen.drift.items()} for seen in observed.releases.values()),
        *({**(found.objects or {}), **found.crds} for other, found in renderings.items() if other != place),
    ]
    seen = observed.releases.get(place)
    own = _to_apply(rendering, seen)
    # Helm looks all kinds up before it applies anything, so a new CRD among the templates comes too late.
    usable: list[Json] = [
        body
        for ref, body in own.items()
        if ref.kind == "Namespace" or (ref.kind == kinds.CRD and seen and ref in seen.owners)
    ]
    wanted = {release.place for release in plan_input.desired.charts or ()}
    dropped = [
        *(ref for change in observed.addon_changes.values() for ref in change.deleted),
        *(ref for other, found in observed.releases.items() if other not in wanted for ref in found.owners),
    ]
    return Outlook(
        known=[*usable, *(body for objects in others for body in needs.groundwork(objects.values()))],
        applied={ref for objects in (own, *others) for ref in objects},
        dropped=dropped,
        has_unknown_objects=any(found.objects is None for found in renderings.values()),
    )
