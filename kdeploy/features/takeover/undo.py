"""`import-rke --undo`: gives a cluster back to RKE, for as long as a node has yet to convert."""

from dataclasses import replace

from kdeploy.config import Role
from kdeploy.desired import access
from kdeploy.engine.execution import context_for, run_plan
from kdeploy.engine.host_observations import observe_listed
from kdeploy.engine.plan_input import gather_plan_input
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import changing
from kdeploy.features.takeover import planner, takeover
from kdeploy.features.takeover.actions import ReleaseHost, RevertNode
from kdeploy.model.results import Result
from kdeploy.plan import actions
from kdeploy.plan.graph import Graph, Plan
from kdeploy.plan.inputs import PlanInput
from kdeploy.plan.scope import MEMBERSHIP
from kdeploy.steps.context import DrainOptions
from kdeploy.support.errors import RefusedError, combine

COMMAND = "import-rke --undo"


def undo(options: RunOptions, drain: DrainOptions, *, dry_run: bool) -> Result:
    """Give every converted node back to RKE, and retire the state file."""
    if not options.files.state.exists():
        raise RefusedError(
            f"no takeover is under way: there is no state file at {options.files.state}",
            code="no_way_back",
            remedy="If `kdeploy up` has already started the takeover, fetch the state with "
            "`kdeploy state recover`. Otherwise keep using RKE.",
        )
    with changing(options, COMMAND) as session:
        if not session.require_state().is_converting:
            raise RefusedError(
                "the takeover cannot be undone, because RKE no longer runs any node of this cluster",
                code="no_way_back",
                remedy="Once every node is converted, you can return to RKE only by restoring a snapshot; see "
                "docs/guides/takeover.md.",
            )
        observations = observe_listed(session)
        if observations.absent:
            failure = combine(list(observations.absent.values()))
            failure.remedy = (
                "Bring the host back up. If it is permanently lost, delete its entry from cluster.yml."
            )
            raise failure
        plan = _plan(gather_plan_input(session, observations, MEMBERSHIP))
        if dry_run:
            return Result(plan.reports)
        result = run_plan(context_for(session, observations, drain), plan, takeover.PERFORMERS).require()
        session.store.retire()
        return result


def _plan(plan_input: PlanInput) -> Plan:
    """Plan the nodes' return to RKE, workers first and etcd last.

    A node that is half converted may be what the cluster lacks, so it goes before all others.
    """
    graph, hosts, specs = Graph(), plan_input.observed.hosts, planner.converting_specs(plan_input)
    assert plan_input.state.rke
    converted = plan_input.state.rke.converted

    def urgency(name: str) -> tuple[bool, ...]:
        roles = specs[name].record.roles
        is_whole = name in converted and planner.is_whole(specs[name], hosts[name])
        return is_whole, Role.ETCD in roles, Role.CONTROLPLANE in roles

    last = None
    for name in sorted(specs, key=urgency):
        if name in converted or not planner.is_untouched(hosts[name]):
            action = RevertNode(
                specs[name], planner.peers_of(name, specs), planner.has_refuge(plan_input, name)
            )
            last = graph.add(name, action, "kdeploy has converted this node", last)
    if claimed := [name for name in specs if hosts[name].facts.identity]:
        unused = actions.ApplyAddon(replace(access.kubelet_access(), objects=()))
        last = graph.add(None, unused, "only kdeploy's API servers needed this access", last)
    for name in claimed:
        graph.add(name, ReleaseHost(), "kdeploy's container runtime and files are still on the host", last)
    return graph.finish()
