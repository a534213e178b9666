"""Steps around a node's restarts, and the record of an upgrade."""

from functools import partial

from kdeploy.config.scheduling import NodeDrainInput
from kdeploy.desired.addons.builtin import USER_ADDONS
from kdeploy.model.observed import Json
from kdeploy.observe import rollout
from kdeploy.plan.actions import Uncordon, Vacate
from kdeploy.plan.upgrade import RecordUpgrade
from kdeploy.steps import drain, readiness
from kdeploy.steps.context import Context
from kdeploy.steps.control import StoppedError
from kdeploy.support.errors import KdeployError

_DRAIN_SETTINGS_KEY = "upgrade_strategy.node_drain_input"


def record_upgrade(context: Context, _: str, action: RecordUpgrade) -> None:
    """Save in the state how far the upgrade has come."""
    context.writer.update(lambda state: state.but(upgrade=action.upgrade))


def vacate(context: Context, node: str, action: Vacate) -> None:
    """Cordon and drain a node that stays. After a failure, uncordon it again."""
    # Restarted controllers take a while to lead. Until then, Services would go on using the evicted pods.
    readiness.wait_controllers(context, action.control_plane)
    settings = context.config.upgrade_strategy.node_drain_input

    def start() -> None:
        drain.cordon(context.api, node)
        if found := objections(context, drain.pods_on(context.api, node), settings):
            raise undrainable(found)

    try:
        context.control.obtain("the API to cordon the node", start, node)
        evict(context, node)
    except (KdeployError, StoppedError):
        drain.try_to_uncordon(context, node)
        raise


def evict(context: Context, node: str, without_ssh: frozenset[str] = frozenset()) -> None:
    """Evict a node's pods, with the timeout and grace period of `node_drain_input`."""
    settings = context.config.upgrade_strategy.node_drain_input
    drain.wait_evicted(
        context,
        [node],
        seconds=settings.timeout if context.drain.timeout is None else context.drain.timeout,
        remedy="Free capacity for these pods on other nodes, relax their PodDisruptionBudgets, or raise "
        f"`{_DRAIN_SETTINGS_KEY}.timeout`.",
        without_ssh=without_ssh,
        grace=settings.grace_period if settings.grace_period >= 0 else None,
    )


def objections(context: Context, pods: list[Json], settings: NodeDrainInput) -> list[str]:
    """Return the reasons why `kubectl drain` with these settings would refuse any of the pods.

    The pods of built-in add-ons are exempt: they keep nothing in their emptyDir volumes that they would miss.
    """
    found = {rollout.pod_path(pod): why for pod in pods if (why := objection(pod, settings))}
    for workload in rollout.live_workloads(context.api, ("Deployment",)) if found else ():
        if rollout.addon_of(workload) != USER_ADDONS:
            for pod in rollout.pods_of(context.api, workload):
                found.pop(rollout.pod_path(pod), None)
    return list(found.values())


def undrainable(objected: list[str]) -> KdeployError:
    """Return the error for a drain that these objections block."""
    return KdeployError(
        f"cannot drain the node: {'; '.join(objected[:10])}",
        code="drain_blocked",
        remedy=f"Move these pods, or change the `{_DRAIN_SETTINGS_KEY}` settings named in parentheses.",
    )


def uncordon(context: Context, node: str, _: Uncordon) -> None:
    """Lift kdeploy's cordon from a node."""
    context.control.obtain("the API to uncordon the node", partial(drain.uncordon, context, node), node)


def objection(pod: Json, settings: NodeDrainInput) -> str | None:
    """Say why `kubectl drain` with these settings would refuse a pod, or return None."""
    name = drain.pod_name(pod)
    owners = rollout.owners(pod)
    if "DaemonSet" in owners and not settings.ignore_daemonsets:
        return f"{name} belongs to a DaemonSet (`ignore_daemonsets`)"
    if not drain.must_move(pod):
        return None
    if not owners and not settings.force:
        return f"{name} has no controller (`force`)"
    if not settings.delete_local_data and any("emptyDir" in v for v in pod["spec"].get("volumes", ())):
        return f"{name} has an emptyDir volume (`delete_local_data`)"
    return None
