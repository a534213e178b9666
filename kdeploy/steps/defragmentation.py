"""Compacts etcd, and defragments its members."""

from kdeploy.desired import layout
from kdeploy.plan.defragmentation import CompactEtcd, Defragment
from kdeploy.steps.context import Context
from kdeploy.steps.etcd import wait_for_quorum


def compact(context: Context, _: str, __: CompactEtcd) -> None:
    """Drop every revision but the present one."""
    view = wait_for_quorum(context)
    context.clients.etcd(next(iter(view.nodes.values()))).compact(context.config.timeouts.component)


def defragment(context: Context, node: str, _: Defragment) -> None:
    """Defragment one member, with all members healthy before and after."""

    def check() -> str | None:
        down = [other for other in context.clients.etcd_nodes if not context.clients.etcd(other).is_healthy()]
        return f"the member on {down[0]} is not healthy" if down else None

    context.control.wait("every etcd member to be healthy", check, node)
    context.behaviours[layout.ETCD].hand_over(context, node)
    context.clients.etcd(node).defragment(context.config.timeouts.component)
    context.control.wait("every etcd member to be healthy", check, node, insist=True)
