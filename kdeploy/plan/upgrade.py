"""The phases that record how far a new Kubernetes version has come."""

from kdeploy.plan import actions
from kdeploy.plan.graph import Step
from kdeploy.plan.run import Run
from kdeploy.state.model import Upgrade


class RecordUpgrade(actions.RecordsStage):
    verb = "record version"
    upgrade: Upgrade | None


def record_api_version(run: Run, after: Step) -> Step | None:
    """Record that every API server has the new version. From this step on, the upgrade cannot be withdrawn."""
    state = run.plan_input.state
    if not (run.plan_input.upgrading and state.upgrade):
        return None
    action = RecordUpgrade(state.upgrade.but(api_servers=state.kubernetes_version))
    return run.graph.add(None, action, f"every API server runs {state.kubernetes_version}", after)


def record_end(run: Run) -> None:
    """Record that the upgrade is over, if this run leaves no node behind."""
    graph, plan_input, state = run.graph, run.plan_input, run.plan_input.state
    reaches_all = all(r.name in plan_input.specs or not r.joined for r in plan_input.membership.staying)
    if state.upgrade and reaches_all and not (graph.held or graph.left or plan_input.scope.membership_only):
        reason = f"every node runs {state.kubernetes_version}"
        graph.add(None, RecordUpgrade(None), reason, graph.everything_so_far())
