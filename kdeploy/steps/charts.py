"""Steps that install, upgrade and uninstall Helm releases. Helm deletes nothing that the plan did not name."""

from collections.abc import Callable, Collection
from datetime import datetime
from functools import partial
from typing import TypeVar

from kdeploy.clients import handover
from kdeploy.clients.charts import helm, records
from kdeploy.clients.charts.helm import Helm, HelmError
from kdeploy.desired.objects import data_loss
from kdeploy.desired.objects.parsing import parse
from kdeploy.model.charts import Place, ReleaseSeen, Rendering
from kdeploy.model.objects import Json, Objects, Ref, short_list
from kdeploy.observe import releases
from kdeploy.plan.chart_changes import Departures, Install, cause_for_helm
from kdeploy.plan.chart_values import lost_in_takeover
from kdeploy.plan.charts import InstallChart, RemoveChart
from kdeploy.steps import chart_objects, containers, readiness
from kdeploy.steps.context import Context
from kdeploy.support.errors import KdeployError, some
from kdeploy.support.redaction import Redactor

Value = TypeVar("Value")


def install_chart(context: Context, node: str, action: InstallChart) -> None:
    """Install or upgrade a release. If an upgrade fails, go back to the revision that worked."""
    change, release = action.change, action.change.release
    program = Helm(context.host(node), action.image, context.state)
    readiness.wait_addons(context, (), action.addons, whole=True)
    _wait_for_other_helm(context, release.place, release.timeout)
    chart_objects.apply_crds(context, change)
    seen = _ask(context, partial(releases.read_release, context.api, release.place))
    if not cause_for_helm(release, seen):  # the Helm of a killed run has finished, or the API was down
        return
    chart_objects.wait_until_admitted(context, change)
    try:
        is_known = not seen and change.rendering.objects is not None
        staying = change.after if is_known else _rendered_and_checked(context, program, change, seen)
        departures = _as_planned(release.place, seen, staying, change.departures)
        for ref in change.adopted:
            _ask(context, partial(handover.give_to_release, context.api, ref, release.place))
        _free_data(context, departures.deleted)
        _run_sparing(context, program, change, seen, staying, departures)
    except HelmError as error:
        evidence = _unready_pods(context, change)
        raise KdeployError(
            f"{error.message}{evidence}\n{_roll_back(context, program, change, seen)}",
            code="chart_failed",
            remedy="Correct the chart or its values. If the release only needs more time, raise the "
            "chart's `timeout`.",
        ) from None
    _finish_departures(context, release.place, departures)


def remove_chart(context: Context, node: str, action: RemoveChart) -> None:
    """Uninstall a release that is no longer listed."""
    place, timeout = action.change.place, context.config.timeouts.addons
    _wait_for_other_helm(context, place, timeout)
    if not (seen := _ask(context, partial(releases.read_release, context.api, place))):
        return
    departures = _as_planned(place, seen, {}, action.change.departures)
    _free_data(context, departures.deleted)
    latest = _revision(context, place, seen.revision)
    _delete_unlisted(context, latest, departures.deleted)
    try:
        with records.leaving_out(context.api, latest, lambda ref: ref not in departures.deleted):
            Helm(context.host(node), action.image, context.state).uninstall(place, timeout)
    except HelmError as error:
        error.remedy = (
            "Fix whatever the release's hooks or finalizers are waiting for, then run the command again."
        )
        raise
    _finish_departures(context, place, departures)


def _rendered_and_checked(
    context: Context, program: Helm, planned: Install, seen: ReleaseSeen | None
) -> Objects:
    """Return the objects that Helm would give the release now, and stop at a loss that the plan could not see.

    Earlier steps may have changed what the chart looks up, and the API may have been down.
    """
    release = planned.release
    bodies = parse(
        _ask(context, partial(program.render, release, seen)),
        f"the chart of {release.name}",
        as_rendered=True,
    )
    objects, hooks = _ask(context, partial(records.objects_and_hooks, context.api, bodies, release.namespace))
    running = Install(release, "", seen, Rendering(objects, hooks)).hooks
    live = _ask(context, partial(context.api.existing, data_loss.at_risk(objects, running)))
    for ref, problem, remedy in data_loss.objections(objects, running, live):
        raise KdeployError(
            f"the chart of {release.name}: {ref} {problem}", code="chart_failed", remedy=remedy
        )
    if not planned.seen and (lost := lost_in_takeover(release, seen)):
        raise _not_in_plan(f"{release.name} exists, and would lose the values {some(lost)}")
    return objects


def _not_in_plan(loss: str) -> KdeployError:
    return KdeployError(
        f"{loss}, which the plan did not show",
        code="incomplete",
        remedy="Run `kdeploy plan` to review this change, then run `kdeploy up` again.",
    )


def _as_planned(place: Place, seen: ReleaseSeen | None, staying: Objects, planned: Departures) -> Departures:
    """Work out again what leaves a release, and stop if that deletes more than the plan showed."""
    departures = Departures.of(place, seen, staying, planned.moved)
    if unplanned := [ref for ref in departures.deleted if ref not in planned.deleted]:
        raise _not_in_plan(f"{place[1]} would also lose {short_list(unplanned)}")
    return departures


def _run_sparing(
    context: Context,
    program: Helm,
    change: Install,
    seen: ReleaseSeen | None,
    staying: Objects,
    departures: Departures,
) -> None:
    """Run Helm, from a revision that lacks whatever leaves the release and is not to be deleted."""
    if not seen or seen.needs_install:
        chart_objects.delete(context, departures.deleted)  # an install starts from no revision
        program.apply(change.release, seen)
        return

    def is_spared(ref: Ref) -> bool:
        return ref in seen.unserved or not (ref in staying or ref in departures.deleted)

    start = _revision(context, change.place, seen.deployed_revision or seen.revision)
    _delete_unlisted(context, start, departures.deleted)
    with records.leaving_out(context.api, start, is_spared):
        program.apply(change.release, seen)


def _roll_back(context: Context, program: Helm, change: Install, before: ReleaseSeen | None) -> str:
    """Put back the revision that worked, if there is one. Return the sentence that says what became of it."""
    place = change.place
    seen = _ask(context, partial(releases.read_release, context.api, place))
    if not seen or (before and seen.revision == before.revision):
        return "The release was not changed."
    if not (before and before.deployed_revision):
        return "The release stays as it is, marked as failed. The next `kdeploy up` tries again."
    good = _revision(context, place, before.deployed_revision)
    staying = _ask(context, partial(records.objects_of, context.api, good))
    live = _ask(context, partial(context.api.existing, data_loss.at_risk(staying, {})))
    for ref, problem, _ in data_loss.objections(staying, {}, live):
        return f"The release was not rolled back, because {ref} {problem}."
    # Only what the failed revision has made goes, or what was to go anyway.
    earlier = {*change.adopted, *before.owners} - {*change.departures.deleted}
    leaving = Departures.of(place, seen, staying, {})
    deleted = [ref for ref in leaving.deleted if ref not in earlier]
    _free_data(context, deleted)
    failed = _revision(context, place, seen.revision)
    _ask(
        context, partial(records.leave_out, context.api, failed, lambda r: not (r in staying or r in deleted))
    )
    _delete_unlisted(context, failed, deleted)
    kept = f" These were kept: {short_list(leaving.kept)}." if leaving.kept else ""
    try:
        with records.leaving_out(context.api, good, lambda _: False):  # without the hooks that hold data
            program.roll_back(change.release, before.deployed_revision)
    except HelmError as error:
        return f"The rollback has failed too: {error.message}{kept}"
    return f"The release was rolled back. The previous revision is in place.{kept}"


def _delete_unlisted(context: Context, start: Json, deleted: Collection[Ref]) -> None:
    """Delete those of the objects that only another revision lists. Helm knows only the one that it starts from."""
    listed = _ask(context, partial(records.objects_of, context.api, start)) if deleted else {}
    chart_objects.delete(context, [ref for ref in deleted if ref not in listed])


def _free_data(context: Context, deleted: Collection[Ref]) -> None:
    if freed := _ask(context, partial(handover.free_data, context.api, deleted)):
        context.control.warn(
            f"these objects are kept, though their owner is deleted: {', '.join(map(str, freed))}"
        )


def _finish_departures(context: Context, place: Place, departures: Departures) -> None:
    """Mark what has moved to another release as that one's, and name what was kept."""
    for ref, claimant in departures.moved.items():
        if isinstance(claimant, tuple):
            _ask(context, partial(handover.give_to_release, context.api, ref, claimant))
    if departures.kept:
        names = ", ".join(map(str, departures.kept))
        context.control.warn(f"no longer in the release {place[1]}, and left for you to delete: {names}")


def _unready_pods(context: Context, change: Install) -> str:
    """Say why a release's pods are not ready. That has to be asked before a rollback deletes them."""
    try:
        return Redactor(change.release.secrets)(releases.explain_release(context.api, change.place))
    except KdeployError:
        return ""


def _wait_for_other_helm(context: Context, place: Place, patience: float) -> None:
    """Wait until no other Helm works on a release. A revision that stays pending is then marked as failed."""

    def on_hosts() -> str | None:
        busy = (
            node
            for node in context.clients.api_nodes
            if containers.inspect(context.host(node), helm.CONTAINER)
        )
        return next((f"Helm is still running on {node}" for node in busy), None)

    def elsewhere() -> str | None:
        if not (history := records.history(context.api, place)):
            return None
        latest, status = history[-1], history[-1]["labels"]["status"]
        age = context.api.server_time - datetime.fromisoformat(latest["creationTimestamp"])
        if status.startswith("pending") and age.total_seconds() < patience:
            return f"its last revision is {status}"
        if status.startswith(("pending", "uninstalling")):
            records.mark_failed(context.api, latest)
        return None

    context.control.wait("Helm from an earlier run to finish", on_hosts, limit="addons")
    seconds = patience + context.config.timeouts.component
    context.control.wait(f"another Helm operation to finish with {place[1]}", elsewhere, seconds=seconds)


def _revision(context: Context, place: Place, number: int) -> Json:
    history = _ask(context, partial(records.history, context.api, place))
    return next(entry for entry in history if entry["labels"]["version"] == str(number))


def _ask(context: Context, request: Callable[[], Value]) -> Value:
    return context.control.obtain("the API to answer", request)
