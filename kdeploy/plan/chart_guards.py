"""Refuses, before anything changes, a release that would fail or would delete data."""

from collections.abc import Iterator

from kdeploy.desired.objects import data_loss, kinds, ownership
from kdeploy.desired.objects.data_loss import Objection
from kdeploy.model.objects import Ref
from kdeploy.model.observed import ApiSeen
from kdeploy.plan.chart_changes import ChartChanges, Install
from kdeploy.support.errors import InputError
from kdeploy.support.redaction import Redactor


def check(changes: ChartChanges, api: ApiSeen | None, *, api_restarts: bool = False) -> None:
    """Raise InputError for the first object that stands in a release's way.

    An API server that restarts in this run may then take what it refuses now.
    """
    for install in changes.installs:
        objections = (
            *_wanted_twice(install, changes),
            *_not_ours(install, api or ApiSeen()),
            *_refused(install, api_restarts),
            *_deleting_data(install),
        )
        for ref, problem, remedy in objections:
            raise InputError(
                Redactor(install.release.secrets)(f"the chart of {install.release.name}: {ref} {problem}"),
                code="bad_chart",
                remedy=f"{remedy} Nothing was changed.",
            )


def _wanted_twice(install: Install, changes: ChartChanges) -> Iterator[Objection]:
    for ref in install.after:
        others = [claimant for claimant in changes.claims[ref] if claimant != install.place]
        if others and ref not in install.before:
            yield ref, f"is also in {ownership.describe(others[0])}", "Remove the object from one of the two."


def _not_ours(install: Install, api: ApiSeen) -> Iterator[Objection]:
    """Object to adopting what neither kdeploy nor a release that has gone has left behind."""
    for ref in install.adopted:
        owner = ownership.owner_of(install.rendering.existing[ref])
        if ref in install.before:
            continue
        if isinstance(owner, tuple) and owner in api.other_releases:
            remedy = "Give the object another name in the chart's values, or uninstall the other release."
            yield ref, f"belongs to {ownership.describe(owner)}, which the cluster file does not list", remedy
        elif owner is None:
            marks = ownership.marks_of(install.place)
            label, annotations = (" ".join(map("=".join, marks[part].items())) for part in marks)
            remedy = (
                f"Delete the object, or let the release adopt it by adding the label {label} and the "
                f"annotations {annotations}."
            )
            yield ref, "exists, and belongs to no release", remedy


def _refused(install: Install, api_restarts: bool) -> Iterator[Objection]:
    for ref, cause in install.rendering.refusals.items():
        if kinds.is_immutable(cause):
            way_out = "another name" if ref.kind in kinds.NEVER_DELETED else "another name, or delete it"
            remedy = f"That field cannot change. Keep its value, or give the object {way_out}."
            yield ref, f"is refused: {cause}", remedy
        elif not api_restarts:
            yield ref, f"is refused: {cause}", "Correct the chart or its values."


def _deleting_data(install: Install) -> Iterator[Objection]:
    # The release's namespace is there by the time that Helm runs.
    namespace = Ref("v1", "Namespace", "", install.release.namespace)
    return data_loss.objections(install.after, install.hooks, {namespace: {}, **install.rendering.at_risk})
