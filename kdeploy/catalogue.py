"""The Kubernetes versions that kdeploy installs, read from catalogue.toml."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from kdeploy.errors import InputError

_VERSION = re.compile(r"v?(\d{1,3})\.(\d{1,3})(?:\.(\d{1,3})(?:-rancher\d+(?:-\d+)?)?)?", re.ASCII)


class Version(NamedTuple):
    major: int
    minor: int
    patch: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}.{self.patch}"

    @property
    def series(self) -> str:
        return f"{self.major}.{self.minor}"


@dataclass(frozen=True)
class Release:
    """One Kubernetes minor."""

    minor: str
    version: str
    tested: tuple[str, ...]
    default: bool


@cache
def _data() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def releases() -> list[Release]:
    return [
        Release(minor, entry["version"], tuple(entry["tested"]), minor == _data()["default"])
        for minor, entry in _data()["minors"].items()
    ]


def default_version() -> Version:
    return resolve(_data()["default"])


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
            supported = f"To take the cluster over, first upgrade it to {oldest} with RKE. {supported}"
        raise InputError(f"Kubernetes {series} is not supported", code="bad_version", remedy=supported)
    if match[3] is None:
        return resolve(minors[series]["version"])
    return Version(int(match[1]), int(match[2]), int(match[3]))


def images(version: Version) -> dict[str, str]:
    """Upstream's images for a version, by their `system_images` key."""
    patterns = _data()["images"] | _data()["minors"][version.series]["images"]
    return {key: pattern.format(version=version) for key, pattern in patterns.items()}
