"""Works out the steps for the user's manifests and charts, as one sequence."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from kdeploy.desired.model import Addon, Portion
from kdeploy.desired.objects import kinds, needs
from kdeploy.desired.objects.builtin_kinds import IS_NAMESPACED
from kdeploy.model.objects import AddonChange, Json, Ref, summary
from kdeploy.plan import actions, object_order
from kdeploy.plan.chart_changes import ChartChanges, Install, Removal, Repair
from kdeploy.plan.charts import InstallChart, PrepareNamespace, RemoveChart, RepairChart
from kdeploy.plan.inputs import PlanInput
from kdeploy.plan.object_order import ReleaseChange, Wave


@dataclass(frozen=True)
class Entry:
    """An action, and the reason that the plan gives for it."""

    action: actions.Action
    reason: str


def sequence(plan_input: PlanInput, charts: ChartChanges) -> list[Entry]:
    """Return all that the run does to namespaces, releases and the user's manifests, in order."""
    users = next((addon for addon in plan_input.desired.addons if addon.is_users), None)
    if plan_input.scope.membership_only:
        return []
    manifests = _Manifests(plan_input, users or Addon("", ()), charts)
    order = object_order.ordered(charts, manifests.applied, manifests.dropped, manifests.unserved)
    image, entries = plan_input.desired.helm_image, list(_namespaces(plan_input, charts))
    for index, change in enumerate(order):
        match change:
            case Wave():
                entries.append(manifests.entry(change, order[:index], order[index + 1 :]))
            case Install():
                entries.append(Entry(InstallChart(image, change), change.reason))
            case Repair():
                entries.append(Entry(RepairChart(change), change.reason))
            case Removal():
                entries.append(Entry(RemoveChart(image, change), change.reason))
    return entries


def namespace_labels(plan_input: PlanInput) -> dict[str, dict[str, str]]:
    """Return the labels of each release's namespace that has to be created or labelled."""
    wanted: dict[str, dict[str, str]] = {}
    for release in plan_input.desired.charts or ():
        wanted[release.namespace] = wanted.get(release.namespace, {}) | dict(release.namespace_labels)
    api = plan_input.observed.api
    # The API server makes these two itself.
    live = {"default": {}, "kube-system": {}, **(api.namespaces if api else {})}
    return {name: labels for name, labels in wanted.items() if live.get(name) != labels}


def _namespaces(plan_input: PlanInput, charts: ChartChanges) -> Iterator[Entry]:
    api = plan_input.observed.api
    for name, labels in namespace_labels(plan_input).items():
        claimants = charts.claims.get(Ref("v1", "Namespace", "", name), [])
        owner = next((claimant for claimant in claimants if isinstance(claimant, tuple)), None)
        reason = (
            "the namespace's labels need updating"
            if api and name in api.namespaces
            else "a Helm release needs this namespace"
        )
        yield Entry(PrepareNamespace(name, labels, owner), reason)


class _Manifests:
    """How the user's manifests change, beside the charts."""

    def __init__(self, plan_input: PlanInput, addon: Addon, charts: ChartChanges) -> None:
        self._addon = addon
        refs = (Ref("v1", "Namespace", "", name) for name in namespace_labels(plan_input))
        self._namespaces = {ref: ref.stub() for ref in refs}
        crds = [
            *(body for other in plan_input.desired.addons for body in other.objects),
            *(body for change in charts.listed for body in _brought_by(change).values()),
        ]
        scopes, api = kinds.scopes_of(crds), plan_input.observed.api
        self._change = api.addon_changes.get(addon.name, AddonChange()) if api else _all_new(addon, scopes)
        self.applied = {**self._change.missing, **self._change.changed}
        self.dropped = (*self._change.deleted, *self._change.kept)
        lacking = self._change.unserved.union(*(install.rendering.unserved for install in charts.installs))
        self.unserved = {ref for ref in lacking if (ref.group, ref.kind) not in scopes}
        self._to_charts = frozenset(ref for install in charts.installs for ref in install.adopted)
        leaving = [
            *(i.departures.moved for i in charts.installs),
            *(r.departures.moved for r in charts.removals),
        ]
        self._from_charts = frozenset(ref for moved in leaving for ref in moved if ref in self.applied)

    def entry(
        self,
        wave: Wave,
        before: list[Wave | ReleaseChange],
        after: list[Wave | ReleaseChange],
    ) -> Entry:
        """Make the step for one wave, given what comes before and after it."""
        releases = [change for change in before if isinstance(change, Install | Repair)]
        brought = [_brought_by(change) for change in releases]
        portion = Portion(
            postponed=_refs_in(after),
            earlier=_refs_in(before),
            from_charts=self._from_charts,
            to_charts=self._to_charts,
            applied_by_charts=frozenset(ref for objects in (self._namespaces, *brought) for ref in objects),
            awaits_deletions=wave.is_awaited,
            follows_unknown_objects=any(
                isinstance(c, Install) and c.rendering.objects is None for c in releases
            ),
        )
        groundwork = (body for objects in brought for body in needs.groundwork(objects.values()))
        addon = replace(self._addon, awaits=(*self._addon.awaits, *self._namespaces.values(), *groundwork))
        return Entry(actions.ApplyAddon(addon, portion), self._reason(wave))

    def _reason(self, wave: Wave) -> str:
        change, staying = self._change, [ref for ref in wave.deleted if ref not in self._to_charts]
        return summary(
            {
                "create": [
                    ref for ref in wave.applied if ref in change.missing and ref not in self._from_charts
                ],
                "adopt": [ref for ref in wave.applied if ref in self._from_charts],
                "update": [
                    ref for ref in wave.applied if ref in change.changed and ref not in self._from_charts
                ],
                "delete": [ref for ref in staying if ref not in change.kept],
                "stop managing": [ref for ref in staying if ref in change.kept],
                "hand over": [ref for ref in wave.deleted if ref in self._to_charts],
            }
        )


def _brought_by(change: Install | Repair) -> dict[Ref, Json]:
    return {**change.after, **(change.rendering.crds if isinstance(change, Install) else {})}


def _refs_in(order: list[Wave | ReleaseChange]) -> frozenset[Ref]:
    return frozenset(
        ref for wave in order if isinstance(wave, Wave) for ref in (*wave.applied, *wave.deleted)
    )


def _all_new(addon: Addon, scopes: dict[tuple[str, str], bool]) -> AddonChange:
    """Return an add-on's change in a cluster whose API does not run yet."""

    def ref_of(body: Json) -> Ref:
        version, kind = body["apiVersion"], body["kind"]
        namespaced = scopes.get((version.rpartition("/")[0], kind), IS_NAMESPACED.get((version, kind)))
        return Ref.of(body, "namespace" in body["metadata"] if namespaced is None else namespaced)

    missing = {ref_of(body): body for body in addon.objects}
    return AddonChange(missing, unserved=frozenset(filter(kinds.is_custom, missing)))
