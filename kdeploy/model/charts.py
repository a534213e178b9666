"""Helm charts and releases, as plain values."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from kdeploy.model.objects import Json, Objects, Ref

LABEL = "kdeploy.io/chart"
"""On the releases that kdeploy looks after. It holds the chart's digest."""

Place = tuple[str, str]
"""A release's namespace and name."""

Owner = Place | str | None
"""Whose mark an object in the cluster carries: a release's, an add-on's by its name, or nobody's."""


@dataclass(frozen=True)
class Package:
    """A chart's files, by their path in a working folder: `chart/...`, or one `chart.tgz`."""

    name: str
    version: str
    files: Mapping[str, bytes] = field(repr=False)

    @property
    def entry(self) -> str:
        """The folder or archive that Helm is given as the chart."""
        return next(iter(self.files)).partition("/")[0]

    @cached_property
    def digest(self) -> str:
        """A digest of the chart's file names and contents."""
        sums = (
            f"{hashlib.sha256(content).hexdigest()} {path}\n" for path, content in sorted(self.files.items())
        )
        return hashlib.sha256("".join(sums).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class HelmRelease:
    """A release that should be installed: its chart, and its values with the secrets resolved."""

    namespace: str
    name: str
    package: Package
    values: Mapping[str, Any] = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)
    """Those of the values that were given by reference, or that are secret by their name or form."""
    timeout: float
    is_network: bool = False
    namespace_labels: Mapping[str, str] = field(default_factory=dict)
    file_values: tuple[Json, ...] = field(default=(), repr=False)
    """What each document of its `values_files` holds. `values` includes them."""

    @property
    def place(self) -> Place:
        return self.namespace, self.name

    @property
    def source_digest(self) -> str:
        """A digest of what the release takes from outside the cluster file: its chart and its values files."""
        if not self.file_values:
            return self.package.digest
        return hashlib.sha256(json.dumps([self.package.digest, self.file_values]).encode()).hexdigest()


@dataclass(frozen=True)
class Drift:
    """An object of a release that someone has deleted or edited."""

    wanted: Json = field(repr=False)
    """What to apply. Fields that a controller owns have the controller's values."""
    live: Json | None = field(default=None, repr=False)
    mended: Json | None = field(default=None, repr=False)
    """What the API server would make of an edited object."""
    obstacle: str = ""
    """Why the edit cannot be undone, if it cannot."""


@dataclass(frozen=True)
class ReleaseSeen:
    """A release as Helm has recorded it. Its chart, values and status are those of its latest revision."""

    status: str
    chart: str
    version: str
    values: Mapping[str, Any] = field(repr=False)
    digest: str | None
    """None for one that kdeploy did not install."""
    revision: int = 1
    deployed_revision: int | None = None
    """The revision that works, and that a failed upgrade goes back to."""
    is_failed_install: bool = False
    """kdeploy has tried to install it, and it has never worked."""
    objects: Objects = field(default_factory=dict, repr=False)
    """Those of the deployed revision, and of the failed ones after it."""
    owners: Mapping[Ref, Owner] = field(default_factory=dict)
    """For each of `objects` that exists."""
    drift: Mapping[Ref, Drift] = field(default_factory=dict)
    unserved: frozenset[Ref] = frozenset()
    """Those of `objects` whose kind the API no longer serves."""
    created: str = ""
    """When its oldest revision was made."""

    @property
    def needs_install(self) -> bool:
        """Whether Helm has to run its install hooks, and not those of an upgrade."""
        return self.is_failed_install or self.status == "uninstalled"


@dataclass(frozen=True)
class Rendering:
    """What Helm makes of a chart and its values, and what the API server says of that."""

    objects: Objects | None = field(repr=False)
    """None if it can be rendered only at its turn, as it looks up something that the run has yet to make."""
    hooks: Objects = field(default_factory=dict, repr=False)
    crds: Objects = field(default_factory=dict, repr=False)
    """Those of the chart's `crds/` folders that have to be created or updated."""
    existing: Objects = field(default_factory=dict, repr=False)
    """Those of `objects` that the cluster has, and that are not yet the release's own."""
    at_risk: Objects = field(default_factory=dict, repr=False)
    """The live state of the hooks and StatefulSets that could take data with them."""
    refusals: Mapping[Ref, str] = field(default_factory=dict)
    """Why the API server would refuse an object."""
    unserved: frozenset[Ref] = frozenset()
    """The objects whose kind the API does not serve yet."""
    awaited_groups: frozenset[str] = frozenset()
    """API groups that the templates ask about, and that this run brings."""
