"""etcd's phases. Its members change one at a time, each after a snapshot."""

from collections.abc import Sequence

from kdeploy.desired import layout
from kdeploy.desired.components.declaration import Tier
from kdeploy.model.observed import FULL
from kdeploy.plan import actions, drift, transactions
from kdeploy.plan.etcd_changes import Leaver
from kdeploy.plan.graph import ByNode, Step
from kdeploy.plan.node_changes import NodeChanges, Round
from kdeploy.plan.run import Run


def update_revocations(run: Run, ready: ByNode) -> ByNode:
    """Write the revocation list where it is old or damaged, which takes no restart. Return `ready` anew."""
    updated = {}
    for name, node in run.nodes.items():
        wanted, found = node.spec.containers.get(layout.ETCD), node.host.containers.get(layout.ETCD)
        # A container that is replaced gets the list with its other files.
        file = wanted.revocations if wanted and found and found.spec == wanted.digest else None
        if file and drift.differing_files((file,), node.host):
            updated[name] = run.graph.add(
                name,
                actions.WriteRevocations(file),
                "etcd's list of revoked certificates is out of date or damaged",
                ready[name],
            )
    return {**ready, **updated}


def found_cluster(run: Run, saved: Step, ready: ByNode) -> tuple[ByNode, Step]:
    """Start a new cluster's members. Return `ready` anew, and the step after which they have a quorum.

    No API server has started yet, so there is no data, and every attempt begins afresh.
    """
    graph, founders = run.graph, run.etcd.founders
    if not founders:
        return ready, saved
    cleared = [
        graph.add(
            name,
            actions.Uninstall((layout.ETCD,)),
            "an earlier attempt to create the etcd cluster did not finish",
            ready.get(name, saved),
        )
        for name, host in run.plan_input.observed.hosts.items()
        if layout.ETCD in host.containers
    ]
    containers = {record.name: run.nodes[record.name].spec.containers[layout.ETCD] for record in founders}
    started = {
        name: graph.add(name, actions.FoundEtcd(container, founders), "new cluster", ready[name], *cleared)
        for name, container in containers.items()
    }
    formed = graph.add(None, actions.FormEtcd(tuple(containers.items())), "new cluster", *started.values())
    # A host runs root commands one at a time, and everything else waits for etcd, so its start goes first.
    return {**ready, **started}, formed


def repair_members(run: Run, after: Step, ready: ByNode) -> Step:
    """Start the members that are down, all together, each after etcd has been told of its new address."""
    repaired = []
    for name in run.etcd.kept:
        moved = None if name in run.etcd.restarts else _update_address(run, name, after)
        starts = run.nodes[name].starts_of(Tier.DATASTORE)
        repaired += [ready[name], moved]
        repaired += [
            transactions.start_part(run.graph, run.nodes[name], p, ready[name], moved) for p in starts
        ]
    return run.graph.milestone("etcd repaired", after, *repaired)


def add_members(run: Run, after: Step, ready: ByNode) -> Step:
    """Remove the dead members that are in the way, and then join the new ones."""
    last = _remove(run, run.etcd.early_leavers, _snapshot_node(run), after)
    for record in run.etcd.joiners:
        name = record.name
        snapshot = run.graph.add(_snapshot_node(run), actions.SnapshotEtcd(), f"before {name} joins", last)
        join = actions.JoinEtcd(run.nodes[name].spec.containers[layout.ETCD], record.ip)
        last = run.graph.add(name, join, "the node is not an etcd member yet", snapshot, ready[name])
    return last


def snapshot_before_restarts(run: Run, after: Step, ready: ByNode) -> Step:
    """Take a snapshot if the run replaces etcd or a control-plane component, and has not just taken one."""
    plan_input, etcd = run.plan_input, run.etcd
    has_snapshot = etcd.joiners or any(not leaver.member.learner for leaver in etcd.early_leavers)
    if has_snapshot or plan_input.scope.membership_only or not _restarts_control_plane(run):
        return after
    # etcdctl runs in the member's container and needs its files, so a damaged one will not do.
    intact = [name for name in etcd.healthy if name in run.nodes and _is_intact(run.nodes[name])]
    if not intact:
        return after
    node, version = (
        min(intact, key=lambda name: not run.graph.covers(name)),
        plan_input.state.kubernetes_version,
    )
    reason = (
        f"before the upgrade to {version}"
        if plan_input.upgrading
        else "before etcd or the control plane restarts"
    )
    return run.graph.add(node, actions.SnapshotEtcd(), reason, after, ready[node])


def make_writable(run: Run, after: Step, ready: ByNode) -> Step:
    """Restart the members that the API has to wait for, and end etcd's alarms."""

    def announce_address(name: str, committed: Step) -> Step:
        return _update_address(run, name, committed) or committed

    last = transactions.restart_nodes(run, Round.ETCD, ready, after, then=announce_address)
    if not (alarms := run.plan_input.observed.alarms):
        return last
    cause = "etcd is full" if alarms[0].kind == FULL else "etcd has found corrupt data"
    return run.graph.add(None, actions.ClearEtcdAlarms(), f"{cause} and refuses writes", last)


def remove_members(run: Run, after: Step) -> Step:
    """Remove the members that are no longer wanted."""
    staying = (*run.etcd.healthy, *(record.name for record in run.etcd.joiners))
    node = next((name for name in staying if name in run.nodes), None) or _snapshot_node(run)
    return _remove(run, run.etcd.late_leavers, node, after)


def _remove(run: Run, leavers: Sequence[Leaver], snapshot_node: str | None, last: Step) -> Step:
    for leaver in leavers:
        if not leaver.member.learner:
            last = run.graph.add(snapshot_node, actions.SnapshotEtcd(), f"before {leaver.node} leaves", last)
        last = run.graph.add(leaver.node, actions.LeaveEtcd(leaver.member.id), leaver.reason, last)
    return last


def _update_address(run: Run, node: str, after: Step) -> Step | None:
    if not (address := run.etcd.new_addresses.get(node)):
        return None
    return run.graph.add(
        node, actions.MoveEtcdMember(address), f"the node's address changed to {address}", after
    )


def _snapshot_node(run: Run) -> str | None:
    """Return a healthy member's node, on a host that stays if there is one."""
    candidates = (*run.etcd.healthy, *(leaver.node for leaver in run.etcd.live_leavers))
    return next((name for name in candidates if name in run.plan_input.observed.hosts), None)


def _restarts_control_plane(run: Run) -> bool:
    plan_input = run.plan_input
    if plan_input.desired.encryption_stages and not run.graph.held and not plan_input.scope.down:
        return True
    parts = (part for name, node in run.nodes.items() if run.graph.covers(name) for part in node.parts)
    return any(
        part.in_turn if part.tier is Tier.DATASTORE else part.restarts or plan_input.upgrading
        for part in parts
        if part.tier is not Tier.NODE
    )


def _is_intact(node: NodeChanges) -> bool:
    found = drift.of_container(node.spec.containers[layout.ETCD], node.host)
    return not found or (found.running and not found.damaged)
