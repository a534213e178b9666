"""Plans etcd: founding it, repairing it, and changing its members one at a time without losing quorum."""

from collections.abc import Sequence
from dataclasses import replace

from kdeploy.config import Role
from kdeploy.desired.layout import ETCD
from kdeploy.model.observed import CORRUPT, FULL, Member, Observed, has_quorum, member_name, peer_url
from kdeploy.plan import actions, drift, rolling
from kdeploy.plan.graph import Graph, Step
from kdeploy.plan.inputs import PlanInput
from kdeploy.plan.stages import Stages
from kdeploy.state.model import NodeRecord
from kdeploy.support.errors import RefusedError

RECOVER = (
    "Bring the missing etcd hosts back. If they are gone for good, "
    "`kdeploy etcd recover --from NAME` rebuilds etcd from a surviving member's data."
)

RESTORE = "Restore a snapshot with `kdeploy etcd snapshot-restore`; `kdeploy etcd snapshot-list` shows them."

Leaver = tuple[str, Member]


def quorum_refusal(message: str, node: str | None = None) -> RefusedError:
    return RefusedError(message, code="quorum", node=node, remedy=RECOVER)


def refuse_in_doubt(observed: Observed) -> None:
    if doubt := observed.etcd_doubt:
        raise RefusedError(doubt.message, code=doubt.code, node=doubt.node, remedy=doubt.remedy)


class EtcdPlanner:
    def __init__(self, graph: Graph, stages: Stages, given: PlanInput) -> None:
        self._graph, self._stages, self._given = graph, stages, given
        self._hosts = given.observed.hosts
        self._wanted = given.staying(Role.ETCD)
        self._answering = [record for record in self._wanted if record.name in self._hosts]
        self._loses_an_etcd_node = any(Role.ETCD in record.roles for record in given.membership.leaving)
        self._ruined: dict[str, str] = {}
        """By member ID, why its data cannot be kept."""
        self.changes_members = False
        self.live_leavers: list[str] = []

    def plan(self) -> None:
        if self._given.desired.external_etcd:
            return
        if self._given.state.etcd_cluster_id is None:
            self._found()
        elif self._given.observed.members:
            self._reconcile()
        else:
            self._regain_quorum()

    def _found(self) -> None:
        """No API server has started yet, so there is no data, and every attempt begins afresh."""
        graph, stages = self._graph, self._stages
        cleared = graph.milestone("earlier attempts cleared", stages.saved)
        for name, host in self._hosts.items():
            if ETCD in host.containers:
                step = graph.add(
                    name, actions.Uninstall((ETCD,)), "an earlier attempt did not finish", stages.saved
                )
                cleared.after(step.after(stages.claimed.get(name)))
        founders = {record.name: self._given.specs[record.name].containers[ETCD] for record in self._wanted}
        started = [
            graph.add(
                name,
                actions.FoundEtcd(spec, tuple(self._wanted)),
                "new cluster",
                cleared,
                stages.claimed[name],
            )
            for name, spec in founders.items()
        ]
        # A host runs root commands one at a time, and everything else waits for etcd.
        stages.claimed.update(zip(founders, started, strict=True))
        stages.etcd_grown.after(
            graph.add(None, actions.FormEtcd(tuple(founders.items())), "new cluster", *started)
        )

    def _regain_quorum(self) -> None:
        """The member list cannot be read, so the only safe change is to start members that have their data."""
        wanted = {record.name for record in self._wanted}
        with_data = {name for name, host in self._hosts.items() if host.has_etcd_data}
        if with_data - wanted or self._loses_an_etcd_node:
            refuse_in_doubt(self._given.observed)
            raise quorum_refusal("etcd has no quorum, so no member can be removed")
        records = [r for r in (*self._wanted, *self._given.membership.replaced) if Role.ETCD in r.roles]
        expected = ({record.name for record in records if record.joined} or wanted) | with_data
        if len(with_data) <= len(expected) // 2:
            refuse_in_doubt(self._given.observed)
            missing = ", ".join(sorted(expected - with_data))
            refusal = quorum_refusal(f"etcd has no quorum: {missing} did not answer or lost its data")
            if not with_data and expected <= self._hosts.keys():
                refusal.remedy = RESTORE
            raise refusal
        self._graph.held += [
            f"joining {name} to etcd" for name in sorted(wanted - with_data) if name in self._hosts
        ]
        startable = [record for record in self._answering if record.name in with_data]
        self._stages.etcd_grown.after(self._repair(startable, healthy=set(), moving={})[0])

    def _reconcile(self) -> None:
        members = list(self._given.observed.members)
        kept, leavers = self._sort(members)
        joiners = [record for record in self._answering if record.name not in kept]
        dead = [leaver for leaver in leavers if leaver[1].learner or not leaver[1].healthy]
        # These still vote, so they go after the ones that do not.
        doomed = [leaver for leaver in leavers if leaver not in dead and leaver[1].id in self._ruined]
        dead += doomed
        live = [leaver for leaver in leavers if leaver not in dead]
        healthy = {name for name, member in kept.items() if member.healthy}
        stuck = [name for name in kept if name not in healthy and name not in self._hosts]
        if stuck and joiners:
            # etcd itself takes no new member while it has one that is down.
            self._graph.held += [f"joining {record.name} to etcd" for record in joiners]
            joiners = []
        # Members that are only stopped start before any leaves, and each removal checks the quorum again.
        stopped = [m for name, m in kept.items() if name in self._hosts and not self._hosts[name].runs(ETCD)]
        repaired = [replace(m, healthy=True) if m in stopped else m for m in members]
        if doomed:
            self._require_intact_quorum(
                [m for m in repaired if all(m != gone for _, gone in dead)], doomed[0]
            )
        self._prove_quorum(repaired, dead, joiners, live)

        running = [record for record in self._answering if record.name in kept]
        moving = {
            record.name: record.ip for record in running if kept[record.name].peer_url != peer_url(record.ip)
        }
        last, restarts = self._repair(running, healthy, moving)
        donor = self._donor(sorted(healthy), live)
        # Unless it is in the way, even a dead member stays until its node's drain has succeeded.
        alarms = self._given.observed.alarms
        if joiners or restarts or alarms:
            last, dead = self._leave(dead, donor, last), []
        for record in joiners:
            join = actions.JoinEtcd(self._given.specs[record.name].containers[ETCD], record.ip)
            snapshot = self._snapshot(donor, f"before {record.name} joins", last)
            claimed = self._stages.claimed[record.name]
            last = self._graph.add(record.name, join, "not a member yet", snapshot, claimed)
        copies = [*kept, *(record.name for record in joiners), *(name for name, _ in live)]
        if (live or self._loses_an_etcd_node) and len(copies) <= 2 and not moving:
            # Killed in that restart, so few would have no quorum, and without one nobody may leave.
            self._graph.held += [f"restarting etcd on {name}" for name in restarts]
            restarts = {}
        last = self._restart(restarts, copies, moving, last)
        if alarms:
            reason = "it is full" if alarms[0].kind == FULL else "it has found corrupt data"
            last = self._graph.add(None, actions.ClearEtcdAlarms(), f"{reason}, and refuses writes", last)
            self._stages.writable = last
        self._stages.etcd_grown.after(last)
        if joiners:
            donor = next(iter(sorted(healthy & self._hosts.keys())), joiners[0].name)
        self._stages.etcd_shrunk.after(self._leave(dead + live, donor, self._stages.apis_stopped))
        self.changes_members = bool(joiners or leavers)
        self.live_leavers = [name for name, _ in live]

    def _sort(self, members: Sequence[Member]) -> tuple[dict[str, Member], list[Leaver]]:
        """Members that stay, by node, and members that go. One that kdeploy did not add is left alone."""
        membership = self._given.membership
        records = (*membership.everyone, *membership.replaced)
        kept: dict[str, Member] = {}
        leavers: list[Leaver] = []
        for member in members:
            if not (owner := next((r for r in records if member.belongs_to(r.name, r.ip)), None)):
                continue
            # A learner is a join that was cut short; it starts over.
            if owner not in self._wanted or member.learner:
                leavers.append((owner.name, member))
            elif ruin := self._ruin(owner.name, member):
                self._ruined[member.id] = ruin
                leavers.append((owner.name, member))
            else:
                kept[owner.name] = member
        return kept, leavers

    def _ruin(self, name: str, member: Member) -> str | None:
        """A member whose files were deleted runs on for a while, and passes every probe."""
        if not (host := self._hosts.get(name)):
            return None
        if not host.has_etcd_data:
            return "its data is gone"
        if host.etcd_damage:
            return f"its data is damaged: {host.etcd_damage}"
        alarms = self._given.observed.alarms
        is_corrupt = any((alarm.member_id, alarm.kind) == (member.id, CORRUPT) for alarm in alarms)
        return "etcd has found its data corrupt" if is_corrupt else None

    def _require_intact_quorum(self, remaining: list[Member], doomed: Leaver) -> None:
        name, member = doomed
        reached = {member_name(node) for node in self._hosts}
        if not (has_quorum(remaining) and any(m.healthy and m.name in reached for m in remaining)):
            raise RefusedError(
                f"its etcd member still runs, but {self._ruined[member.id]}, and the others are no quorum without it",
                code="etcd_damaged",
                node=name,
                remedy="Bring back the etcd hosts that are down, if there are any. Otherwise export what you need "
                f"with kubectl while it lasts: a restart or a new snapshot ends it. {RESTORE}",
            )

    def _prove_quorum(
        self, members: list[Member], dead: list[Leaver], joiners: list[NodeRecord], live: list[Leaver]
    ) -> None:
        gone = [member for _, member in dead]
        members = [member for member in members if member not in gone]
        members += [Member(record.host_id, record.name, "", healthy=True) for record in joiners]
        for name, member in live:
            members.remove(member)
            if not has_quorum(members):
                up = sum(other.healthy for other in members)
                raise quorum_refusal(
                    f"without this member etcd would have {up} of {len(members)} up: no quorum", name
                )

    def _repair(
        self, records: list[NodeRecord], healthy: set[str], moving: dict[str, str]
    ) -> tuple[Step, dict[str, drift.Drift]]:
        """Members that are down start together. Returns the step after that, and the healthy ones that differ."""
        graph, stages = self._graph, self._stages
        repaired = stages.etcd_repaired
        restarts = {}
        for record in records:
            name, spec = record.name, self._given.specs[record.name].containers[ETCD]
            found = drift.of_container(spec, self._hosts[name])
            repaired.after(stages.claimed[name])
            if found and name in healthy and found.running:
                restarts[name] = found
                continue
            moved = self._move(name, moving[name], stages.saved) if name in moving else None
            repaired.after(moved)
            if found:
                # One that runs may only have been slow to answer, and may be part of the quorum.
                peers = sorted(healthy & self._hosts.keys()) if found.running else ()
                action = actions.RunContainer(spec, found.exists, peers=tuple(peers))
                needs = (stages.claimed[name], moved)
                repaired.after(rolling.run(graph, self._given, name, action, found.reason, *needs))
        return repaired, {} if self._given.scope.membership_only else restarts

    def _restart(
        self, restarts: dict[str, drift.Drift], copies: list[str], moving: dict[str, str], last: Step
    ) -> Step:
        for name, found in restarts.items():
            last = rolling.restart_in_turn(self._graph, self._given, ETCD, {name: found}, copies, last)
            if name in moving and not self._given.scope.down:
                last = self._move(name, moving[name], last)
        return last

    def _move(self, name: str, ip: str, after: Step) -> Step:
        return self._graph.add(name, actions.MoveEtcdMember(ip), f"its address is now {ip}", after)

    def _donor(self, healthy: list[str], live: list[Leaver]) -> str | None:
        """Where to take snapshots: on a host that stays, if there is one."""
        return next((name for name in (*healthy, *(name for name, _ in live)) if name in self._hosts), None)

    def _snapshot(self, donor: str | None, reason: str, after: Step) -> Step:
        return self._graph.add(donor, actions.SnapshotEtcd(), reason, after)

    def _leave(self, leavers: list[Leaver], donor: str | None, last: Step) -> Step:
        for name, member in leavers:
            if member.learner:
                reason = "its join was interrupted"
            else:
                reason = "no longer an etcd node" if member.healthy else "its member is down"
                reason = self._ruined.get(member.id, reason)
                last = self._snapshot(donor, f"before {name} leaves", last)
            last = self._graph.add(name, actions.LeaveEtcd(member.id), reason, last)
        return last
