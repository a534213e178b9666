"""Says what a step does to objects in the API, field by field: for add-ons, manifests and releases."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from kdeploy.clients.addons.engine import preview, without_generated_fields
from kdeploy.desired.objects import kinds, ownership, placement
from kdeploy.desired.objects.parsing import normalised
from kdeploy.features.converge import old_values
from kdeploy.features.converge.change import Change
from kdeploy.model.charts import Drift, HelmRelease, ReleaseSeen
from kdeploy.model.objects import Json, Ref
from kdeploy.model.results import Difference, StepReport
from kdeploy.plan.actions import ApplyAddon
from kdeploy.plan.chart_changes import Departures, Install, Removal, Repair
from kdeploy.plan.differences import Differ

PRESENT = "present"

Versions = Mapping[Ref, tuple[Json | None, Json | None]]
"""Each object as it is and as it will be. None stands for no object."""


class ObjectReview:
    """Fills in the reports of the steps that change objects. `secrets` are masked wherever they appear."""

    def __init__(self, change: Change, secrets: Sequence[str]) -> None:
        self._change, self._secrets = change, secrets
        self._api = change.plan_input.observed.api

    def addon(self, report: StepReport, action: ApplyAddon) -> StepReport:
        """Add the changes to an add-on's objects, and the pods that they restart, to a step's report."""
        addon, portion = action.addon, action.portion
        versions: Versions
        if self._api:
            versions = preview(self._change.observations.clients.api, addon)
        else:
            versions = {Ref.of(body, "namespace" in body["metadata"]): (None, body) for body in addon.objects}
        own = {
            ref: pair
            for ref, pair in versions.items()
            if portion.covers(ref) and ref not in portion.to_charts
        }
        # What a release of kdeploy brings is thousands of lines, and no reviewer wrote it.
        return _with_objects(report, [], own, Differ(self._secrets), shows_new_fields=addon.is_users)

    def install(self, report: StepReport, install: Install) -> StepReport:
        """Add a release's chart, values and objects, old and new, to a step's report."""
        release, seen, package = install.release, install.seen, install.release.package
        had, differ = self._old_values(release, seen)
        old = {"chart": seen.chart, "version": seen.version, "files": seen.digest} if seen else {}
        changes = [
            *differ.compare(
                "", old, {"chart": package.name, "version": package.version, "files": package.digest}
            ),
            *differ.compare("values", had, release.values),
            *(Difference(str(ref), None, "as in the chart's crds/") for ref in install.rendering.crds),
            *_departures(install.departures),
        ]
        versions: dict[Ref, tuple[Json | None, Json | None]] = {}
        for ref, body in install.after.items():
            drift = seen.drift.get(ref) if seen else None
            if ref in install.adopted and ref not in install.before:
                owner = ownership.owner_of(install.rendering.existing[ref]) or install.place
                changes.append(Difference(str(ref), f"of {ownership.describe(owner)}", "adopted"))
            elif not seen or ref not in seen.owners:
                versions[ref] = (None, body)
            elif body != install.before[ref]:
                versions[ref] = (_as_stored(install.before[ref]), _as_stored(body))
            elif drift:
                versions[ref] = _versions_of(drift)
        changes += [Difference(str(ref), None, "runs as a hook") for ref in install.hooks]
        return _with_objects(report, changes, versions, differ)

    def repair(self, report: StepReport, repair: Repair) -> StepReport:
        """Add a release's drifted objects, as they are and as they will be, to a step's report."""
        versions = {ref: _versions_of(drift) for ref, drift in repair.drift.items()}
        return _with_objects(report, [], versions, self._old_values(repair.release, None)[1])

    def removal(self, report: StepReport, removal: Removal) -> StepReport:
        """Add what becomes of each of a release's objects to a step's report."""
        return replace(report, changes=tuple(_departures(removal.departures)))

    def _old_values(self, release: HelmRelease, seen: ReleaseSeen | None) -> tuple[Json, Differ]:
        """Return a release's old values with the secrets masked, and a Differ that masks them in objects too."""
        masked, secrets = old_values.masked(self._change.session.store.state, release, seen)
        return masked, Differ([*self._secrets, *secrets])


def _with_objects(
    report: StepReport,
    changes: list[Difference],
    versions: Versions,
    differ: Differ,
    *,
    shows_new_fields: bool = False,
) -> StepReport:
    """Return the report with these changes, those of the objects, and the pods that they restart."""
    restarts = []
    for ref, (old, new) in versions.items():
        if not (old and new):
            changes.append(Difference(str(ref), PRESENT if old else None, PRESENT if new else None))
        if new and (old or (shows_new_fields and ref.kind != kinds.CRD)):
            (old_rest, old_data), (new_rest, new_data) = (_split(ref, body or {}) for body in (old, new))
            changes += differ.compare(str(ref), old_rest, new_rest)
            changes += differ.compare(str(ref), old_data, new_data, secret=True)
        if old and new and ref.kind in placement.WORKLOADS and _template(old) != _template(new):
            restarts.append(f"the pods of {ref}")
    return replace(report, changes=tuple(changes), impact=replace(report.impact, restarts=tuple(restarts)))


def _departures(departures: Departures) -> Iterator[Difference]:
    yield from (Difference(str(ref), PRESENT, None) for ref in departures.deleted)
    yield from (Difference(str(ref), "in the release", "kept") for ref in departures.kept)
    for ref, claimant in departures.moved.items():
        yield Difference(str(ref), "in the release", f"in {ownership.describe(claimant)}")


def _versions_of(drift: Drift) -> tuple[Json | None, Json | None]:
    if not drift.live:
        return None, drift.wanted
    return without_generated_fields(drift.live), without_generated_fields(drift.mended or drift.live)


def _as_stored(body: Json) -> Json:
    with suppress(ValueError):
        return normalised(dict(body))
    return body


def _template(workload: Json) -> object:
    return (workload.get("spec") or {}).get("template")


def _split(ref: Ref, body: Json) -> tuple[Json, Json]:
    """Split an object's fields, without its name, into the public ones and those that may hold a Secret's values."""
    metadata = {k: v for k, v in body.get("metadata", {}).items() if v and k not in ("name", "namespace")}
    fields = {k: v for k, v in body.items() if k not in ("apiVersion", "kind", "metadata")}
    fields |= {f"metadata.{key}": value for key, value in metadata.items()}
    hidden = ("data", "stringData", "metadata.annotations") if ref.kind == "Secret" else ()
    return (
        {key: value for key, value in fields.items() if key not in hidden},
        {key: value for key, value in fields.items() if key in hidden},
    )
