"""Puts the changes of releases and of the user's manifests in one order, by what each object needs.

Whatever needs nothing goes as it always would: removals, then the manifests, then the charts in their list's
order. What is deleted goes in reverse: after all that used it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from kdeploy.desired.objects import needs
from kdeploy.desired.objects.needs import Need
from kdeploy.model.objects import Objects, Ref
from kdeploy.plan.chart_changes import ChartChanges, Install, Removal, Repair

Subject = TypeVar("Subject", covariant=True)
ReleaseChange = Install | Repair | Removal


@dataclass(frozen=True)
class Wave:
    """Those objects of the user's manifests that one step applies and deletes."""

    applied: tuple[Ref, ...]
    deleted: tuple[Ref, ...]
    is_awaited: bool = False
    """A release waits for its deletions."""


@dataclass(frozen=True, eq=False)
class _Task(Generic[Subject]):
    """A release's change, or one object's. It waits for every pending task that provides one of its needs."""

    subject: Subject
    needs: set[Need] = field(default_factory=set)
    provides: set[Need] = field(default_factory=set)


def ordered(
    charts: ChartChanges, applied: Objects, deleted: Sequence[Ref], unserved: Collection[Ref]
) -> list[Wave | ReleaseChange]:
    """Return the releases' changes, and the manifests' in waves, in the order in which they run.

    `unserved` are the objects of kinds that neither the API nor any CRD of this run has.
    """
    releases = [_release_task(change, unserved) for change in (*charts.removals, *charts.listed)]
    # Nothing waits for an object that is there already. A release's namespace is made before all else.
    present = {Ref("v1", "Namespace", "", change.release.namespace) for change in charts.listed}
    for install in charts.installs:
        present.update(install.adopted, install.seen.owners if install.seen else ())
    for task in releases:
        task.provides.difference_update(needs.of_object(ref) for ref in present)
    applies = [_object_task(ref, {ref: body}, unserved) for ref, body in applied.items()]
    deletes = [_deletion_task(ref) for ref in deleted]
    order: list[Wave | ReleaseChange] = []
    while releases or applies or deletes:
        ready = [task for task in releases if not _unmet(task, (*releases, *applies, *deletes))]
        to_apply, to_delete = _free(applies, releases), _free(deletes, releases)
        awaited = [task for task in to_delete if any(task.provides & release.needs for release in releases)]
        # The old goes after the new is there, unless a release is waiting for it to go.
        to_delete = to_delete if len(to_apply) == len(applies) else awaited
        if (to_apply or to_delete) and not (ready and isinstance(ready[0].subject, Removal)):
            order.append(Wave(_subjects(to_apply), _subjects(to_delete), bool(awaited)))
            applies = [task for task in applies if task not in to_apply]
            deletes = [task for task in deletes if task not in to_delete]
        else:
            chosen = _next_release(releases, ready, (*releases, *applies, *deletes))
            order.append(chosen.subject)
            releases.remove(chosen)
    return order


def _next_release(
    waiting: Sequence[_Task[ReleaseChange]],
    ready: Sequence[_Task[ReleaseChange]],
    pending: Sequence[_Task[object]],
) -> _Task[ReleaseChange]:
    """Choose a removal that can go, or else the list's first release, after whatever that waits for.

    No other release overtakes it, as the list's order may stand for needs that no object shows.
    """
    if ready and isinstance(ready[0].subject, Removal):
        return ready[0]
    chain: list[_Task[object]] = [min(waiting, key=lambda task: isinstance(task.subject, Removal))]
    for task in chain:
        chain += [other for other in pending if other not in chain and task.needs & other.provides]
    awaited = [task for task in waiting if task in chain]
    # Where all wait for each other, take one that at least has its kinds.
    return min(
        awaited, key=lambda t: (t not in ready, any(need[0] == "group" for need in _unmet(t, pending)))
    )


def _unmet(task: _Task[object], pending: Collection[_Task[object]]) -> set[Need]:
    return {need for other in pending if other is not task for need in task.needs & other.provides}


def _free(tasks: Sequence[_Task[Ref]], releases: Sequence[_Task[ReleaseChange]]) -> list[_Task[Ref]]:
    """Return the objects that wait for no release, directly or through another object."""
    lacking = {need for release in releases for need in release.provides}
    free = list(tasks)
    while blocked := [task for task in free if task.needs & lacking]:
        lacking |= {need for task in blocked for need in task.provides}
        free = [task for task in free if task not in blocked]
    return free


def _subjects(tasks: Sequence[_Task[Ref]]) -> tuple[Ref, ...]:
    return tuple(task.subject for task in tasks)


def _object_task(ref: Ref, objects: Objects, unserved: Collection[Ref]) -> _Task[Ref]:
    return _Task(ref, needs.needed_by(objects, unserved), needs.provided_by(objects))


def _deletion_task(ref: Ref) -> _Task[Ref]:
    stub = {ref: ref.stub()}
    return _Task(ref, _unused(needs.provided_by(stub)), _unused(needs.needed_by(stub)) | _gone(stub))


def _release_task(change: ReleaseChange, unserved: Collection[Ref]) -> _Task[ReleaseChange]:
    """Work out what a release's change waits for, and what waits for it."""
    if isinstance(change, Repair):
        return _Task(change, needs.needed_by(change.after), needs.provided_by(change.after))
    before = change.seen.objects if change.seen else {}
    deleted = {ref: before[ref] for ref in change.departures.deleted}
    named = {need for need in needs.needed_by(before) if need[0] == "object"}
    # It deletes a thing once nothing uses that. Once it is done, its old objects use nothing.
    wants = _unused(needs.provided_by(deleted))
    gives = _unused(needs.needed_by(deleted) | named) | _gone(deleted)
    if isinstance(change, Removal):
        defined = {need for need in needs.provided_by(before) if need[0] == "group"}
        return _Task(change, wants | _unused(defined | needs.groups_run_by(before)), gives)
    rendering = change.rendering
    gives |= needs.provided_by({**change.after, **rendering.crds})
    gives |= {needs.ANY_OPERATOR} if rendering.objects is None else set()
    if change.release.is_network:  # nothing else can run without it
        return _Task(change, set(), gives)
    wants |= needs.needed_by({**change.hooks, **change.after}, unserved)
    wants |= {("group", group) for group in rendering.awaited_groups}
    recreated = [ref for ref in rendering.existing if ref not in change.adopted]
    return _Task(change, wants | _gone(recreated), gives)


def _unused(used: Collection[Need]) -> set[Need]:
    """Turn needs around: what used a thing provides that it is unused, and what deletes it needs that."""
    return {("unused", *need) for need in used if need[0] in ("object", "group")}


def _gone(refs: Collection[Ref]) -> set[Need]:
    """Return the need for these objects to be deleted, which a release has that creates them anew."""
    return {("gone", str(ref)) for ref in refs}
