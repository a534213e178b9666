"""`etcd status` and `etcd defrag`."""

from functools import partial

from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.engine.execution import context_for, run_plan
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import changing, reading
from kdeploy.features.maintenance.running import Running
from kdeploy.model.observed import FULL
from kdeploy.model.reports import Defragmentation, EtcdMember, EtcdReport
from kdeploy.plan.defragmentation import plan_defragmentation
from kdeploy.state.model import names_with
from kdeploy.support import parallel
from kdeploy.support.errors import InputError, KdeployError, RefusedError


def status(options: RunOptions) -> EtcdReport:
    """Report each etcd member's health, version, size and alarms."""
    with reading(options, "etcd status") as session:
        return _report(Running(session))


def defragment(options: RunOptions, *, compact: bool) -> Defragmentation:
    """Defragment the members in turn, the leader last. Refuse while any member is down."""
    with changing(options, "etcd defrag") as session:
        session.check_intent()
        running = Running(session)
        before = _report(running)
        for member in (member for member in before.members if not member.healthy):
            raise RefusedError(
                "the etcd member on this node is down, so it is not safe to pause another one for "
                f"defragmentation: {member.problem}",
                code="quorum",
                node=member.node,
                remedy=f"Repair the member with `kdeploy up`, or run `kdeploy remove-node {member.node}`.",
            )
        order = [member.node for member in sorted(before.members, key=lambda member: member.leader)]
        is_full = any(FULL in member.alarms for member in before.members)
        plan = plan_defragmentation(order, compact=compact, is_full=is_full)
        result = run_plan(context_for(session, running.observations), plan).require()
        return Defragmentation(result.steps, before=before, after=_report(running))


def _report(running: Running) -> EtcdReport:
    if not (nodes := names_with(Role.ETCD, running.records.values())):
        raise InputError(
            "this cluster uses an external etcd, which kdeploy does not manage",
            remedy="Use etcdctl on the hosts of the external etcd.",
        )
    return EtcdReport(tuple(parallel.each(partial(_member_status, running), nodes)))


def _member_status(running: Running, node: str) -> EtcdMember:
    """Ask one member for its status. A failure becomes the report's `problem`."""
    observations = running.observations
    if node in observations.absent:
        return EtcdMember(node, problem=observations.absent[node].message)
    if not observations.seen[node].runs(layout.ETCD):
        return EtcdMember(node, problem="the etcd container is not running")
    client = observations.clients.etcd(node)
    try:
        reply, has_quorum = client.status(), client.is_healthy()
        member_id = reply["header"]["member_id"]
        raised = client.alarms() if has_quorum and reply.get("errors") else ()
        return EtcdMember(
            node,
            problem=None if has_quorum else "this member has no quorum",
            leader=reply.get("leader") == member_id,
            version=reply.get("version"),
            size=int(reply["dbSize"]),
            used=int(reply["dbSizeInUse"]),
            quota=client.quota(),
            alarms=tuple(alarm.kind for alarm in raised if alarm.member_id in (member_id, "0")),
        )
    except KdeployError as error:
        return EtcdMember(node, problem=error.message)
