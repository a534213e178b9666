"""Steps that found etcd and change its members. Each reads the member list again before it acts."""

import base64
from contextlib import suppress
from dataclasses import replace
from shlex import quote

from kdeploy.clients.etcd import EtcdClient
from kdeploy.clients.snapshots import names, on_host
from kdeploy.desired import empty_snapshot, layout
from kdeploy.desired.components import etcd
from kdeploy.desired.model import Container, digest
from kdeploy.desired.setups.snapshots import BEFORE_CHANGE
from kdeploy.model.observed import Json, Member, has_quorum, member_name, peer_url
from kdeploy.observe.etcd import UNKNOWN, EtcdView, read_etcd
from kdeploy.plan import actions
from kdeploy.plan.etcd_changes import RECOVER
from kdeploy.steps import containers, health
from kdeploy.steps.context import Context
from kdeploy.steps.control import StoppedError
from kdeploy.steps.files import write_script
from kdeploy.steps.hosts import set_etcd_data_aside
from kdeploy.support.errors import KdeployError
from kdeploy.support.templating import render

KEPT_SNAPSHOTS = 10


def found_etcd(context: Context, node: str, action: actions.FoundEtcd) -> None:
    """Start a member of a new etcd cluster.

    It does not wait, as no member is healthy until most of them run.
    """
    founders = [(member_name(record.name), peer_url(record.ip)) for record in action.founders]
    _reset_member(context, node)
    token = digest(context.state.cluster_id, founders)
    spec = etcd.starting_with(action.container, founders, token)
    if len(founders) == 1 and _restore_empty_snapshot(context, node, action.container, founders[0], token):
        spec = action.container
    elif len(founders) == 1:
        # `form_etcd` replaces this container, and a sole member has nobody to wait for.
        spec = replace(spec, command=(*spec.command, "--heartbeat-interval=10", "--election-timeout=100"))
    containers.launch(context, node, spec)


def _restore_empty_snapshot(
    context: Context, node: str, spec: Container, member: tuple[str, str], token: str
) -> bool:
    """Give a sole member its first data, from an empty snapshot. Return whether that was possible.

    With data to start from, a sole member never needs the flags that would found another cluster.
    """
    if not (flags := etcd.seed_flags(spec, context.paths, *member)):
        return False
    script = render(
        "host/etcd-seed.sh.j2",
        data=context.paths.etcd,
        image=spec.image,
        flags=[*flags, f"--initial-cluster-token={token}"],
        snapshot=base64.b64encode(empty_snapshot.content()).decode(),
    )
    return bool(context.host(node).root.run(script))


def form_etcd(context: Context, _: str, action: actions.FormEtcd) -> None:
    """Wait until a new cluster's members are healthy, and record its cluster ID."""
    watched = [(node, layout.ETCD) for node, _ in action.founders]

    def check() -> str | None:
        problems = ((node, context.clients.probe(node, spec.probe)) for node, spec in action.founders)
        return next((f"{node}: {problem}" for node, problem in problems if problem), None)

    health.wait_watching(context, "every etcd member to be healthy", check, watched, None)
    node, spec = action.founders[0]
    if len(action.founders) == 1 and not _runs_as_joiner(context, node):
        # A sole founder that later lost its data would found a second, empty cluster; a joiner cannot.
        containers.remove(context.host(node), layout.ETCD)
        containers.launch(context, node, spec)
        health.wait_healthy(context, node, spec)
    cluster_id = context.clients.etcd(node).status()["header"]["cluster_id"]
    context.writer.update(lambda state: state.but(etcd_cluster_id=cluster_id))


def _runs_as_joiner(context: Context, node: str) -> bool:
    """Return whether a member's container lacks the flag that founds a cluster."""
    details = containers.inspect(context.host(node), layout.ETCD)
    return details is not None and etcd.FOUNDING not in details["Args"]


def snapshot_etcd(context: Context, node: str, _: actions.SnapshotEtcd) -> None:
    """Take a snapshot on a member's host, ahead of a change."""
    context.control.obtain("etcd to have a quorum", lambda: _read_members(context, [node]), node)
    name, timeout = names.stamped(BEFORE_CHANGE), context.config.services.etcd.backup_config.timeout
    on_host.take(context.host(node), context.paths, name, context.writer.content, timeout, KEPT_SNAPSHOTS)


def join_etcd(context: Context, node: str, action: actions.JoinEtcd) -> None:
    """Add a node to etcd as a learner, and promote it once it has caught up.

    A learner that fails to catch up is removed again.
    """

    def own_member(view: EtcdView) -> Member | None:
        return next((member for member in view.members if member.belongs_to(node, action.ip)), None)

    def add() -> list[tuple[str, str]]:
        view = _read_members(context)
        client = _leader_client(context, view)
        entries = (
            client.member_list()["members"]
            if own_member(view)
            else client.add_learner(peer_url(action.ip))["members"]
        )
        return [
            (entry.get("name") or _name_of_unstarted(entry, node, action.ip), entry["peerURLs"][0])
            for entry in entries
        ]

    def promoted() -> str | None:
        view = _read_members(context, [other for other in context.clients.etcd_nodes if other != node])
        if not (member := own_member(view)):
            raise KdeployError("the node's etcd member was removed while it was joining", code="etcd")
        if member.learner:
            _leader_client(context, view).promote(member.id)
        return None

    member = own_member(wait_for_quorum(context))
    if not member or member.learner:
        if member:
            _remove_member(context, member.id)
        _reset_member(context, node)
        try:
            members = context.control.obtain("etcd to accept a learner", add, node)
            containers.launch(context, node, etcd.starting_with(action.container, members))
            condition = "the new etcd member to catch up"
            health.wait_watching(context, condition, promoted, [(node, layout.ETCD)], node, insist=True)
        except (KdeployError, StoppedError):
            with suppress(KdeployError):
                if (
                    not context.control.aborted.is_set()
                    and (member := own_member(_read_members(context)))
                    and member.learner
                ):
                    _remove_member(context, member.id)
                    _reset_member(context, node)
            raise
    health.wait_healthy(context, node, action.container, insist=True)


def leave_etcd(context: Context, _: str, action: actions.LeaveEtcd) -> None:
    """Remove a member from etcd."""
    _remove_member(context, action.member_id)


def write_revocations(context: Context, node: str, action: actions.WriteRevocations) -> None:
    """Replace a member's list of revoked certificates, which holds from its next connection on."""
    context.host(node).root.run(write_script([action.file]))


def move_etcd_member(context: Context, node: str, action: actions.MoveEtcdMember) -> None:
    """Tell etcd a member's new peer address."""

    def move() -> None:
        view = _read_members(context)
        for member in view.members:
            if member.name == member_name(node):
                _leader_client(context, view).set_peer_url(member.id, peer_url(action.ip))

    context.control.obtain("etcd to accept the member's new address", move, node)


def rebuild_etcd(context: Context, node: str, action: actions.RebuildEtcd) -> None:
    """Make a member the only one. It keeps its data, and a copy of that data as it was."""
    host, spec = context.host(node), action.container
    containers.remove_with_previous(host, layout.ETCD)
    data = quote(context.paths.etcd)
    copy = f'cp -a {data}/member "$(mktemp -d {data}-before-recover-"$(date -u +%Y%m%dT%H%M%SZ)"-XXX)"'
    host.root.run(copy, timeout=context.config.timeouts.component)
    # Never restarted by Docker: at every start, this flag would drop the members that had joined since.
    forced = replace(spec, first_start_args=(*spec.first_start_args, "--force-new-cluster=true"))
    containers.launch(context, node, forced, restart="no")
    health.wait_healthy(context, node, spec)
    containers.remove(host, layout.ETCD)
    containers.launch(context, node, spec)
    health.wait_healthy(context, node, spec)


def _remove_member(context: Context, member_id: str) -> None:
    """Remove a member once the others have a quorum without it, after moving the leadership away."""

    def gone() -> str | None:
        view = _read_members(context)
        remaining = [member for member in view.members if member.id != member_id]
        if len(remaining) == len(view.members):
            return None
        if not has_quorum(remaining):
            down = ", ".join(member.name for member in remaining if not member.healthy)
            return f"without this member etcd would have no quorum, as long as {down} is down"
        if view.leader == member_id and member_id in view.nodes:
            # A leader that is simply removed leaves the others to find out by an election.
            successor = next(member for member in remaining if member.healthy)
            context.clients.etcd(view.nodes[member_id]).hand_over_leadership(successor.id)
            return "the member was the leader, and is handing over leadership"
        _leader_client(context, view, avoiding=member_id).remove(member_id)
        return "it is still in the member list"

    try:
        context.control.wait("the member to leave etcd", gone, insist=True)
    except KdeployError as error:
        if "quorum" in error.message and UNKNOWN not in error.message:
            error.remedy = RECOVER
        raise


def _read_members(context: Context, nodes: list[str] | None = None) -> EtcdView:
    return read_etcd(context.clients, context.state.etcd_cluster_id, nodes)


def wait_for_quorum(context: Context) -> EtcdView:
    """Wait until etcd has a quorum, and return its members and alarms."""
    return context.control.obtain("etcd to have a quorum", lambda: _read_members(context))


def _leader_client(context: Context, view: EtcdView, avoiding: str = "") -> EtcdClient:
    """Return a client for the leader, where possible: only it knows how far a learner has come."""
    usable = [member_id for member_id in view.nodes if member_id != avoiding] or list(view.nodes)
    return context.clients.etcd(view.nodes[view.leader if view.leader in usable else usable[0]])


def _name_of_unstarted(entry: Json, node: str, ip: str) -> str:
    """Return a name for a member that has not started yet, and so has none."""
    return member_name(node) if entry["peerURLs"] == [peer_url(ip)] else f"unstarted-{entry['ID']}"


def _reset_member(context: Context, node: str) -> None:
    """Remove a node's etcd container, and set its data aside."""
    containers.remove_with_previous(context.host(node), layout.ETCD)
    set_etcd_data_aside(context, node)
