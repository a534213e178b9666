"""What a run has to change. It is worked out once, and the phases only put it in order."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from kdeploy.desired import layout
from kdeploy.desired.components.declaration import Tier
from kdeploy.model.observed import HostSeen
from kdeploy.plan import chart_guards, guards
from kdeploy.plan.chart_changes import ChartChanges, chart_changes
from kdeploy.plan.etcd_changes import EtcdChanges, etcd_changes
from kdeploy.plan.graph import Graph
from kdeploy.plan.inputs import PlanInput
from kdeploy.plan.node_changes import NodeChanges, node_changes
from kdeploy.plan.user_objects import Entry, sequence


@dataclass(frozen=True)
class Run:
    """What every phase is given."""

    graph: Graph
    plan_input: PlanInput
    """As it is once the hosts of `to_wipe` are empty."""
    to_wipe: Mapping[str, str]
    """Listed hosts that still hold a removed node, with that node's host ID."""
    etcd: EtcdChanges
    nodes: Mapping[str, NodeChanges]
    """For each staying node that answers."""
    charts: ChartChanges
    user_objects: list[Entry]
    """What happens to the releases and the user's manifests, in order."""

    @classmethod
    def of(cls, graph: Graph, plan_input: PlanInput) -> "Run":
        """Compare what is observed with what is desired. Raise RefusedError for a change that is not safe."""
        guards.check_membership(plan_input)
        guards.check_upgrade(plan_input)
        to_wipe = _hosts_of_removed_nodes(plan_input)
        plan_input = _as_wiped(plan_input, to_wipe)
        etcd = etcd_changes(plan_input)
        guards.check_etcd_leavers(plan_input, [leaver.node for leaver in etcd.live_leavers])
        nodes = {name: node_changes(plan_input, spec, etcd) for name, spec in plan_input.specs.items()}
        graph.held += [*etcd.held, *(change for node in nodes.values() for change in node.held)]
        for name, node in nodes.items():
            for part in node.spared:
                graph.leave(name, part.action, part.reason)
        charts = chart_changes(plan_input)
        api_restarts = any(part.tier is Tier.API for node in nodes.values() for part in node.parts)
        chart_guards.check(charts, plan_input.observed.api, api_restarts=api_restarts)
        return cls(graph, plan_input, to_wipe, etcd, nodes, charts, sequence(plan_input, charts))

    @property
    def images(self) -> dict[str, list[str]]:
        """The images that the run's steps need, by node. etcd and control-plane nodes come first."""
        specs, needed = self.plan_input.specs, defaultdict[str, list[str]](list)
        for record in (*self.etcd.founders, *self.etcd.joiners):
            needed[record.name].append(specs[record.name].containers[layout.ETCD].image)
        for name in sorted(self.nodes, key=lambda name: not specs[name].record.is_critical):
            needed[name] += [image for part in self.nodes[name].parts for image in part.action.images]
        if self.charts.node and self.plan_input.scope.only is None:
            needed[self.charts.node] += [
                image for entry in self.user_objects for image in entry.action.images
            ]
        return {name: images for name, images in needed.items() if self.plan_input.scope.covers(name)}


def _hosts_of_removed_nodes(plan_input: PlanInput) -> dict[str, str]:
    identities = {name: plan_input.observed.hosts[name].facts.identity for name in plan_input.specs}
    return {
        name: identity.host_id
        for name, identity in identities.items()
        if identity and identity.host_id != plan_input.specs[name].record.host_id
    }


def _as_wiped(plan_input: PlanInput, names: Mapping[str, str]) -> PlanInput:
    hosts = dict(plan_input.observed.hosts)
    for name in names:
        host = hosts[name]
        hosts[name] = HostSeen(replace(host.facts, identity=None), host.host_key, images=host.images)
    return replace(plan_input, observed=replace(plan_input.observed, hosts=hosts))
