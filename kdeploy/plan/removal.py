"""The phases for what leaves: whole nodes, and the roles that a staying node gives up."""

from dataclasses import replace

from kdeploy.config import Role
from kdeploy.desired import layout, revocations
from kdeploy.desired.components.declaration import Tier
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.plan import actions, drift
from kdeploy.plan.graph import ByNode, Step
from kdeploy.plan.nodes import is_demoted
from kdeploy.plan.run import Run

_LEAVING = "the node is being removed"


def retire_replaced_nodes(run: Run, api_answers: Step) -> ByNode:
    """Delete the nodes whose name a new host takes. Return, by name, the step after which it is free."""
    graph, reason = run.graph, "a new host replaces the node under the same name"
    freed: dict[str, Step] = {}
    for record in run.plan_input.membership.replaced:
        name = record.name
        retired = graph.add(name, actions.RetireNode(record), reason, api_answers, freed.get(name))
        # Forgotten before the successor registers, or a second attempt would delete the successor's Node.
        forget = actions.ForgetNode(record, cleaned=run.plan_input.membership.was_reinstalled(record))
        freed[name] = graph.add(name, forget, reason, retired)
    return freed


def drain_nodes(run: Run, saved: Step, apis_started: Step, connected: ByNode, started: ByNode) -> Step:
    """Move the pods off the nodes that leave or stop being workers, once the new nodes can take them."""
    graph, plan_input = run.graph, run.plan_input
    hosts, api = plan_input.observed.hosts, plan_input.observed.api
    leaving = [record.name for record in plan_input.membership.leaving if not api or record.name in api.nodes]
    if not (names := (*leaving, *(name for name in run.nodes if is_demoted(plan_input, name)))):
        return apis_started
    routed = [
        graph.add(name, actions.ApplySetup(setup), "add pod routes to the new nodes", saved)
        for name, setup in plan_input.desired.interim_routes.items()
        if name in leaving and drift.of_setup(setup, hosts[name])
    ]
    newcomers = [started[name] for name, node in run.nodes.items() if node.is_new]
    action = actions.Drain(names, frozenset(names) - hosts.keys())
    node, reason = (
        (names[0], "evict the node's pods")
        if len(names) == 1
        else (None, f"evict the pods on {', '.join(names)}")
    )
    return graph.add(node, action, reason, apis_started, *connected.values(), *newcomers, *routed)


def stop_dropped_control_plane(run: Run, after: Step, ready: ByNode) -> tuple[Step, ByNode]:
    """Remove the control-plane components that are no longer wanted. Return the end, and each node's step."""
    # The API server goes last, so that the others can give up their leases.
    components = [name for name, c in reversed(COMPONENTS.items()) if c.tier in (Tier.API, Tier.CONTROLLER)]
    stopped = {}
    for name, host in run.plan_input.observed.hosts.items():
        spec = run.plan_input.specs.get(name)
        parts = [part for part in components if not (spec and part in spec.containers)]
        parts += [layout.STATE] if spec and not spec.record.is_critical else []
        if not (unwanted := tuple(part for part in parts if drift.installed(part, host))):
            continue
        reason = "the node no longer has this role" if spec else "the node is being removed"
        if spec and Role.CONTROLPLANE in spec.record.roles:
            reason = "no longer configured in cluster.yml"
        stopped[name] = run.graph.add(name, actions.Uninstall(unwanted), reason, after, ready.get(name))
    return run.graph.milestone("old control plane stopped", after, *stopped.values()), stopped


def uninstall_dropped_etcd(run: Run, shrunk: Step, ready: ByNode) -> None:
    """Remove etcd from the staying nodes that have given up the role."""
    if run.plan_input.state.etcd_cluster_id is None:
        return
    for name, node in run.nodes.items():
        if Role.ETCD not in node.spec.record.roles and drift.installed(layout.ETCD, node.host):
            moved = _move_snapshots(run, name, shrunk)
            run.graph.add(
                name,
                actions.Uninstall((layout.ETCD,)),
                "the node no longer has this role",
                moved,
                ready[name],
            )


def remove_nodes(run: Run, shrunk: Step, names_freed: ByNode) -> None:
    """Delete each leaving node from the API, have etcd refuse it, clean its host, and forget it."""
    graph, membership, hosts = run.graph, run.plan_input.membership, run.plan_input.observed.hosts
    retired = [graph.add(r.name, actions.RetireNode(r), _LEAVING, shrunk) for r in membership.leaving]
    revoked = _revoke_certificates(run, shrunk, *retired, *names_freed.values())
    for record, last in zip(membership.leaving, retired, strict=True):
        name, reason = record.name, _LEAVING
        last = graph.milestone("shut out", last, *revoked) if revoked else last
        if name in hosts:
            last = graph.add(
                name, actions.CleanHost(record.host_id), reason, _move_snapshots(run, name, last)
            )
        elif name not in membership.blank:
            reason = "the host did not answer, so it is not cleaned"
        graph.add(name, actions.ForgetNode(record, name in hosts or name in membership.blank), reason, last)


def _revoke_certificates(run: Run, *after: Step) -> list[Step]:
    """Tell each etcd member of the certificates of the hosts that this run retires."""
    membership = run.plan_input.membership
    if not (gone := [r.host_id for r in (*membership.leaving, *membership.replaced) if r.etcd_serials]):
        return []
    content = revocations.etcd_list(run.plan_input.state.retiring(gone))
    lists = {
        spec.record.name: spec.containers[layout.ETCD].revocations
        for spec in run.plan_input.specs_with(Role.ETCD)
    }
    return [
        run.graph.add(
            name,
            actions.WriteRevocations(replace(file, content=content)),
            "revoke the etcd certificates of removed hosts",
            *after,
        )
        for name, file in lists.items()
        if file
    ]


def _move_snapshots(run: Run, name: str, after: Step) -> Step:
    """Move a host's snapshots, also those that this run takes there, to an etcd node that stays."""
    hosts = run.plan_input.observed.hosts
    gets_one = any(s.node == name and isinstance(s.action, actions.SnapshotEtcd) for s in run.graph.steps)
    target = next((r.name for r in run.plan_input.staying(Role.ETCD) if r.name in hosts), None)
    if not (target and (hosts[name].has_snapshots or gets_one)):
        return after
    reason = f"to {target}, because snapshots contain the cluster's keys"
    return run.graph.add(name, actions.MoveSnapshots(target), reason, after)
