"""Ends the alarms under which etcd refuses writes."""

from functools import partial

from kdeploy.clients.etcd import EtcdClient
from kdeploy.model.observed import CORRUPT, FULL
from kdeploy.plan.actions import ClearEtcdAlarms
from kdeploy.steps.context import Context
from kdeploy.steps.etcd import wait_for_quorum
from kdeploy.support.errors import KdeployError

# With less room than a fifth of the quota, or than this, the next large writes would bring the alarm back.
_MIN_FREE_BYTES = 8 * 2**20


def clear_alarms(context: Context, _: str, __: ClearEtcdAlarms) -> None:
    """Disarm etcd's alarms, after making room if it is full. Raise an error if a member is still corrupt."""
    view = wait_for_quorum(context)
    # The leader last, since a member answers nothing while it is defragmented.
    clients = [context.clients.etcd(view.nodes[key]) for key in sorted(view.nodes, key=view.leader.__eq__)]
    for alarm in view.alarms:
        if alarm.kind == CORRUPT and alarm.member_id in ("0", *(member.id for member in view.members)):
            raise KdeployError(
                "etcd's members disagree about their data, and kdeploy cannot repair that by replacing a member",
                code="etcd_damaged",
                remedy="Bring back any etcd host that is down, or restore a snapshot with "
                "`kdeploy etcd snapshot-restore`.",
            )
    if any(alarm.kind == FULL for alarm in view.alarms):
        _make_room(context, clients)
    for alarm in view.alarms:
        context.control.obtain("etcd to clear its alarm", partial(clients[-1].disarm, alarm))


def require_writable(context: Context) -> None:
    """Raise an error if etcd has an alarm.

    The probes do not show that: a full etcd passes them, so that a larger quota can be rolled out.
    """
    if not (context.state.etcd_cluster_id and context.clients.etcd_nodes):
        return
    if alarms := wait_for_quorum(context).alarms:
        raise KdeployError(
            f"etcd refuses writes: it has raised the alarm {alarms[0].kind}",
            code="etcd_full" if alarms[0].kind == FULL else "etcd_damaged",
            remedy="Run `kdeploy up` again. It clears the alarm, or tells you what to do first.",
        )


def _make_room(context: Context, clients: list[EtcdClient]) -> None:
    """Compact and defragment etcd if it is near its quota. Raise an error if that is not enough."""
    if not any(map(_is_near_quota, clients)):
        return
    timeout = context.config.timeouts.component
    clients[-1].compact(timeout)
    for client in clients:
        client.defragment(timeout)
    for client in filter(_is_near_quota, clients):
        size, quota = client.size(), client.quota()
        raise KdeployError(
            f"etcd is full: after compaction and defragmentation it still holds {size / 2**20:.0f} MiB, "
            f"and its quota is {quota / 2**20:.0f} MiB",
            code="etcd_full",
            node=client.node,
            remedy=f'Set `quota-backend-bytes: "{2 * max(size, quota) + _MIN_FREE_BYTES}"` under '
            "`services.etcd.extra_args`, or delete objects. Then run `kdeploy up`.",
        )


def _is_near_quota(client: EtcdClient) -> bool:
    quota = client.quota()
    return quota - client.size() < max(quota // 5, _MIN_FREE_BYTES)
