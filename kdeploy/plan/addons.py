"""The phase that applies and removes add-ons."""

from kdeploy.plan import actions
from kdeploy.plan.graph import Step
from kdeploy.plan.run import Run


def apply_addons(run: Run, after: Step, charts_uninstalled: Step) -> None:
    """Apply each add-on that differs. One that goes waits for the charts that go, as they may need it."""
    api, scope = run.plan_input.observed.api, run.plan_input.scope
    add = run.graph.add if scope.only is None else run.graph.leave
    for addon in run.plan_input.desired.addons:
        unseen = "not known to be applied" if addon.objects else None
        reason = api.addon_changes.get(addon.name) if api else unseen
        if reason and not addon.rke_block and (addon.follows_nodes or not scope.membership_only):
            add(None, actions.ApplyAddon(addon), reason, after if addon.objects else charts_uninstalled)
