"""Plans Helm releases: checked before anything changes, and installed once all else is in place."""

from typing import Any

from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.desired.model import Addon
from kdeploy.desired.objects import kinds
from kdeploy.model.charts import HelmRelease, Place, ReleaseSeen
from kdeploy.plan import actions
from kdeploy.plan.graph import Graph, Step
from kdeploy.plan.inputs import PlanInput
from kdeploy.plan.stages import Stages


class RunsHelm(actions.Action):
    image: str

    @property
    def images(self) -> tuple[str, ...]:
        return (self.image,)


class CheckCharts(RunsHelm):
    verb = "check charts"
    is_preparation = True
    releases: tuple[HelmRelease, ...]
    kubernetes_version: str
    api_versions: tuple[str, ...]
    """What this run's add-ons will serve."""


class InstallChart(RunsHelm):
    release: HelmRelease
    upgrades: bool
    addons: tuple[Addon, ...] = ()
    """Built-in ones, such as storage, which have to run first."""

    @property
    def title(self) -> str:
        return f"{'upgrade' if self.upgrades else 'install'} chart {self.release.name}"


class RemoveChart(RunsHelm):
    place: Place

    @property
    def title(self) -> str:
        return f"remove chart {self.place[1]}"


def plan_charts(graph: Graph, stages: Stages, given: PlanInput) -> None:
    """Call it once the nodes and the add-ons are planned."""
    desired, api = given.desired, given.observed.api
    hosts = [record.name for record in given.staying(Role.CONTROLPLANE) if record.name in given.specs]
    if desired.charts is None or not hosts:
        return
    node, image, live = hosts[0], desired.helm_image, api.releases if api else {}
    changing = [(r, reason) for r in desired.charts if (reason := _reason(r, live.get(r.place)))]
    wanted = {release.place for release in desired.charts}
    dropped = sorted(place for place, seen in live.items() if seen.digest and place not in wanted)
    add = graph.add if given.scope.only is None else graph.leave
    if changing and given.scope.only is None:
        releases = tuple(release for release, _ in changing)
        check = CheckCharts(image, releases, given.state.kubernetes_version, _defined_by_addons(given))
        stages.checked.after(graph.add(node, check, ", ".join(r.name for r in releases), stages.pulled))

    earlier, last = list(graph.steps), stages.apis_restarted
    for place in dropped:
        last = add(node, RemoveChart(image, place), "its volumes and CRDs stay", last)
    # What a release needs of an add-on, such as storage, is still there while the release goes.
    for step in earlier if dropped else ():
        if isinstance(step.action, actions.ApplyAddon) and not step.action.addon.objects:
            step.after(last)
    is_whole = all(record.name in given.specs for record in given.membership.staying)
    builtin = tuple(addon for addon in desired.addons if is_whole and not addon.is_users)
    first = next((release for release, _ in changing if not release.is_network), None)
    for release, reason in changing:
        action = InstallChart(image, release, release.place in live, builtin if release is first else ())
        needs = [step for step in earlier if _starts_a_kubelet(step)] if release.is_network else earlier
        last = add(node, action, reason, last, *needs)
        for step in earlier if release.is_network else ():
            if isinstance(step.action, actions.Uninstall) and step.action.names == (layout.KUBE_PROXY,):
                step.after(last)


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
    """Helm uses a null to drop a chart's default, and may not keep it."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return value


def _starts_a_kubelet(step: Step) -> bool:
    return isinstance(step.action, actions.RunContainer) and step.action.container.name == layout.KUBELET


def _defined_by_addons(given: PlanInput) -> tuple[str, ...]:
    return tuple(name for addon in given.desired.addons for name in kinds.defined_by(addon.objects))
