"""Helm charts and releases, as plain values."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

LABEL = "kdeploy.io/chart"
"""On the releases that kdeploy looks after. It holds the chart's digest."""

Place = tuple[str, str]
"""A release's namespace and name."""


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
    """Those of the values that were given by reference."""
    timeout: float
    is_network: bool = False

    @property
    def place(self) -> Place:
        return self.namespace, self.name


@dataclass(frozen=True)
class ReleaseSeen:
    """A release's latest revision."""

    status: str
    chart: str
    version: str
    values: Mapping[str, Any] = field(repr=False)
    digest: str | None
    """None for one that kdeploy did not install."""
