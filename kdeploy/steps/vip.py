"""Moves `api_vip` off a host before its API server stops."""

from kdeploy.desired import access, layout
from kdeploy.desired.components import api_server
from kdeploy.model.events import Notice
from kdeploy.steps import containers
from kdeploy.steps.context import Context
from kdeploy.support.errors import KdeployError

_LEASE = f"/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/{access.VIP_LEASE}"
_HANDOVER_SECONDS = 20


def move_away(context: Context, node: str) -> None:
    """Move `api_vip` to another host, if this node holds it and another can take it.

    kube-vip gives its lease up when it stops. It starts again as a follower, once another has taken over.
    """
    host = context.host(node)
    if not (context.config.api_vip and _runs_kube_vip(context, node) and _lease_holder(context) == node):
        return
    others = (other for other in context.clients.api_nodes if other != node)
    if not any(
        _runs_kube_vip(context, n) and context.clients.is_healthy(n, api_server.PROBE) for n in others
    ):
        return

    def moved() -> str | None:
        return "no other host holds the virtual IP yet" if _lease_holder(context) in (None, node) else None

    containers.stop(host, layout.KUBE_VIP)
    try:
        context.control.wait(
            "another host to take over `api_vip`", moved, node, seconds=_HANDOVER_SECONDS, insist=True
        )
    finally:
        containers.start(host, layout.KUBE_VIP)
    context.control.emit(Notice(f"`api_vip` has moved to {_lease_holder(context)}", node))


def _runs_kube_vip(context: Context, node: str) -> bool:
    return containers.is_running(containers.inspect(context.host(node), layout.KUBE_VIP))


def _lease_holder(context: Context) -> str | None:
    """Return the node that holds kube-vip's lease, or None if none does or the API cannot say."""
    try:
        return (context.api.get(_LEASE) or {}).get("spec", {}).get("holderIdentity") or None
    except KdeployError:
        return None
