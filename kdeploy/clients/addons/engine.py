"""Compares add-ons with the cluster, applies them, and prunes what they no longer have.

Server-side apply tracks who set each field, and a field that anyone else changes or removes stops being ours.
So an object is as wanted if it carries the digest of its manifest, and we own the fields that we owned after
applying it. That needs only metadata, and no knowledge of how the API server defaults and rewrites values.
"""

import re
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from kdeploy.clients import handover
from kdeploy.clients.addons import records
from kdeploy.clients.addons.dry_run import Outlook, RejectedError, refusals
from kdeploy.clients.addons.records import LABEL, Record
from kdeploy.clients.kubernetes import FIELD_MANAGER, ApiError, KubernetesClient, UnknownKindError
from kdeploy.desired.model import WHOLE, Addon, Portion, digest, merged
from kdeploy.desired.objects import kinds, placement
from kdeploy.desired.objects.ownership import ADDON_DIGEST
from kdeploy.model.objects import AddonChange, Ref
from kdeploy.model.observed import Json
from kdeploy.support import parallel
from kdeploy.support.errors import TransientError

_INTERNAL_METADATA_KEYS = (ADDON_DIGEST, LABEL, "deprecated.daemonset.template.generation")
# Kinds in which a program only reports on itself.
_STATUS_CRD_NAME = re.compile(r"^\w+(statuses|states)\.")
# The API servers learn of a changed webhook or policy a moment later.
_ADMISSION_DELAY_SECONDS = 10
# The default add-ons have about this many kinds, so they are read in one round trip.
LISTS_AT_ONCE = 12


@dataclass(frozen=True)
class _Difference:
    """How an add-on's objects differ from those in the cluster."""

    wanted: Mapping[Ref, Json]
    missing: list[Ref]
    changed: list[Ref]
    dropped: list[Ref]
    kept: list[Ref]
    """Those of `dropped` that are not deleted."""
    unserved: frozenset[Ref]


def describe_changes(api: KubernetesClient, addons: Sequence[Addon]) -> dict[str, AddonChange]:
    """Compare add-ons with the cluster. Return how each one differs that does, by its name."""
    objects = (body for addon in addons for body in addon.objects)
    recorded, live = parallel.together(lambda: records.read_all(api), lambda: _read_live(api, objects))

    def change(addon: Addon) -> AddonChange:
        found = _compare(api, addon, recorded.get(addon.name, {}), live)
        return AddonChange(
            missing={ref: found.wanted[ref] for ref in found.missing},
            changed={ref: found.wanted[ref] for ref in found.changed},
            deleted=tuple(ref for ref in found.dropped if ref not in found.kept),
            kept=tuple(found.kept),
            unserved=found.unserved,
            new_images=frozenset() if addon.is_users else _new_images(api, found),
        )

    return {addon.name: found for addon in addons if (found := change(addon))}


def _new_images(api: KubernetesClient, found: _Difference) -> frozenset[str]:
    """Return the images that the missing and changed workloads are to run, and do not run now."""
    missing, changed = (
        placement.of_kind((found.wanted[ref] for ref in refs), *placement.WORKLOADS)
        for refs in (found.missing, found.changed)
    )
    live = filter(None, parallel.each(lambda body: api.get(api.path_of(body)), changed))
    wanted = frozenset(image for body in (*missing, *changed) for image in placement.images_of(body))
    return wanted.difference(*map(placement.images_of, live))


def preview(api: KubernetesClient, addon: Addon) -> dict[Ref, tuple[Json | None, Json | None]]:
    """Return each object that would change, as it is and as it would be. None stands for no object."""
    found = _compare(api, addon, records.read(api, addon.name), _read_live(api, addon.objects))

    def versions(ref: Ref) -> tuple[Json | None, Json | None]:
        wanted = found.wanted[ref]
        if not (api.resource(ref.version, ref.kind) and (live := api.get(api.path_of(wanted)))):
            return None, wanted
        try:
            # Only the server knows its defaults, and which fields a new manifest gives up.
            applied = api.apply(_with_label_and_digest(wanted, addon.name), dry_run=True)
        except (ApiError, TransientError):
            applied = merged(live, wanted)
        return without_generated_fields(live), without_generated_fields(applied)

    refs = [*found.missing, *found.changed]
    deleted = {ref: (ref.stub(), None) for ref in found.dropped if ref not in found.kept}
    return {**dict(zip(refs, parallel.each(versions, refs, kinds.AT_ONCE), strict=True)), **deleted}


def without_generated_fields(live: Json) -> Json:
    """Return an object without the fields that the server and kdeploy add for their own use."""
    metadata = {
        part: {
            key: value
            for key, value in live["metadata"].get(part, {}).items()
            if key not in _INTERNAL_METADATA_KEYS
        }
        for part in ("labels", "annotations")
    }
    return {key: value for key, value in live.items() if key != "status"} | {"metadata": metadata}


class Application:
    """Applies one add-on. After a TransientError, `run` resumes where it stopped."""

    def __init__(self, api: KubernetesClient, addon: Addon, portion: Portion = WHOLE) -> None:
        self._api, self._addon, self._portion = api, addon, portion
        self._record: Record = {}
        self._todo: dict[Ref, Json] = {}
        self._difference: _Difference | None = None
        self._admission_changed_at: float | None = None
        self._awaited: list[Json] = []

    def run(self) -> list[Ref]:
        """Apply the changed objects stage by stage, and prune those that the add-on no longer has.

        Return the objects that left the add-on and were not deleted.
        """
        found = self._difference = self._difference or self._begin()
        dropped = [ref for ref in found.dropped if ref not in self._portion.postponed]
        deleted = [ref for ref in dropped if ref not in found.kept and ref not in self._portion.to_charts]
        # A webhook that is on its way out would otherwise judge the very change that drops it.
        for ref in deleted:
            if ref.kind in kinds.GATEKEEPERS:
                self._prune(ref)
                self._admission_changed_at = self._admission_changed_at or time.monotonic()
        for stage, refs in groupby(sorted(self._todo, key=kinds.stage), key=kinds.stage):
            if stage:
                self._require_prerequisites()
            failures = [error for error in parallel.attempt_each(self._apply, refs, kinds.AT_ONCE) if error]
            if any(_is_admission_failure(error.message) for error in failures):
                self._update_admission_first(found, failures[0].message)
            if failures:
                raise min(failures, key=lambda error: isinstance(error, TransientError))
        freed = handover.free_data(self._api, deleted) if self._addon.is_users else []
        remaining = [ref for ref in sorted(deleted, key=kinds.stage, reverse=True) if self._prune(ref)]
        if remaining and self._portion.awaits_deletions:
            raise TransientError(f"{remaining[0]} is being deleted")
        staying = (*found.wanted, *self._portion.postponed)
        records.write(self._api, self._addon.name, {r: self._record[r] for r in staying if r in self._record})
        return [*(ref for ref in dropped if ref in found.kept and ref not in self._portion.to_charts), *freed]

    def rehearse(self) -> tuple[Record, _Difference]:
        """Compare the add-on with the cluster, and return its record and the difference. Nothing is changed.

        Raises RejectedError for the first of the user's objects that the server would refuse.
        """
        api, addon = self._api, self._addon
        record = records.read(api, addon.name)
        found = _compare(api, addon, record, _read_live(api, addon.objects) if record else {})
        due = (ref for ref in (*found.missing, *found.changed) if not self._portion.postpones(ref))
        self._todo = {ref: found.wanted[ref] for ref in due}
        if addon.is_users:
            stamped = {ref: _with_label_and_digest(body, addon.name) for ref, body in self._todo.items()}
            applied = {*self._todo, *self._portion.applied_by_charts}
            known = [*addon.awaits, *addon.objects]
            outlook = Outlook(known, applied, found.dropped, self._portion.follows_unknown_objects)
            for refusal in refusals(api, stamped, outlook):
                raise refusal
        return record, found

    def _update_admission_first(self, found: _Difference, refusal: str) -> None:
        """Apply changed admission webhooks and policies now, as their old settings have refused an object.

        They normally come last. Raises TransientError while the API servers may not have seen the change.
        """
        for ref in found.changed:
            if ref.kind in kinds.GATEKEEPERS and ref in self._todo:
                self._apply(ref)
                self._admission_changed_at = time.monotonic()
        if (
            self._admission_changed_at
            and time.monotonic() - self._admission_changed_at < _ADMISSION_DELAY_SECONDS
        ):
            raise TransientError(refusal)

    def _begin(self) -> _Difference:
        """Do the dry run, and record the objects that are about to be applied."""
        api, addon = self._api, self._addon
        record, found = self.rehearse()
        self._awaited = _prerequisites(list(self._todo.values()), [*addon.awaits, *addon.objects])
        self._record = record | dict.fromkeys(self._todo, "")
        if self._record.keys() != record.keys():
            # Recorded first, so that an object that an interrupted run made can still be pruned.
            records.write(api, addon.name, self._record)
        for ref in self._portion.from_charts & self._todo.keys():
            handover.take_from_release(api, ref)
        return found

    def _require_prerequisites(self) -> None:
        """Raise TransientError until the Namespaces and CRDs that the objects need are ready for use."""
        while self._awaited:
            body = self._awaited[-1]
            if not kinds.is_ready_for_use(self._api.get(self._api.path_of(body)) or {}):
                raise TransientError(f"{body['kind']} {body['metadata']['name']} is not ready for use")
            self._awaited.pop()

    def _apply(self, ref: Ref) -> None:
        try:
            live = self._api.apply(_with_label_and_digest(self._todo[ref], self._addon.name))
        except TransientError as error:
            raise TransientError(f"{ref}: {error.message}") from error
        except ApiError as error:
            if kinds.is_too_early(error.message) or self._may_be_served_soon(ref, error):
                raise TransientError(f"{ref}: {error.message}") from error
            raise RejectedError(ref, error) from error
        self._record[ref] = _owned_fields_digest(live["metadata"]) + _run_mark(self._todo[ref])
        del self._todo[ref]

    def _may_be_served_soon(self, ref: Ref, error: ApiError) -> bool:
        """Return whether the error only means that the server does not serve the object's kind yet."""
        if not isinstance(error, UnknownKindError):
            return error.status == 404 and "could not find the requested resource" in error.message
        return kinds.may_be_served_soon(ref, [*self._addon.awaits, *self._addon.objects])

    def _prune(self, ref: Ref) -> bool:
        """Delete an object that has left the add-on, if it still has the add-on's label. Return whether it had."""
        metadata = (self._api.live(ref) or {}).get("metadata", {})
        # Without our label it was made anew by hand, or now belongs to another add-on.
        if metadata.get("labels", {}).get(LABEL) != self._addon.name:
            return False
        unchanged = {key: metadata[key] for key in ("uid", "resourceVersion")}
        options = {"preconditions": unchanged, "propagationPolicy": "Background"}
        self._api.delete(self._api.path_of(ref.stub()), options)
        return True


def _compare(api: KubernetesClient, addon: Addon, record: Record, live: Mapping[Ref, Json]) -> _Difference:
    """Work out which of an add-on's objects are missing, changed or dropped. `live` has their metadata."""
    scopes = kinds.scopes_of([*addon.awaits, *addon.objects])
    unserved: set[tuple[str, str]] = set()

    def ref_of(body: Json) -> Ref:
        version, kind = body["apiVersion"], body["kind"]
        if (key := (version.rpartition("/")[0], kind)) in scopes:
            return Ref.of(body, scopes[key])
        if (version, kind) not in unserved and (resource := api.resource(version, kind)):
            return Ref.of(body, resource.namespaced)
        unserved.add((version, kind))
        return Ref.of(body, "namespace" in body["metadata"])

    def differs(ref: Ref) -> bool:
        metadata = live[ref]
        return (
            metadata.get("annotations", {}).get(ADDON_DIGEST) != digest(wanted[ref])
            or metadata["labels"][LABEL] != addon.name
            or record.get(ref, "").partition(" ")[0] != _owned_fields_digest(metadata)
        )

    def has_run(ref: Ref) -> bool:
        mark = _run_mark(wanted[ref])
        return bool(mark) and record.get(ref, "").endswith(mark)

    wanted = {ref_of(body): body for body in addon.objects}
    # A kind that was not served when its object was recorded has no known scope there.
    known = {*wanted, *(ref.without_namespace() for ref in wanted if ref.namespace == "default")}
    unscoped = {ref.without_namespace() for ref in wanted if not ref.namespace}
    dropped = [ref for ref in record if ref not in known and ref.without_namespace() not in unscoped]
    kept = [ref for ref in dropped if ref.kind in kinds.NEVER_DELETED]
    if kept and addon.leaves_nothing and not any(_is_in_use(api, ref, record) for ref in kept):
        kept = []
    return _Difference(
        wanted,
        missing=[ref for ref in wanted if ref not in live and not has_run(ref)],
        changed=[ref for ref in wanted if ref in live and differs(ref)],
        dropped=dropped,
        kept=kept,
        unserved=frozenset(ref for ref in wanted if (ref.version, ref.kind) in unserved),
    )


def _is_in_use(api: KubernetesClient, ref: Ref, record: Record) -> bool:
    """Return whether a CRD has objects that neither the add-on nor its controllers have made."""
    if (
        ref.kind != kinds.CRD
        or _STATUS_CRD_NAME.search(ref.name)
        or not (crd := api.get(api.path_of(ref.stub())))
    ):
        return False
    spec = crd["spec"]
    version = f"{spec['group']}/{next(v['name'] for v in spec['versions'] if v['storage'])}"
    listed = api.metadata(f"/apis/{version}/{spec['names']['plural']}")
    return any(
        Ref(version, spec["names"]["kind"], m.get("namespace", ""), m["name"]) not in record for m in listed
    )


def _read_live(api: KubernetesClient, objects: Iterable[Json]) -> dict[Ref, Json]:
    """Read the metadata of kdeploy's objects of these kinds, with one request for each kind."""

    def read(pair: tuple[str, str]) -> dict[Ref, Json]:
        resource = api.resource(*pair)
        listed = api.metadata(f"{resource.path()}?labelSelector={LABEL}") if resource else []
        return {Ref(*pair, item.get("namespace", ""), item["name"]): item for item in listed}

    pairs = dict.fromkeys((body["apiVersion"], body["kind"]) for body in objects)
    return {ref: item for found in parallel.each(read, pairs, LISTS_AT_ONCE) for ref, item in found.items()}


def _prerequisites(objects: Sequence[Json], candidates: Iterable[Json]) -> list[Json]:
    """Return the Namespaces and CRDs among `candidates` that the objects cannot be created without."""
    namespaces = {body["metadata"].get("namespace") for body in objects}
    return [
        candidate
        for candidate in candidates
        if (candidate["kind"] == "Namespace" and candidate["metadata"]["name"] in namespaces)
        or (candidate["kind"] == kinds.CRD and any(kinds.defines(candidate, body) for body in objects))
    ]


def _run_mark(body: Json) -> str:
    """Return the suffix that records that a self-deleting Job has run, or empty text for other objects.

    Such a Job takes its digest annotation with it, so the record keeps the digest.
    """
    return f" {digest(body)}" if kinds.deletes_itself(body) else ""


def _is_admission_failure(message: str) -> bool:
    return any(text in message for text in ("failed calling webhook", "denied the request", "denied request"))


def _with_label_and_digest(body: Json, addon: str) -> Json:
    """Return the object with the add-on's label and its manifest's digest added."""
    metadata = body["metadata"]
    marks = {
        "labels": metadata.get("labels", {}) | {LABEL: addon},
        "annotations": metadata.get("annotations", {}) | {ADDON_DIGEST: digest(body)},
    }
    return body | {"metadata": metadata | marks}


def _owned_fields_digest(metadata: Json) -> str:
    """Return a digest of the set of fields that kdeploy owns by server-side apply."""
    ours = (entry for entry in metadata.get("managedFields", ()) if entry["manager"] == FIELD_MANAGER)
    return digest(sorted(_field_paths(next((e["fieldsV1"] for e in ours if e["operation"] == "Apply"), {}))))


def _field_paths(fields: Json) -> list[str]:
    return [f"{name}/{path}" for name, children in fields.items() for path in _field_paths(children)] or [""]
