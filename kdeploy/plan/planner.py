"""The one planner: what to do so that what is observed becomes what is desired, within a scope."""

from collections.abc import Callable
from dataclasses import replace

from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.model.observed import HostSeen, Observed
from kdeploy.plan import actions, guards, limit, removal, upgrade
from kdeploy.plan.charts import plan_charts
from kdeploy.plan.control_plane import plan_control_plane
from kdeploy.plan.encryption import RecordEncryption, plan_encryption
from kdeploy.plan.etcd import EtcdPlanner
from kdeploy.plan.graph import Graph, Plan
from kdeploy.plan.images import plan_images
from kdeploy.plan.inputs import Desired, PlanInput
from kdeploy.plan.nodes import plan_nodes
from kdeploy.plan.scope import EVERYTHING, Scope
from kdeploy.plan.stages import Stages
from kdeploy.plan.user_files import plan_files
from kdeploy.support.errors import InputError

Part = Callable[[Graph, Stages, PlanInput], None]


def plan(desired: Desired, observed: Observed, scope: Scope = EVERYTHING, extra: Part | None = None) -> Plan:
    """`extra` adds a feature's own steps, once those for the nodes and the add-ons are in the graph."""
    graph = Graph(scope)
    stages = Stages(graph)
    given = add_steps(graph, stages, PlanInput(desired, observed, scope), extra)
    plan_images(graph, given, stages)
    return graph.finish()


def add_steps(graph: Graph, stages: Stages, given: PlanInput, extra: Part | None) -> PlanInput:
    """All but the supply of images. Returns the input as the steps take it to be."""
    guards.check_membership(given)
    upgrade.check(given)
    save_state(graph, stages, given.desired)
    given = _claim_hosts(graph, stages, given)

    upgrade.plan_api_version(graph, stages, given)
    etcd = EtcdPlanner(graph, stages, given)
    etcd.plan()
    plan_control_plane(graph, stages, given, etcd)
    hosts = given.observed.hosts
    serving = any(hosts[r.name].api_ready for r in given.staying(Role.CONTROLPLANE) if r.name in hosts)
    api_up = stages.saved if serving and not stages.writable else stages.apis_started

    vacated = removal.plan_dropped_roles(graph, stages, given)
    plan_nodes(graph, stages, given, api_up, removal.plan_replacements(graph, given, api_up), vacated)
    removal.plan_drain(graph, stages, given)
    removal.plan_departures(graph, stages, given)
    _apply_addons(graph, stages, given)
    if extra:
        extra(graph, stages, given)
    plan_charts(graph, stages, given)
    upgrade.plan_end(graph, given)
    plan_encryption(graph, given)
    upgrade.plan_snapshot(graph, stages, given)
    plan_files(graph, stages, given)
    limit.check(graph, given)
    if given.scope.spares_control_plane:
        _refuse_half_a_stage(graph, given)
    return given


def save_state(graph: Graph, stages: Stages, desired: Desired) -> None:
    if desired.state_change:
        stages.saved.after(
            graph.add(None, actions.SaveState(desired.state), desired.state_change, stages.checked)
        )


def _claim_hosts(graph: Graph, stages: Stages, given: PlanInput) -> PlanInput:
    """Returns the input as it is once removed hosts that were listed again have been wiped."""
    hosts = dict(given.observed.hosts)
    for name, spec in given.specs.items():
        host, host_id, last = hosts[name], spec.record.host_id, stages.saved
        identity = host.facts.identity
        if identity and identity.host_id != host_id:
            last = graph.add(name, actions.CleanHost(identity.host_id), "it still holds a removed node", last)
            hosts[name] = HostSeen(replace(host.facts, identity=None), host.host_key, images=host.images)
        if layout.IDENTITY not in hosts[name].files:
            reason = "its identity file is missing" if spec.record.joined else "new host"
            last = graph.add(
                name, actions.ClaimHost(host_id), reason, last, isolated=not spec.record.is_critical
            )
        stages.claimed[name] = last
    return replace(given, observed=replace(given.observed, hosts=hosts))


def _apply_addons(graph: Graph, stages: Stages, given: PlanInput) -> None:
    api = given.observed.api
    for addon in given.desired.addons:
        reason = (
            api.addon_changes.get(addon.name) if api else "not known to be applied" if addon.objects else None
        )
        if reason and not addon.rke_block and (addon.follows_nodes or not given.scope.membership_only):
            add = graph.add if given.scope.only is None else graph.leave
            add(None, actions.ApplyAddon(addon), reason, stages.apis_restarted)


def _refuse_half_a_stage(graph: Graph, given: PlanInput) -> None:
    if graph.left and (
        given.state.upgrade
        or any(isinstance(s.action, RecordEncryption | upgrade.RecordUpgrade) for s in graph.steps)
    ):
        raise InputError(
            "--update-only would leave out restarts that an upgrade or a change of encryption depends on",
            remedy="Run `kdeploy up` without it.",
        )
