"""Compares a release's values with those that Helm has recorded."""

from collections.abc import Iterator, Mapping
from typing import Any

from kdeploy.model.charts import HelmRelease, ReleaseSeen


def are_equal(one: Any, other: Any) -> bool:
    """Return whether Helm sees two values as the same. It keeps every number as a float."""
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(are_equal(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(are_equal, one, other))
    if isinstance(one, bool) or isinstance(other, bool):
        return one is other
    if isinstance(one, int | float) and isinstance(other, int | float):
        return float(one) == float(other)
    return bool(one == other)


def lost_in_takeover(wanted: HelmRelease, seen: ReleaseSeen | None) -> list[str]:
    """List the keys that someone else's release has, and that the cluster file does not give it."""
    if not seen or seen.digest or seen.status == "uninstalled":
        return []
    return list(missing_keys(seen.values, wanted.values))


def missing_keys(had: Mapping[str, Any], has: Mapping[str, Any]) -> Iterator[str]:
    """Yield the dotted name of each value that was there and no longer is."""
    for key, value in had.items():
        if isinstance(value, Mapping) and isinstance(inner := has.get(key, {}), Mapping):
            yield from (f"{key}.{missing}" for missing in missing_keys(value, inner))
        elif key not in has:
            yield key
