"""Chooses the proofs that end a run. Where nothing has changed and nothing is in doubt, they only read."""

from collections.abc import Callable, Collection
from functools import partial

from kdeploy.desired.components.declaration import Tier
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.desired.objects import placement
from kdeploy.observe.api import NODES
from kdeploy.plan import drift
from kdeploy.plan.actions import RestartNetworkPod, RunContainer
from kdeploy.plan.graph import Plan
from kdeploy.plan.inputs import PlanInput
from kdeploy.steps import network_trial, steadiness
from kdeploy.steps.context import Context
from kdeploy.steps.network_proof import NetworkProof


def due(context: Context, given: PlanInput, plan: Plan, nodes: Collection[str]) -> list[Callable[[], None]]:
    """Return the proofs for `nodes`, which are Ready. A node that was repaired is noted as `untried`."""
    if not nodes:
        return []
    changed = {step.node for step in plan.steps if step.node}.intersection(nodes)
    context.untried.update(node for node in changed if _was_damaged(given, node))
    context.untried.update(s.node for s in plan.steps if s.node and isinstance(s.action, RestartNetworkPod))
    started = (step.action for step in plan.steps if isinstance(step.action, RunContainer))
    unproven = sorted({action.container.name for action in started if not action.must_lead})
    return [
        *(partial(context.behaviours[name].prove_at_work, context) for name in unproven),
        *steadiness.proofs(context, {node: given.observed.hosts[node] for node in nodes}),
        partial(_prove_network, context, given, nodes, changed),
    ]


def _was_damaged(given: PlanInput, node: str) -> bool:
    """Whether a node that has run before had lost something that its pods need."""
    spec, host = given.specs[node], given.observed.hosts[node]
    containers = [c for c in spec.containers.values() if COMPONENTS[c.name].tier is Tier.NODE]
    found = [drift.of_container(container, host) for container in containers]
    found += [drift.of_setup(setup, host) for setup in spec.setups.values() if setup.pod_trial]
    lost_rules = drift.lost_service_rules(containers, host)
    return spec.record.joined and (lost_rules or any(f and (f.damaged or not f.running) for f in found))


def _prove_network(
    context: Context, given: PlanInput, nodes: Collection[str], changed: Collection[str]
) -> None:
    """Run the network's proof. Only the Nodes that the run has changed, or has never seen, are read again."""
    is_whole = len(nodes) == len(given.membership.staying)
    for addon in given.desired.addons if changed and is_whole else ():
        # A node is Ready before the plugin's tunnel is up.
        for daemon_set in placement.of_kind(addon.objects, "DaemonSet") if addon.is_own_network else ():
            network_trial.wait_rolled_out(context, daemon_set)
    observed = given.observed.api.nodes if given.observed.api else {}
    live = {name: observed[name] for name in nodes if name in observed and name not in changed}
    if unread := set(nodes) - live.keys():
        read = partial(context.api.named, NODES, unread, len(context.host_ids))
        live |= context.control.obtain("the API to list Nodes", read)
    NetworkProof(context, live, changed).run()
