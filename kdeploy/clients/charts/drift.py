"""Finds the objects of a release that someone has deleted or edited.

An object that has every field of its manifest, and no edit by hand, is as it should be. For the others, a dry
run tells whether applying the manifest would change anything, since the server rewrites values such as `0.5`.
"""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from kdeploy.clients.kubernetes import ApiError, KubernetesClient
from kdeploy.desired.objects import data_loss, kinds, ownership
from kdeploy.desired.objects.parsing import normalised
from kdeploy.model.charts import Drift, Owner, Place, ReleaseSeen
from kdeploy.model.objects import Json, Ref
from kdeploy.support import parallel
from kdeploy.support.errors import TransientError

# The field managers of tools that a person edits with. Any other counts as a controller, whose fields stay.
_EDITORS = re.compile(r"kubectl|helm$|k9s|dashboard$|headlamp|node-fetch|Mozilla|curl|before-first-apply")
# It has done its work, and to create it again would repeat that.
_RUNS_ONCE = "Job"


@dataclass(frozen=True)
class _Live:
    objects: dict[Ref, Json]
    unserved: set[Ref]
    unreadable: set[Ref]
    """Their kind needs an operator that is down. That must not stop the run that would bring it back."""


def with_live_objects(
    api: KubernetesClient, releases: Mapping[Place, ReleaseSeen], others: Collection[Place]
) -> dict[Place, ReleaseSeen]:
    """Add to each release who owns its objects now, and, if it is deployed, how they have drifted.

    `others` are the cluster's other releases.
    """
    read = _read_live(api, {ref for seen in releases.values() for ref in seen.objects})
    live, unserved = read.objects, read.unserved

    def owner_of(ref: Ref) -> Owner:
        """Return an object's owner. A mark does not count if its release is gone, or has been rolled back."""
        owner = ownership.owner_of(live[ref]) if ref in live else None
        is_stale = (
            isinstance(owner, tuple)
            and owner not in others
            and (owner not in releases or ref not in releases[owner].objects)
        )
        return None if is_stale else owner

    def drift_of(place: Place, ref: Ref) -> Drift | None:
        if ref in read.unreadable:
            return None
        # A built-in kind that is not served has a newer API version, under which the object still exists.
        if owner_of(ref) not in (place, None) or (ref in unserved and not kinds.is_custom(ref)):
            return None
        return _drift(api, place, releases[place].objects[ref], live.get(ref))

    def compared(place: Place, seen: ReleaseSeen) -> ReleaseSeen:
        refs = list(seen.objects) if seen.status == "deployed" else []
        found = parallel.each(partial(drift_of, place), refs, kinds.AT_ONCE)
        return replace(
            seen,
            owners={ref: owner_of(ref) for ref in seen.objects if ref in live}
            | dict.fromkeys(read.unreadable & seen.objects.keys(), place),
            drift={ref: drift for ref, drift in zip(refs, found, strict=True) if drift},
            unserved=frozenset(unserved & seen.objects.keys()),
        )

    return {place: compared(place, seen) for place, seen in releases.items()}


def _read_live(api: KubernetesClient, refs: Collection[Ref]) -> _Live:
    """Read these objects with one request for each kind."""
    found = _Live({}, set(), set())

    def read(pair: tuple[str, str]) -> None:
        of_kind = [ref for ref in refs if (ref.version, ref.kind) == pair]
        try:
            if not (resource := api.resource(*pair)):
                found.unserved.update(of_kind)
                return
            items = api.items(f"{resource.path()}?labelSelector={ownership.MANAGED_BY}%3DHelm")
        except TransientError:
            if not kinds.is_custom(of_kind[0]):
                raise
            found.unreadable.update(of_kind)
            return
        typed = (item | {"apiVersion": pair[0], "kind": pair[1]} for item in items)
        listed = {Ref.of(item, resource.namespaced): item for item in typed}
        # An edit may have taken the label away.
        found.objects.update(listed | api.existing([ref for ref in of_kind if ref not in listed]))

    parallel.each(read, {(ref.version, ref.kind) for ref in refs}, kinds.AT_ONCE)
    return found


def _drift(api: KubernetesClient, place: Place, manifest: Json, live: Json | None) -> Drift | None:
    """Compare an object with its manifest. Return None if applying that would change nothing."""
    wanted = ownership.as_helm_applies(manifest, place)
    with suppress(ValueError):
        wanted = normalised(wanted)
    if live is None:
        return None if wanted["kind"] == _RUNS_ONCE else Drift(wanted)
    wanted.pop("status", None)
    wanted = deepcopy(wanted)
    entries = live["metadata"].get("managedFields", ())
    editors = {entry["manager"] for entry in entries if _EDITORS.match(entry["manager"])}
    for entry in (entry for entry in entries if entry["manager"] not in editors):
        _take_live_values(wanted, live, entry.get("fieldsV1", {}))
    # An addition to a field that is replaced whole, such as a selector, shows only in a dry run.
    if editors <= {ownership.HELM_MANAGER} and _includes(live, wanted):
        return None
    try:
        mended = api.apply(wanted, dry_run=True, manager=ownership.HELM_MANAGER)
    except (ApiError, TransientError) as error:
        # A webhook that is down must not stop the run that would bring it back.
        if isinstance(error, TransientError) and "webhook" not in error.message:
            raise
        return Drift(wanted, live, obstacle=error.message) if isinstance(error, ApiError) else None
    if _content(mended) == _content(live):
        return None
    return Drift(
        wanted,
        live,
        mended,
        "that would delete PersistentVolumeClaims" if data_loss.scales_claims_away(live, mended) else "",
    )


def _includes(live: Any, wanted: Any) -> bool:
    """Return whether a live value has all that the wanted one says. The server drops empty values."""
    if isinstance(wanted, dict) and isinstance(live, dict):
        return all(_includes(live.get(key), value) for key, value in wanted.items())
    if isinstance(wanted, list) and isinstance(live, list):
        return len(live) == len(wanted) and all(map(_includes, live, wanted))
    return wanted is None or live == wanted or (live is None and not wanted)


def _take_live_values(wanted: Any, live: Any, fields: Json) -> None:
    """Give the wanted value the live one's content, in each field that a set of managed fields lists."""
    for name, inner in fields.items():
        kind, _, key = name.partition(":")
        if (
            kind == "f"
            and isinstance(wanted, dict)
            and isinstance(live, dict)
            and key in wanted
            and key in live
        ):
            if inner:
                _take_live_values(wanted[key], live[key], inner)
            else:
                wanted[key] = live[key]
        elif kind == "k" and isinstance(wanted, list) and isinstance(live, list):
            _take_live_values(_item(wanted, json.loads(key)), _item(live, json.loads(key)), inner)


def _item(items: list[Any], identity: Json) -> Json | None:
    """Find a list's entry by its identifying fields. A manifest may leave one to its default, such as `protocol`."""
    return next((item for item in items if all(item.get(k, v) == v for k, v in identity.items())), None)


def _content(live: Json) -> Json:
    """Return an object without what the server keeps about it."""
    marks = {"labels": ownership.labels(live), "annotations": ownership.annotations(live)}
    return {key: value for key, value in live.items() if key != "status"} | {"metadata": marks}
