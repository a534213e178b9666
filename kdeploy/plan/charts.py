"""The phases for Helm releases: checked before anything changes, and installed once all else is in place."""

from kdeploy.desired.model import Addon
from kdeploy.desired.objects import kinds
from kdeploy.model.charts import HelmRelease, Place
from kdeploy.plan import actions
from kdeploy.plan.graph import ByNode, Step
from kdeploy.plan.run import Run


class RunsHelm(actions.Action):
    """The base of the actions that run Helm, in a container of `image`."""

    image: str

    @property
    def images(self) -> tuple[str, ...]:
        return (self.image,)


class CheckCharts(RunsHelm):
    """Renders charts without installing them, to find errors early."""

    verb = "check charts"
    is_preparation = True
    releases: tuple[HelmRelease, ...]
    kubernetes_version: str
    api_versions: tuple[str, ...]
    """What this run's add-ons will serve."""


class InstallChart(RunsHelm):
    """Installs or upgrades a Helm release."""

    release: HelmRelease
    upgrades: bool
    addons: tuple[Addon, ...] = ()
    """Built-in ones, such as storage, which have to run first."""

    @property
    def title(self) -> str:
        return f"{'upgrade' if self.upgrades else 'install'} chart {self.release.name}"


class RemoveChart(RunsHelm):
    """Uninstalls a Helm release."""

    place: Place

    @property
    def title(self) -> str:
        return f"remove chart {self.place[1]}"


def check_charts(run: Run, after: Step) -> Step:
    """Render the charts that change, so that a broken one stops the run before it changes anything."""
    plan_input, releases = run.plan_input, tuple(release for release, _ in run.charts.changing)
    if not releases or plan_input.scope.only is not None:
        return after
    served = tuple(name for addon in plan_input.desired.addons for name in kinds.defined_by(addon.objects))
    action = CheckCharts(plan_input.desired.helm_image, releases, plan_input.state.kubernetes_version, served)
    return run.graph.add(run.charts.node, action, ", ".join(release.name for release in releases), after)


def uninstall_charts(run: Run, last: Step) -> Step:
    """Uninstall the releases that are no longer listed, one after another."""
    for place in run.charts.dropped:
        last = _add(
            run, RemoveChart(run.plan_input.desired.helm_image, place), "its volumes and CRDs stay", last
        )
    return last


def install_charts(run: Run, last: Step, restarted: Step, started: ByNode) -> Step | None:
    """Install and upgrade releases in their order. Return the network's step, if there is one.

    The network needs only the kubelets. The other releases wait for every earlier phase.
    """
    if not run.charts.changing:
        return None
    plan_input, everything = run.plan_input, run.graph.everything_so_far()
    desired, live = plan_input.desired, plan_input.observed.api.releases if plan_input.observed.api else {}
    is_whole = all(record.name in plan_input.specs for record in plan_input.membership.staying)
    to_await = tuple(addon for addon in desired.addons if is_whole and not addon.is_users)
    network = None
    for release, reason in run.charts.changing:
        upgrades = release.place in live
        if release.is_network:
            action = InstallChart(desired.helm_image, release, upgrades)
            last = network = _add(run, action, reason, last, restarted, *started.values())
        else:
            action = InstallChart(desired.helm_image, release, upgrades, to_await)
            last, to_await = _add(run, action, reason, last, everything), ()
    return network


def _add(run: Run, action: RunsHelm, reason: str, *needs: Step) -> Step:
    """Add a Helm step. Releases belong to no node, so `--limit` leaves them for a later run."""
    add = run.graph.add if run.plan_input.scope.only is None else run.graph.leave
    return add(run.charts.node, action, reason, *needs)
