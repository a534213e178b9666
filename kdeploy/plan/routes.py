"""The phases that tell nodes of each other: host settings with the pod routes, and the lists of API servers."""

from kdeploy.desired import layout
from kdeploy.desired.model import Setup
from kdeploy.desired.setups.host import NETWORK_FILES
from kdeploy.plan import actions, drift, transactions
from kdeploy.plan.control_plane import ApiSteps
from kdeploy.plan.graph import ByNode, Step
from kdeploy.plan.node_changes import NodeChanges, gives_up_api_server
from kdeploy.plan.run import Run


def connect_nodes(run: Run, ready: ByNode) -> ByNode:
    """Apply the host settings, on all nodes together. Routes to leaving nodes stay until `drop_leaving_routes`."""
    interim, nodes = run.plan_input.desired.interim_routes, _with_other_settings(run)
    if not run.plan_input.membership.leaving:
        return _apply_settings(run, {name: _settings(node) for name, node in nodes.items()}, ready)
    if interim:
        return _apply_settings(run, {name: interim[name] for name in nodes}, ready)
    broken = {name: _settings(node) for name, node in nodes.items() if not _has_working_settings(node)}
    return _apply_settings(run, broken, ready)


def drop_leaving_routes(run: Run, drained: Step, ready: ByNode) -> ByNode:
    """Apply the final host settings, now that no pod runs on a leaving node. Return `ready` anew."""
    if not run.plan_input.membership.leaving:
        return ready
    nodes = _with_other_settings(run)
    after = {name: run.graph.milestone("no pod needs its routes", drained, ready[name]) for name in nodes}
    if not run.plan_input.desired.interim_routes:
        working = {name: _settings(node) for name, node in nodes.items() if _has_working_settings(node)}
        return {**ready, **_apply_settings(run, working, after)}
    return {
        **ready,
        **{
            name: _apply(run, node, _settings(node), f"update {_settings(node).purpose}", after[name])
            for name, node in nodes.items()
        },
    }


def list_api_servers_for_starts(run: Run, api: ApiSteps, ready: ByNode) -> ByNode:
    """Write the list of API servers on the nodes whose api-proxy carries no traffic yet."""
    return {
        name: step
        for name, node in run.nodes.items()
        if not (_is_proxying(node) or run.plan_input.scope.only_follows(name))
        and (step := _list(run, node, ready[name], api.started if node.host.runs(layout.API_PROXY) else None))
    }


def update_api_lists(run: Run, drained: Step, ready: ByNode) -> Step:
    """Tell the working api-proxies of the API servers that have started, and of those that are about to stop."""
    updated = [
        _list(run, node, ready[name], drained) for name, node in run.nodes.items() if _is_proxying(node)
    ]
    return run.graph.milestone("api-proxies updated", drained, *updated)


def _apply_settings(run: Run, wanted: dict[str, Setup], ready: ByNode) -> ByNode:
    """Apply settings where they differ.

    Those that change the static network go first, in `_change_network`.
    """
    nodes = run.nodes
    reasons = {
        name: found.reason
        for name, setup in wanted.items()
        if (found := drift.of_setup(setup, nodes[name].host))
    }
    changing = {
        name: reasons.pop(name) for name in list(reasons) if _changes_network(wanted[name], nodes[name])
    }
    applied = _change_network(run, wanted, changing, ready) if changing else {}
    trial = next(iter(applied.values()), None)
    for name, reason in reasons.items():
        intact = drift.intact_files(wanted[name].files, nodes[name].host)
        applied[name] = _apply(run, nodes[name], wanted[name], reason, ready[name], trial, intact=intact)
    return applied


def _change_network(
    run: Run, wanted: dict[str, Setup], reasons: dict[str, str], ready: ByNode
) -> dict[str, Step]:
    """Change the static network on the nodes of `reasons`, and return each one's commit.

    One node tries the change with a pod. The others follow together, as nodes with the old and the new settings
    may not reach each other. All are rolled back unless they reach each other then.
    """
    graph, nodes = run.graph, run.nodes
    order = sorted(
        reasons, key=lambda name: (not drift.has_rollback(wanted[name].name, nodes[name].host), name)
    )
    changed: list[Step] = []
    for name in order:
        action = actions.ApplySetup(wanted[name], trial=not changed, transaction=nodes[name].spec)
        changed.append(graph.add(name, action, reasons[name], ready[name], *changed[:1]))
    if len(order) > 1 and run.plan_input.observed.api:
        last = graph.add(
            None,
            actions.ProveNetwork(tuple(order)),
            "check pod traffic between nodes with the new network settings",
            *changed,
        )
    else:
        last = graph.milestone("network changed", *changed)
    return {name: transactions.commit(graph, nodes[name].spec, [wanted[name].name], last) for name in order}


def _apply(
    run: Run, node: NodeChanges, setup: Setup, reason: str, *needs: Step | None, intact: tuple[str, ...] = ()
) -> Step:
    action = actions.ApplySetup(setup, intact=intact)
    return run.graph.add(node.name, action, reason, *needs, isolated=node.is_isolated)


def _list(run: Run, node: NodeChanges, *needs: Step | None) -> Step | None:
    wanted = node.spec.setups.get(layout.API_SERVERS)
    if not (wanted and (found := drift.of_setup(wanted, node.host))):
        return None
    return _apply(run, node, wanted, found.reason, *needs)


def _settings(node: NodeChanges) -> Setup:
    return node.spec.setups[layout.HOST_SETTINGS]


def _with_other_settings(run: Run) -> dict[str, NodeChanges]:
    """Return the nodes whose host settings differ. A removal or a join installs none on another node."""
    return {
        name: node
        for name, node in run.nodes.items()
        if (found := drift.of_setup(_settings(node), node.host))
        and (found.exists or not run.plan_input.scope.only_follows(name))
    }


def _has_working_settings(node: NodeChanges) -> bool:
    found = drift.of_setup(_settings(node), node.host)
    return not found or found.running


def _changes_network(wanted: Setup, node: NodeChanges) -> bool:
    """Whether the static network gets other settings, and not merely another list of nodes."""
    found = drift.of_setup(wanted, node.host)
    files = tuple(file for file in wanted.files if file.path in NETWORK_FILES)
    differs = drift.has_rollback(wanted.name, node.host) or drift.differing_files(files, node.host)
    return bool(found and found.untried and differs)


def _is_proxying(node: NodeChanges) -> bool:
    """Whether the node's kubelet depends on its api-proxy already."""
    has_proxy = node.host.runs(layout.API_PROXY) and not gives_up_api_server(node.spec, node.host)
    return has_proxy and not node.is_new
