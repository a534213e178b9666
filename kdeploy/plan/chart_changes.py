"""Finds the Helm releases that have to be installed, upgraded or uninstalled."""

from dataclasses import dataclass
from typing import Any

from kdeploy.config import Role
from kdeploy.model.charts import HelmRelease, Place, ReleaseSeen
from kdeploy.plan.inputs import PlanInput


@dataclass(frozen=True)
class ChartChanges:
    node: str | None = None
    """Where Helm runs. None if it has nothing to do."""
    changing: tuple[tuple[HelmRelease, str], ...] = ()
    """Each with its reason."""
    dropped: tuple[Place, ...] = ()


def chart_changes(plan_input: PlanInput) -> ChartChanges:
    """Compare the wanted releases with those that the cluster has."""
    wanted, api = plan_input.desired.charts, plan_input.observed.api
    servers = plan_input.specs_with(Role.CONTROLPLANE)
    if wanted is None or not servers:
        return ChartChanges()
    live, places = api.releases if api else {}, {release.place for release in wanted}
    changing = tuple((r, reason) for r in wanted if (reason := _reason(r, live.get(r.place))))
    dropped = tuple(sorted(place for place, seen in live.items() if seen.digest and place not in places))
    return ChartChanges(servers[0].record.name, changing, dropped) if changing or dropped else ChartChanges()


def _reason(wanted: HelmRelease, seen: ReleaseSeen | None) -> str | None:
    package = wanted.package
    if not seen:
        return f"{package.name} {package.version}"
    if seen.status != "deployed":
        return f"its last revision is {seen.status}"
    if (seen.chart, seen.version) != (package.name, package.version):
        return f"from {seen.chart} {seen.version} to {package.name} {package.version}"
    if _without_nulls(seen.values) != _without_nulls(wanted.values):
        return "its values differ"
    if seen.digest != package.digest:
        return "the chart's files differ" if seen.digest else "kdeploy takes it over"
    return None


def _without_nulls(value: Any) -> Any:
    """Drop the nulls from values. Helm uses one to unset a chart's default, and may not keep it."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return value
