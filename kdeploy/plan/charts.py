"""The actions on Helm releases."""

from collections.abc import Mapping
from dataclasses import field

from kdeploy.desired.model import Addon
from kdeploy.model.charts import Place
from kdeploy.plan import actions
from kdeploy.plan.chart_changes import Install, Removal, Repair


class PrepareNamespace(actions.Action):
    """Creates a release's namespace, and gives it its labels."""

    name: str
    labels: Mapping[str, str]
    owner: Place | None = None
    """The release that has this Namespace among its objects."""

    @property
    def title(self) -> str:
        return f"prepare namespace {self.name}"


class RunsHelm(actions.Action):
    """The base of the actions that run Helm, in a container of `image`."""

    image: str

    @property
    def images(self) -> tuple[str, ...]:
        return (self.image,)


class InstallChart(RunsHelm):
    """Installs or upgrades a Helm release."""

    change: Install
    addons: tuple[Addon, ...] = field(default=(), repr=False)
    """Built-in ones, such as storage, which have to run first."""

    @property
    def title(self) -> str:
        return f"{self.change.verb} chart {self.change.release.name}"


class RepairChart(actions.Action):
    """Applies a release's deleted and edited objects again, as Helm has recorded them."""

    change: Repair

    @property
    def title(self) -> str:
        return f"repair chart {self.change.release.name}"


class RemoveChart(RunsHelm):
    """Uninstalls a Helm release."""

    change: Removal

    @property
    def title(self) -> str:
        return f"remove chart {self.change.place[1]}"
