"""Which versions of containerd are safe and supported. From containerd's RELEASES.md and its advisories."""

from collections.abc import Collection
from datetime import date

from kdeploy.catalogue import Version, advised_containerd

OLDEST_USABLE = Version(1, 6, 0)
ADVISORY = "CVE-2026-53488"
"""A label in an image runs a command on the host, as root."""
# The first patch of each series that has the fix. Later series have it from their start.
_FIXED_IN = {"1.7": 33, "2.0": 10, "2.1": 9, "2.2": 5, "2.3": 2}
# 1.6 ended before the fix, so it is vulnerable like every version below this one.
_FIRST_FIXED = Version(1, 7, _FIXED_IN["1.7"])
# A series that is not listed is newer than these, and counts as supported.
_END_OF_LIFE = {
    "1.6": date(2025, 8, 23),
    "1.7": date(2026, 9, 30),
    "2.0": date(2027, 3, 31),
    "2.1": date(2026, 7, 3),
    "2.2": date(2026, 11, 6),
    "2.3": date(2028, 4, 30),
}
RECOMMENDED = Version(2, 3, _FIXED_IN["2.3"])
"""The oldest safe patch of the long-term series."""
_FIRST_TO_PIN_IMAGES = Version(1, 6, 22)


def is_vulnerable(found: Version, backports: Collection[str]) -> bool:
    """Return whether this version has the vulnerability ADVISORY.

    `backports` are the advisories that its package's changelog names as fixed.
    """
    return found < _fixed_version(found) and ADVISORY not in backports


def _fixed_version(found: Version) -> Version:
    """Return the first version with the fix in this version's series, or else in a later one."""
    return max(found._replace(patch=_FIXED_IN.get(found.series, 0)), _FIRST_FIXED)


def faults(found: Version, backports: Collection[str], kubernetes: Version, today: date) -> list[str]:
    """Return what is wrong with a containerd, the gravest first. Each text follows `containerd X.Y.Z`."""
    if found < OLDEST_USABLE:
        return ["is too old"]
    problems = []
    if is_vulnerable(found, backports):
        fixed = _fixed_version(found)
        problems.append(f"lets an image run commands on the host ({ADVISORY}, fixed in {fixed})")
    if _END_OF_LIFE.get(found.series, today) < today:
        problems.append("is past its end of life")
    advised = next((version for version in advised_containerd(kubernetes) if version[:2] >= found[:2]), found)
    if found < advised:
        problems.append(f"is older than the {advised} that is advised for Kubernetes {kubernetes.series}")
    if found < _FIRST_TO_PIN_IMAGES:
        problems.append("lets the kubelet garbage-collect images that came from a bundle")
    return problems
