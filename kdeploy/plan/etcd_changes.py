"""Decides what has to happen to etcd's members, and refuses whatever would cost the quorum."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from kdeploy.config import Role
from kdeploy.desired.layout import ETCD
from kdeploy.model.observed import CORRUPT, Member, Observed, has_quorum, member_name, peer_url
from kdeploy.plan import drift
from kdeploy.plan.drift import Drift
from kdeploy.plan.inputs import PlanInput
from kdeploy.state.model import NodeRecord
from kdeploy.support.errors import RefusedError

RECOVER = (
    "Bring the missing etcd hosts back online. If they are permanently lost, "
    "`kdeploy etcd recover --from NAME` rebuilds etcd from a surviving member's data."
)
RESTORE = "Restore a snapshot with `kdeploy etcd snapshot-restore`; `kdeploy etcd snapshot-list` shows them."


@dataclass(frozen=True)
class Leaver:
    """A member that is to be removed."""

    node: str
    member: Member
    data_loss: str | None = None
    """Why its data cannot be kept, if it leaves only to join again."""

    @property
    def is_voting(self) -> bool:
        return self.member.healthy and not self.member.learner

    @property
    def reason(self) -> str:
        if self.member.learner:
            return "an earlier attempt to join etcd was interrupted"
        return self.data_loss or (
            "no longer an etcd node" if self.member.healthy else "the node's etcd member is down"
        )


@dataclass(frozen=True)
class EtcdChanges:
    """What a run does to etcd. Members are named by their nodes."""

    founders: tuple[NodeRecord, ...] = ()
    kept: tuple[str, ...] = ()
    """The members that stay, and whose hosts answer."""
    healthy: tuple[str, ...] = ()
    repairs: Mapping[str, Drift] = field(default_factory=dict)
    """Members that are down. They start together."""
    restarts: Mapping[str, Drift] = field(default_factory=dict)
    """Healthy members whose container differs."""
    restarts_first: bool = False
    """The API cannot work, or reach them, until they have restarted."""
    new_addresses: Mapping[str, str] = field(default_factory=dict)
    early_leavers: tuple[Leaver, ...] = ()
    """Dead or damaged members that are in the way of a join, a restart or the end of an alarm."""
    joiners: tuple[NodeRecord, ...] = ()
    late_leavers: tuple[Leaver, ...] = ()
    """Members that go once their pods have moved and no API server uses them."""
    copies: tuple[str, ...] = ()
    """The nodes that have a member once the joins are over."""
    changes_endpoints: bool = False
    """The API servers get another list of members."""
    held: tuple[str, ...] = ()

    @property
    def live_leavers(self) -> list[Leaver]:
        return [leaver for leaver in self.late_leavers if leaver.is_voting and not leaver.data_loss]


def etcd_changes(plan_input: PlanInput) -> EtcdChanges:
    """Compare etcd's members with the nodes that should have one."""
    if plan_input.desired.external_etcd:
        return EtcdChanges()
    if plan_input.state.etcd_cluster_id is None:
        return EtcdChanges(founders=tuple(plan_input.staying(Role.ETCD)))
    return _with_quorum(plan_input) if plan_input.observed.members else _without_quorum(plan_input)


def refuse_in_doubt(observed: Observed) -> None:
    """Raise the reason why etcd could not be asked, if there is one."""
    if doubt := observed.etcd_doubt:
        raise RefusedError(doubt.message, code=doubt.code, node=doubt.node, remedy=doubt.remedy)


def _without_quorum(plan_input: PlanInput) -> EtcdChanges:
    """The member list cannot be read, so the only safe change is to start members that have their data."""
    hosts, records = plan_input.observed.hosts, plan_input.staying(Role.ETCD)
    wanted = {record.name for record in records}
    with_data = {name for name, host in hosts.items() if host.has_etcd_data}
    if with_data - wanted or _loses_an_etcd_node(plan_input):
        refuse_in_doubt(plan_input.observed)
        raise quorum_refusal("etcd has no quorum, so no member can be removed")
    known = [r for r in (*records, *plan_input.membership.replaced) if Role.ETCD in r.roles]
    expected = ({record.name for record in known if record.joined} or wanted) | with_data
    if len(with_data) <= len(expected) // 2:
        refuse_in_doubt(plan_input.observed)
        missing = ", ".join(sorted(expected - with_data))
        refusal = quorum_refusal(f"etcd has no quorum: {missing} did not answer or lost its data")
        if not with_data and expected <= hosts.keys():
            refusal.remedy = RESTORE
        raise refusal
    kept = tuple(record.name for record in records if record.name in with_data)
    held = tuple(f"joining {name} to etcd" for name in sorted(wanted - with_data) if name in hosts)
    return EtcdChanges(kept=kept, repairs=_differing(plan_input, kept), held=held)


def _with_quorum(plan_input: PlanInput) -> EtcdChanges:
    hosts, alarms = plan_input.observed.hosts, plan_input.observed.alarms
    members, leavers = _staying_and_leaving(plan_input)
    answering = [record for record in plan_input.staying(Role.ETCD) if record.name in hosts]
    healthy = sorted(name for name, member in members.items() if member.healthy)
    joiners, held_joins = _joiners(answering, members, hosts.keys())

    live = [leaver for leaver in leavers if leaver.is_voting and not leaver.data_loss]
    # A damaged member still votes, so it goes after those that do not.
    lost = sorted((leaver for leaver in leavers if leaver not in live), key=lambda leaver: leaver.is_voting)
    _require_quorum_throughout(plan_input, members, lost, joiners, live)

    kept = [record for record in answering if record.name in members]
    new_addresses = {r.name: r.ip for r in kept if members[r.name].peer_url != peer_url(r.ip)}
    differing = _differing(plan_input, [record.name for record in kept])
    working = {name: found for name, found in differing.items() if name in healthy and found.running}
    restarts = {} if plan_input.scope.membership_only else working
    # Unless it is in the way, even a dead member stays until its node's drain has succeeded.
    early = lost if joiners or restarts or alarms else []

    copies = (*members, *(record.name for record in joiners), *(leaver.node for leaver in live))
    # Killed in a restart, so few members would have no quorum, and without one nobody may leave.
    has_former_member = any(
        name not in copies and host.has_etcd_data and drift.installed(ETCD, host)
        for name, host in hosts.items()
    )
    is_shrinking = live or has_former_member or _loses_an_etcd_node(plan_input)
    is_too_small = is_shrinking and len(copies) <= 2 and not new_addresses
    held_restarts = [f"restarting etcd on {name}" for name in restarts if is_too_small]
    # A working member announces its new address only after its restart.
    new_addresses = {
        name: ip for name, ip in new_addresses.items() if name in restarts or name not in working
    }
    return EtcdChanges(
        kept=tuple(record.name for record in kept),
        healthy=tuple(healthy),
        repairs={name: found for name, found in differing.items() if name not in working},
        restarts={} if is_too_small else restarts,
        restarts_first=bool(alarms or new_addresses) or not plan_input.has_ready_api_server,
        new_addresses=new_addresses,
        early_leavers=tuple(early),
        joiners=tuple(joiners),
        late_leavers=tuple(leaver for leaver in (*lost, *live) if leaver not in early),
        copies=copies,
        changes_endpoints=bool(joiners or leavers) or _loses_an_etcd_node(plan_input),
        held=(*held_joins, *held_restarts),
    )


def _staying_and_leaving(plan_input: PlanInput) -> tuple[dict[str, Member], list[Leaver]]:
    """Split the members into those that stay, by node, and those that go. A stranger's member is in neither."""
    membership, wanted = plan_input.membership, plan_input.staying(Role.ETCD)
    records = (*membership.everyone, *membership.replaced)
    staying: dict[str, Member] = {}
    leavers: list[Leaver] = []
    for member in plan_input.observed.members:
        if not (owner := next((r for r in records if member.belongs_to(r.name, r.ip)), None)):
            continue
        # A learner is a join that was cut short; it starts over.
        if owner not in wanted or member.learner:
            leavers.append(Leaver(owner.name, member))
        elif data_loss := _data_loss_reason(plan_input.observed, owner.name, member):
            leavers.append(Leaver(owner.name, member, data_loss))
        else:
            staying[owner.name] = member
    return staying, leavers


def _joiners(
    answering: Sequence[NodeRecord], members: Mapping[str, Member], reached: Collection[str]
) -> tuple[list[NodeRecord], list[str]]:
    """Return the nodes that join now, and the joins that are held back."""
    missing = [record for record in answering if record.name not in members]
    # etcd itself takes no new member while it has one that is down.
    if any(not member.healthy and name not in reached for name, member in members.items()):
        return [], [f"joining {record.name} to etcd" for record in missing]
    return missing, []


def _data_loss_reason(observed: Observed, node: str, member: Member) -> str | None:
    """Say why a member's data cannot be kept. One whose files were deleted runs on, and passes every probe."""
    if not (host := observed.hosts.get(node)):
        return None
    if not host.has_etcd_data:
        return "its data is gone"
    if host.etcd_damage:
        return f"its data is damaged: {host.etcd_damage}"
    is_corrupt = any((alarm.member_id, alarm.kind) == (member.id, CORRUPT) for alarm in observed.alarms)
    return "etcd reports that its data is corrupt" if is_corrupt else None


def _require_quorum_throughout(
    plan_input: PlanInput,
    staying: Mapping[str, Member],
    lost: Sequence[Leaver],
    joiners: Sequence[NodeRecord],
    live: Sequence[Leaver],
) -> None:
    """Play the changes through in their order, and refuse the first that would leave no quorum."""
    hosts = plan_input.observed.hosts
    # Members that are only stopped start before any leaves, and each removal checks the quorum again.
    stopped = [member for name, member in staying.items() if name in hosts and not hosts[name].runs(ETCD)]
    gone = [leaver.member for leaver in lost]
    members = [
        replace(member, healthy=True) if member in stopped else member
        for member in plan_input.observed.members
        if member not in gone
    ]
    if damaged := next((leaver for leaver in lost if leaver.is_voting), None):
        _require_intact_quorum(members, damaged, hosts.keys())
    members += [Member(record.host_id, record.name, "", healthy=True) for record in joiners]
    for leaver in live:
        members.remove(leaver.member)
        if not has_quorum(members):
            up = sum(member.healthy for member in members)
            message = (
                f"removing this node's etcd member would leave {up} of {len(members)} members up: no quorum"
            )
            raise quorum_refusal(message, leaver.node)


def _require_intact_quorum(intact: list[Member], damaged: Leaver, reached: Collection[str]) -> None:
    names = {member_name(node) for node in reached}
    if not (has_quorum(intact) and any(member.healthy and member.name in names for member in intact)):
        raise RefusedError(
            f"its etcd member still runs, but {damaged.data_loss}, and the other members have no quorum without it",
            code="etcd_damaged",
            node=damaged.node,
            remedy="If any etcd hosts are down, bring them back online. Otherwise export what you need "
            "with kubectl now, because the member stops working at its next restart or snapshot. "
            f"{RESTORE}",
        )


def _differing(plan_input: PlanInput, nodes: Sequence[str]) -> dict[str, Drift]:
    specs, hosts = plan_input.specs, plan_input.observed.hosts
    return {
        name: found
        for name in nodes
        if (found := drift.of_container(specs[name].containers[ETCD], hosts[name]))
    }


def _loses_an_etcd_node(plan_input: PlanInput) -> bool:
    return any(Role.ETCD in record.roles for record in plan_input.membership.leaving)


def quorum_refusal(message: str, node: str | None = None) -> RefusedError:
    return RefusedError(message, code="quorum", node=node, remedy=RECOVER)
