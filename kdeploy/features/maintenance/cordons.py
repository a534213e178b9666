"""`drain` and `uncordon`."""

from functools import partial

from kdeploy.desired.node_object import CORDONED
from kdeploy.engine.execution import context_for, run_plan
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import changing, unfinished
from kdeploy.features.maintenance import actions
from kdeploy.features.maintenance.running import Running
from kdeploy.model.results import Result
from kdeploy.observe.api import NODES
from kdeploy.plan.graph import Graph
from kdeploy.steps import drain, upgrade
from kdeploy.steps.context import Context, DrainOptions
from kdeploy.steps.dispatch import Performers
from kdeploy.support.errors import KdeployError, RefusedError

_FORCE_REMEDY = "Move these pods, or pass --force to evict them anyway."


def drain_node(options: RunOptions, name: str, draining: DrainOptions) -> Result:
    """Cordon a node and evict its pods. Without `force`, refuse the pods that `kubectl drain` would."""
    with changing(options, "drain") as session:
        running, graph = Running(session, [name]), Graph()
        context = context_for(session, running.observations, draining)
        settings = session.config.upgrade_strategy.node_drain_input
        for node in running.chosen:
            pods = session.control.retry(partial(drain.pods_on, context.api, node))
            if not draining.force and (found := upgrade.objections(context, pods, settings)):
                message = upgrade.undrainable(found).message
                raise RefusedError(message, code="drain_blocked", node=node, remedy=_FORCE_REMEDY)
            graph.add(node, actions.Evict(), "asked for", *graph.steps[-1:])
        return run_plan(context, graph.finish(), _PERFORMERS).require()


def uncordon_node(options: RunOptions, name: str) -> Result:
    """Make a cordoned node schedulable again."""
    with changing(options, "uncordon") as session:
        running, graph = Running(session, [name]), Graph()
        context = context_for(session, running.observations)
        if context.state.intent and context.state.busy_nodes.intersection(running.chosen):
            raise unfinished(context.state.intent)
        for live in session.control.retry(lambda: context.api.items(NODES)):
            if live["metadata"]["name"] in running.chosen and live["spec"].get("unschedulable"):
                graph.add(live["metadata"]["name"], actions.LiftCordon(), "asked for")
        return run_plan(context, graph.finish(), _PERFORMERS).require()


def _set_cordon(context: Context, node: str, value: bool | None) -> None:
    """Set or lift a cordon, and drop kdeploy's annotation, so that the cordon is the operator's own."""
    patch = {"metadata": {"annotations": {CORDONED: None}}, "spec": {"unschedulable": value}}
    context.api.patch(f"{NODES}/{node}", patch)


def _evict(context: Context, node: str, _: actions.Evict) -> None:
    _set_cordon(context, node, True)
    try:
        upgrade.evict(context, node, without_ssh=frozenset({node} - context.hosts.keys()))
    except KdeployError as error:
        error.message += f"\nThe node stays cordoned until you run `kdeploy uncordon {node}`."
        raise


def _lift_cordon(context: Context, node: str, _: actions.LiftCordon) -> None:
    _set_cordon(context, node, None)


_PERFORMERS: Performers = {actions.Evict: _evict, actions.LiftCordon: _lift_cordon}
