"""The plan for `up` and `remove-node`."""

from collections import defaultdict
from dataclasses import replace

from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.observed import HostSeen
from kdeploy.plan import actions, guards, removal, takeover, upgrade
from kdeploy.plan.control_plane import plan_control_plane
from kdeploy.plan.encryption import plan_encryption
from kdeploy.plan.etcd import EtcdPlanner
from kdeploy.plan.graph import Graph, Plan
from kdeploy.plan.nodes import plan_nodes
from kdeploy.plan.situation import Situation, Stages


def make_plan(situation: Situation) -> Plan:
    if situation.sequel:
        return _plan_takeover(situation)
    guards.check_roster(situation)
    upgrade.check(situation)
    graph, stages = _begin(situation)
    situation = _claim_hosts(graph, stages, situation)

    upgrade.plan_api_version(graph, stages, situation)
    etcd = EtcdPlanner(graph, stages, situation)
    etcd.plan()
    plan_control_plane(graph, stages, situation, etcd)
    hosts = situation.observed.hosts
    serving = any(hosts[r.name].api_ready for r in situation.staying(Role.CONTROLPLANE) if r.name in hosts)
    api_up = stages.saved if serving and not stages.writable else stages.apis_started

    vacated = removal.plan_dropped_roles(graph, stages, situation)
    plan_nodes(graph, stages, situation, api_up, removal.plan_replacements(graph, situation, api_up), vacated)
    removal.plan_drain(graph, stages, situation)
    removal.plan_departures(graph, stages, situation)
    _apply_addons(graph, stages, situation)
    upgrade.plan_end(graph, situation)
    takeover.plan_closing(graph, situation)
    plan_encryption(graph, situation)
    upgrade.plan_snapshot(graph, stages, situation)
    _pull_images(graph, stages, situation)
    return graph.finish()


def _begin(situation: Situation) -> tuple[Graph, Stages]:
    graph = Graph()
    stages = Stages(graph)
    if situation.state_change:
        stages.saved.after(
            graph.add(None, actions.SaveState(situation.state), situation.state_change, stages.pulled)
        )
    return graph, stages


def _plan_takeover(situation: Situation) -> Plan:
    """Converts every node, and goes on with the ordinary plan for the cluster that this leaves."""
    graph, stages = _begin(situation)
    rest = make_plan(takeover.plan_conversion(graph, stages, situation))
    _pull_images(graph, stages, situation)
    converted = graph.milestone("every node converted", *graph.steps)
    for step in rest.graph:
        if isinstance(step.action, actions.PullImages):
            stages.pulled.after(step)
        else:
            step.after(converted)
    graph.steps += rest.graph
    graph.held += rest.held
    return graph.finish()


def _claim_hosts(graph: Graph, stages: Stages, situation: Situation) -> Situation:
    """Returns the situation as it is once removed hosts that were listed again have been wiped."""
    hosts = dict(situation.observed.hosts)
    for name, spec in situation.specs.items():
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
    return replace(situation, observed=replace(situation.observed, hosts=hosts))


def _apply_addons(graph: Graph, stages: Stages, situation: Situation) -> None:
    api = situation.observed.api
    for addon in situation.addons:
        reason = (
            api.addon_changes.get(addon.name) if api else "not known to be applied" if addon.objects else None
        )
        if addon.rke_block:
            reason = None if addon.kept else "it takes the place of RKE's"
        if reason and (addon.follows_nodes or not situation.membership_only):
            graph.add(None, actions.ApplyAddon(addon), reason, stages.apis_restarted)


def _pull_images(graph: Graph, stages: Stages, situation: Situation) -> None:
    needed: dict[str, dict[str, None]] = defaultdict(dict)
    for step in graph.steps:
        if step.node and step.action:
            needed[step.node] |= dict.fromkeys(step.action.images)
    for name, images in needed.items():
        if missing := tuple(image for image in images if image not in situation.observed.hosts[name].images):
            reason = ", ".join(image.rpartition("/")[2] for image in missing)
            stages.pulled.after(graph.add(name, actions.PullImages(missing), reason))
