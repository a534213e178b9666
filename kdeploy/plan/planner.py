"""The planner, and the order of a run.

Each phase adds its steps and returns what later phases wait for. Phases are no barriers: a step starts as soon
as the steps that it needs are done. The order keeps a cluster serving: add and repair, move pods, restart, and
only then take away.
"""

from collections.abc import Callable

from kdeploy.model.observed import Observed
from kdeploy.plan import (
    addons,
    control_plane,
    encryption,
    etcd,
    hosts,
    images,
    limit,
    nodes,
    pod_network,
    published_authorities,
    removal,
    routes,
    transactions,
    upgrade,
)
from kdeploy.plan.graph import Graph, Plan, Step
from kdeploy.plan.inputs import Desired, PlanInput
from kdeploy.plan.node_changes import Round
from kdeploy.plan.pod_images import PodPulls
from kdeploy.plan.run import Run
from kdeploy.plan.scope import EVERYTHING, Scope

Closing = Callable[[Graph, PlanInput, Step], None]
"""A takeover's own phase. It is given the step after which the control plane has its new settings."""


def plan(
    desired: Desired, observed: Observed, scope: Scope = EVERYTHING, closing: Closing | None = None
) -> Plan:
    """Return the steps that turn what is observed into what is desired, within a scope."""
    run = Run.of(Graph(scope), PlanInput(desired, observed, scope))
    pulled = images.pull_images(run.graph, run.plan_input, run.images)
    add_phases(run, pulled, closing)
    return run.graph.finish()


def add_phases(run: Run, pulled: images.Pulled, closing: Closing | None = None) -> None:
    """Add every phase that follows the pulls."""
    # Prepare. Nothing that runs is touched.
    saved = hosts.save_state(run.graph, run.plan_input.desired, pulled.done)
    claimed = hosts.claim_hosts(run, saved, pulled.by_late_worker)
    ready = hosts.place_files_for_starts(run, claimed)

    # Bring etcd to its full strength.
    ready = etcd.update_revocations(run, ready)
    ready, founded = etcd.found_cluster(run, saved, ready)
    repaired = etcd.repair_members(run, founded, ready)
    grown = etcd.add_members(run, repaired, ready)
    snapshot = etcd.snapshot_before_restarts(run, grown, ready)
    etcd_ready = etcd.make_writable(run, snapshot, ready)

    # Start whatever is new or has stopped.
    api = control_plane.start_api_servers(run, saved, etcd_ready, ready)
    controllers = control_plane.start_controllers(run, api, ready)
    names_freed = removal.retire_replaced_nodes(run, api.answers)
    api_lists = routes.list_api_servers_for_starts(run, api, ready)
    connected = routes.connect_nodes(run, ready)
    registered = nodes.register_nodes(run, api, names_freed, ready)
    needs, pod_pulls = nodes.Needs(ready, etcd_ready, api, api_lists, connected, registered), PodPulls(run)
    started = nodes.start_nodes(run, needs, pod_pulls)

    # Move pods and traffic away from what leaves.
    drained = removal.drain_nodes(run, saved, api.started, connected, started)
    started = nodes.demote_nodes(run, drained, started)
    ready = routes.drop_leaving_routes(run, drained, {**ready, **connected})
    redirected = routes.update_api_lists(run, drained, claimed)

    # Change what runs, in one transaction for each node. Only an upgrade takes a node more than once.
    restarted = transactions.restart_nodes(
        run, Round.CONTROL_PLANE, ready, redirected, controllers, started=started
    )
    old_stopped, ports_freed = removal.stop_dropped_control_plane(run, restarted, claimed)
    upgraded = upgrade.record_api_version(run, old_stopped)
    controllers = control_plane.start_upgraded_controllers(run, upgraded or restarted, ready)
    controllers = transactions.restart_nodes(run, Round.CONTROLLERS, ready, controllers)
    started = nodes.start_waiting_parts(run, upgraded, ports_freed, started)
    running = transactions.restart_nodes(run, Round.NODES, ready, controllers, started=started)
    transactions.restart_nodes(run, Round.FILES, ready, running, started=started)

    # Take away.
    shrunk = etcd.remove_members(run, old_stopped)
    removal.uninstall_dropped_etcd(run, shrunk, ready)
    removal.remove_nodes(run, shrunk, names_freed)

    # Bring the API's objects up to date.
    begun = addons.begin_user_objects(run, restarted)
    addons.apply_builtin_addons(run, restarted, begun.cleared, pod_pulls.by_addon)
    pod_network.repair_nodes(run)
    if closing:
        closing(run.graph, run.plan_input, restarted)
    network = addons.finish_user_objects(run, begun, running, started)
    nodes.uninstall_unwanted_parts(run, network, ready)

    # Finish what takes stages.
    upgrade.record_end(run)
    encryption.change_encryption(run)
    published_authorities.withdraw_roots(run)

    limit.refuse_unsafe_scope(run.graph, run.plan_input)
