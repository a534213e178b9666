"""The phases that change objects in the API: built-in add-ons, the user's manifests and Helm releases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from kdeploy.plan import actions
from kdeploy.plan.charts import InstallChart, PrepareNamespace, RemoveChart, RepairChart
from kdeploy.plan.graph import ByNode, Step
from kdeploy.plan.run import Run
from kdeploy.plan.user_objects import Entry


@dataclass(frozen=True)
class Begun:
    """How far the user's objects have come before any release is installed."""

    cleared: Step
    """The releases have their namespaces, and those that could go first are gone."""
    remaining: list[Entry]


def begin_user_objects(run: Run, after: Step) -> Begun:
    """Add the steps that come before the first release: namespaces, removals and the manifests that need none."""
    first = list(takewhile(lambda e: not isinstance(e.action, InstallChart | RepairChart), run.user_objects))
    last = cleared = after
    for entry in first:
        last = _add(run, entry, last)
        if isinstance(entry.action, PrepareNamespace | RemoveChart):
            cleared = last
    return Begun(cleared, run.user_objects[len(first) :])


def apply_builtin_addons(
    run: Run, after: Step, charts_removed: Step, pulls: Mapping[str, Sequence[Step]]
) -> None:
    """Apply each built-in add-on that differs, once the nodes have its images.

    One that goes waits for the charts that go, as they may need it.
    """
    api, scope = run.plan_input.observed.api, run.plan_input.scope
    for addon in run.plan_input.desired.addons:
        unseen = "new" if addon.objects else None
        change = api.addon_changes.get(addon.name) if api else unseen
        if (
            change
            and not (addon.is_users or addon.rke_block)
            and (addon.follows_nodes or not scope.membership_only)
        ):
            needs = (after, *pulls.get(addon.name, ())) if addon.objects else (charts_removed,)
            _add(run, Entry(actions.ApplyAddon(addon), str(change)), *needs)


def finish_user_objects(run: Run, begun: Begun, restarted: Step, started: ByNode) -> Step | None:
    """Add the releases, and the manifests that need them, in their order. Return the network's step, if any.

    The network needs only the kubelets. All else waits for every earlier phase.
    """
    if not begun.remaining:
        return None
    plan_input, everything = run.plan_input, run.graph.everything_so_far()
    is_whole = all(record.name in plan_input.specs for record in plan_input.membership.staying)
    to_await = tuple(addon for addon in plan_input.desired.addons if is_whole and not addon.is_users)
    last, network = begun.cleared, None
    for entry in begun.remaining:
        match entry.action:
            case InstallChart(change=change) | RepairChart(change=change) if change.release.is_network:
                last = network = _add(run, entry, last, restarted, *started.values())
            case InstallChart() as action:
                last = _add(run, replace(entry, action=replace(action, addons=to_await)), last, everything)
                to_await = ()
            case _:
                last = _add(run, entry, last, everything)
    return network


def _add(run: Run, entry: Entry, *needs: Step) -> Step:
    """Add a step. These objects belong to no node, so `--limit` leaves them for a later run."""
    add = run.graph.add if run.plan_input.scope.only is None else run.graph.leave
    return add(run.charts.node if entry.action.images else None, entry.action, entry.reason, *needs)
