"""Starts or replaces a container. In a transaction, the old one stays on the host as its rollback copy."""

from contextlib import nullcontext
from functools import partial

from kdeploy.desired import layout
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.desired.model import Container
from kdeploy.plan.actions import RunContainer
from kdeploy.steps import containers, drain, health, transaction
from kdeploy.steps.context import Context
from kdeploy.steps.pod_trial import PodTrial


def run_container(context: Context, node: str, action: RunContainer) -> None:
    """Start a container in the place of any that has its name, and wait until it has proven itself."""
    container, control = action.container, context.control
    behaviour, test = context.behaviours[container.name], COMPONENTS[container.name].pod_trial
    trial = PodTrial.before_change(context, node, test) if action.trial else None
    with transaction.rolling_back_on_failure(context, node, action.transaction, trial):
        if action.cordon:
            control.obtain("the API to cordon the node", partial(drain.cordon, context.api, node), node)
        if action.replaces:
            container = behaviour.adjusted(context, node, container)
        else:
            behaviour.check_settings(context, node, container)
        _replace(context, node, action, container)
        if trial:
            trial.run()
    if action.cordon:
        control.wait(
            "the API to uncordon the node", partial(drain.uncordon, context, node), node, insist=True
        )


def _replace(context: Context, node: str, action: RunContainer, container: Container) -> None:
    behaviour = context.behaviours[container.name]
    has_previous = _set_aside(context, node, action)
    with behaviour.as_leader(context, node, container) if action.must_lead else nullcontext():
        containers.launch(context, node, container)
        if has_previous and behaviour.overlaps:
            behaviour.take_over(context, node)
            containers.stop(context.host(node), layout.previous(container.name), behaviour.stop_seconds)
        # With a container to go back to, a verdict is needed even if another step has failed meanwhile.
        health.wait_working(context, node, container, insist=has_previous, after_charts=False)
    if action.replaces:
        behaviour.wait_resumed(context, node, insist=has_previous)


def _set_aside(context: Context, node: str, action: RunContainer) -> bool:
    """Free the container's name. Return whether the host now has a previous container to roll back to."""
    host, name = context.host(node), action.container.name
    behaviour, previous = context.behaviours[name], layout.previous(name)
    if not action.replaces and (node, name) in context.vacant:
        context.vacant.remove((node, name))  # a second try has to look
        return False
    present, has_previous = containers.inspect(host, name), containers.inspect(host, previous) is not None
    if not (present or has_previous):
        return False
    # Its own probe is not asked: one late answer must not cost the wait for its peers, or the rollback.
    if running := containers.is_running(present):
        for peer in action.peers:
            health.wait_healthy(context, peer, action.container)
        behaviour.hand_over(context, node)
    with behaviour.while_stopping(context, node, successor_leads=action.must_lead):
        if has_previous:  # from an interrupted run, and so the last that worked
            containers.set_restart(host, previous, "no")
        elif running and action.transaction:
            files, copy = layout.directory(name), layout.directory(previous)
            host.root.run(f"rm -rf {copy}; mkdir -p {files}; cp -a {files} {copy}")
            # Before it stops: after a kill, a stopped container under its own name would pass for a broken one.
            containers.rename(host, name, previous, restart="no")
            has_previous = True
        if has_previous and not behaviour.overlaps:
            containers.stop(host, previous, behaviour.stop_seconds)
        containers.remove(host, name, behaviour.stop_seconds)
    return has_previous
