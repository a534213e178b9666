"""The releases that kdeploy installs, read from catalogue.toml."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from kdeploy.support.errors import InputError, counted

_NOTICE_DAYS = 90
_VERSION = re.compile(r"v?(\d{1,3})\.(\d{1,3})(?:\.(\d{1,3})(?:-rancher\d+(?:-\d+)?)?)?", re.ASCII)


class Version(NamedTuple):
    """A version of Kubernetes or of another program. Versions compare in release order."""

    major: int
    minor: int
    patch: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}.{self.patch}"

    @property
    def series(self) -> str:
        """The version without its patch, such as `1.34`."""
        return f"{self.major}.{self.minor}"


@dataclass(frozen=True)
class Release:
    """One minor version of Kubernetes that kdeploy can install."""

    minor: str
    version: str
    tested: tuple[str, ...]
    default: bool
    end_of_life: str = ""
    """The last day of upstream's fixes, as YYYY-MM-DD."""

    def has_ended(self, today: date) -> bool:
        """Return whether this minor version is past its end of life."""
        return self.end_of_life < today.isoformat()


@dataclass(frozen=True)
class NetworkRelease:
    """A network plugin's pinned manifest."""

    url: str
    sha256: str
    images: list[str]
    """Their `system_images` keys."""
    outdated: Sequence[str] = ()
    """Images that the manifest names, and that the catalogue's replace."""


@cache
def _data() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def releases() -> list[Release]:
    """Return every Kubernetes minor version in the catalogue, oldest first."""
    return [
        Release(
            minor,
            entry["version"],
            tuple(entry["tested"]),
            minor == _data()["default"],
            entry["end_of_life"].isoformat(),
        )
        for minor, entry in _data()["minors"].items()
    ]


def default_version() -> Version:
    """Return the Kubernetes version that a new cluster gets if its file names none."""
    return resolve(_data()["default"])


def default_expiry_warning(today: date) -> str | None:
    """Return a warning if upstream's support for the default minor has ended, or ends in under 90 days."""
    default = next(release for release in releases() if release.default)
    days_left = (date.fromisoformat(default.end_of_life) - today).days
    if days_left >= _NOTICE_DAYS:
        return None
    when = "reached" if default.has_ended(today) else f"has {counted(days_left, 'day')} left until"
    return (
        f"Kubernetes {default.minor}, the default, {when} its end of life on {default.end_of_life}; "
        "upgrade kdeploy, or give new clusters a later `kubernetes_version`"
    )


def resolve(text: str) -> Version:
    """Read `1.34`, `v1.34.3` or RKE's `v1.32.6-rancher1-1` as a version in the catalogue."""
    minors = _data()["minors"]
    supported = (
        f"Use a version from {next(iter(minors))} to {next(reversed(minors))}; `kdeploy versions` lists them."
    )
    match = _VERSION.fullmatch(text.strip())
    if not match:
        raise InputError(f"{text!r} is not a Kubernetes version", code="bad_version", remedy=supported)
    series = f"{int(match[1])}.{int(match[2])}"
    if series not in minors:
        oldest = next(iter(minors))
        if "-rancher" in text and [int(match[1]), int(match[2])] < [*map(int, oldest.split("."))]:
            supported = _rke_upgrade_advice(int(match[2]), int(oldest.partition(".")[2]))
        raise InputError(f"Kubernetes {series} is not supported", code="bad_version", remedy=supported)
    if match[3] is None:
        return resolve(minors[series]["version"])
    return Version(int(match[1]), int(match[2]), int(match[3]))


def _rke_upgrade_advice(minor: int, target: int) -> str:
    """Return advice on which RKE releases upgrade a cluster from 1.`minor` to 1.`target`."""
    upgrades = []
    for series, newest in _data()["rke"].items():
        if minor < min(newest, target):
            minor = min(newest, target)
            upgrades.append(f"to 1.{minor} with the last RKE v{series}")
    return (
        "To take over an RKE cluster of this version, first upgrade it with RKE, one minor version at a "
        f"time: {', then '.join(upgrades)}."
    )


def version_in(text: str) -> Version | None:
    """Return the first X.Y.Z version in an image tag or a program's output, or None."""
    match = re.search(r"(\d+)\.(\d+)\.(\d+)", text)
    return Version(*map(int, match.groups())) if match else None


def images(version: Version, etcd: str | None = None) -> dict[str, str]:
    """Return upstream's images for a version, by `system_images` key.

    `etcd` is a live cluster's etcd minor.
    """
    patterns = _data()["images"] | _data()["minors"][version.series]["images"]
    patch = _data()["etcd"].get(etcd) or _data()["etcd"][etcd_series(version)]
    return {key: pattern.format(version=version, etcd=patch) for key, pattern in patterns.items()}


def etcd_series(version: Version) -> str:
    """Return the minor version of etcd that goes with a Kubernetes version."""
    return str(_data()["minors"][version.series]["etcd"])


def advised_containerd(version: Version) -> list[Version]:
    """Return the oldest patch of each containerd series advised for this Kubernetes, oldest first."""
    return list(filter(None, map(version_in, _data()["minors"][version.series]["containerd"])))


def manifests(addon: str) -> dict[str, str]:
    """Return the SHA-256 of each of an add-on's pinned manifests, by URL."""
    return dict(_data()["manifests"][addon])


def network(plugin: str) -> NetworkRelease | None:
    """Return a network plugin's pinned manifest, or None for a plugin that has none."""
    entry = _data()["networks"].get(plugin)
    return NetworkRelease(**entry) if entry else None
