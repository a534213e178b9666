"""The conditions behind exit 0: the cluster is usable, now."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

from kdeploy import parallel
from kdeploy.addons import engine
from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.desired.model import Addon, NodeSpec
from kdeploy.errors import KdeployError
from kdeploy.observe.api import NODES, is_held, renewed
from kdeploy.steps import containers, health
from kdeploy.steps.context import Context

_LEADER_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"


def wait_components(context: Context, specs: Collection[NodeSpec], names: Collection[str]) -> None:
    """In dependency order, so that the first to fail is the cause and not a symptom."""
    for name in (name for name in layout.CONTAINERS if name in names):

        def wait(spec: NodeSpec, name: str = name) -> None:
            health.wait_healthy(context, spec.record.name, spec.containers[name])
            if name == layout.KUBELET:
                health.wait_node_ready(context, spec.record.name)

        parallel.each(wait, [spec for spec in specs if name in spec.containers], context.config.concurrency)


def wait_controllers(context: Context, specs: Collection[NodeSpec]) -> None:
    nodes = [spec.record.name for spec in specs if Role.CONTROLPLANE in spec.record.roles]
    for name in (layout.CONTROLLER_MANAGER, layout.SCHEDULER):
        if (
            "--leader-elect=true"
            in next(spec for spec in specs if name in spec.containers).containers[name].command
        ):
            check = partial(_not_leading, context, name, nodes)
            health.wait_watching(context, f"{name} to have a leader", check, [(n, name) for n in nodes], None)

    def no_account() -> str | None:
        return (
            None
            if context.api.get("/api/v1/namespaces/default/serviceaccounts/default")
            else "it does not exist"
        )

    watched = [(node, layout.CONTROLLER_MANAGER) for node in nodes]
    health.wait_watching(context, "the default ServiceAccount", no_account, watched, None)


def wait_addons(
    context: Context, specs: Collection[NodeSpec], addons: Collection[Addon], whole: bool
) -> list[str]:
    """Returns the add-ons that cannot be expected to run yet. `whole` is false while a node is unreachable."""
    running = [addon for addon in addons if engine.workloads(addon)]
    watched = [
        (spec.record.name, name) for spec in specs for name in layout.CONTROL_PLANE if name in spec.containers
    ]
    obstacle = context.control.obtain("the API to list Nodes", lambda: _obstacle(context, whole), "component")
    pending = []
    for addon in running:
        for body in engine.workloads(addon):
            check = partial(engine.not_rolled_out, context.api, body)
            if obstacle:
                pending += [addon.name] if context.control.retry(check) else []
                continue
            try:
                health.wait_watching(
                    context, f"{addon.name} to roll out", check, watched, None, limit="addons"
                )
            except KdeployError as error:
                with suppress(KdeployError):
                    error.message += f"\n{engine.explain_pods(context.api, body)}".rstrip()
                raise
    if pending:
        context.control.warn(f"{', '.join(dict.fromkeys(pending))}: applied, but pending, because {obstacle}")
    return list(dict.fromkeys(pending))


def _obstacle(context: Context, whole: bool) -> str | None:
    if context.config.network.plugin == "none":
        return "the network plugin is `none`"
    if not whole:
        return "a node is unreachable"
    for node in context.api.items(NODES):
        # The control plane lifts its own taints as a node becomes Ready.
        taints = [t for t in node["spec"].get("taints", ()) if not t["key"].startswith("node.kubernetes.io/")]
        if not node["spec"].get("unschedulable") and all(
            taint["effect"] == "PreferNoSchedule" for taint in taints
        ):
            return None
    return "every node is tainted or cordoned"


def _not_leading(context: Context, name: str, nodes: list[str]) -> str | None:
    lease = context.api.get(f"{_LEADER_LEASES}/{name}")
    if not lease or not is_held(lease, context.api):
        return "nobody holds its lease"
    holder = lease["spec"].get("holderIdentity", "").rpartition("_")[0]
    if node := next((node for node in nodes if containers.short_name(node) == holder), None):
        start, renewal = health.started_at(context, node, name), renewed(lease)
        return (
            None
            if start and renewal and renewal >= start
            else f"an earlier {name} on {node} still holds its lease"
        )
    # The leader may be on a node that only SSH cannot reach.
    staying = (record for record in context.state.nodes if Role.CONTROLPLANE in record.roles)
    known = any(containers.short_name(record.name) == holder for record in staying)
    return None if known else f"its lease is still held by {holder or 'nobody'}"
