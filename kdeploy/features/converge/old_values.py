"""Decides which of a release's old values a plan may show. What was secret when it was applied stays masked."""

from collections.abc import Iterator
from typing import Any

from kdeploy.config.secret_keys import secrets_among_values
from kdeploy.model.charts import HelmRelease, ReleaseSeen
from kdeploy.model.objects import Json
from kdeploy.model.results import MASK
from kdeploy.state import history
from kdeploy.state.model import State
from kdeploy.support.yaml_reader.values import typed

KeyPath = tuple[str | int, ...]


def masked(state: State | None, release: HelmRelease, seen: ReleaseSeen | None) -> tuple[Json, list[str]]:
    """Return the values that a release has, with each secret masked. Also return the secrets, old and new.

    A value is public if the file has it now or a revision records it in the clear. One from a values file, or
    from before a takeover, is judged by its name and form, as it would be in the cluster file.
    """
    secrets = list(release.secrets)
    if not seen:
        return {}, secrets
    entries = [
        chart
        for revision in (state.history if state else ())
        for chart in history.recording_of(revision).settings.get("charts") or ()
        if chart["name"] == release.name
    ]
    recorded = [leaf for chart in entries for leaf in _leaves(typed(chart.get("values") or {}))]
    public = {str(value) for _, value in (*recorded, *_leaves(release.values))}
    in_cluster_file = {path[:length] for path, _ in recorded for length in range(1, len(path) + 1)}
    has_other_source = not seen.digest or any(chart.get("values_files") for chart in entries)
    suspect = set(secrets_among_values(seen.values))

    def visit(value: Any, path: KeyPath) -> Any:
        if isinstance(value, dict):
            return {key: visit(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [visit(item, (*path, index)) for index, item in enumerate(value)]
        is_harmless = has_other_source and path not in in_cluster_file and str(value) not in suspect
        if isinstance(value, bool | None) or str(value) in public or is_harmless:
            return value
        secrets.append(str(value))
        return MASK

    return visit(seen.values, ()), secrets


def _leaves(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, key))
    else:
        yield path, value
