"""Finds the containers and set-ups of a node that differ from its spec, and the action that mends each."""

from dataclasses import dataclass

from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.desired.components.declaration import Tier
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.desired.model import Container, NodeSpec, Setup
from kdeploy.model.observed import HostSeen
from kdeploy.plan import actions, drift, rollout
from kdeploy.plan.drift import Drift
from kdeploy.plan.etcd_changes import EtcdChanges
from kdeploy.plan.inputs import PlanInput


@dataclass(frozen=True)
class PartChange:
    """A container or a set-up that a node lacks, or has in another form."""

    name: str
    action: actions.ChangesPart
    reason: str
    drift: Drift
    in_turn: bool
    """It changes something that works, and so waits for its node's turn."""
    tier: Tier = Tier.NODE
    needs: tuple[str, ...] = ()
    restarts: bool = False
    """Something that runs stops for it."""
    disturbs_pods: bool = False
    """The node is drained first, where `upgrade_strategy` asks for that."""
    serves_api: bool = False
    reads_files: bool = False
    """It is known to read one of the user's files."""
    is_heavy: bool = False
    """It keeps the host's disk busy."""

    @property
    def is_container(self) -> bool:
        return isinstance(self.action, actions.RunContainer)


def changed_parts(plan_input: PlanInput, spec: NodeSpec, etcd: EtcdChanges) -> list[PartChange]:
    """Return a node's changes, each after those that it needs. The user's files and routes are not among them."""
    name = spec.record.name
    host = plan_input.observed.hosts[name]
    wanted = [spec.containers[component] for component in COMPONENTS if component in spec.containers]
    control_plane = [
        _control_plane_change(plan_input, name, container, etcd)
        for container in wanted
        if COMPONENTS[container.name].tier is not Tier.NODE
    ]
    if not covers_whole_node(plan_input, name):
        return list(filter(None, control_plane))
    setups = [
        _setup_change(setup, host)
        for setup in spec.setups.values()
        if not setup.has_own_phase and setup.name not in spec.left_alone
    ]
    others = [
        _node_container_change(plan_input, name, container)
        for container in wanted
        if COMPONENTS[container.name].tier is Tier.NODE
    ]
    return list(filter(None, (*control_plane, *setups, *others)))


def covers_whole_node(plan_input: PlanInput, node: str) -> bool:
    """Whether the run looks after a node's Node object, pod runtime, kubelet and proxies."""
    is_unknown = node in plan_input.desired.unlisted and not plan_input.upgrading
    return not (plan_input.scope.only_follows(node) or is_unknown)


def replacement(container: Container, found: Drift, peers: tuple[str, ...], copies: int) -> PartChange:
    """Return the change that replaces a working copy of a component, once those on `peers` are healthy."""
    name = container.name
    action = actions.RunContainer(
        container, replaces=True, peers=peers, pauses_api=rollout.pauses_api(name, copies)
    )
    return _container_change(action, found, in_turn=True, note=rollout.outage_note(name, copies))


def api_server_replacement(
    plan_input: PlanInput, node: str, container: Container, found: Drift
) -> PartChange:
    """Return the change that replaces a working API server."""
    servers = [r.name for r in plan_input.staying(Role.CONTROLPLANE) if r.name in plan_input.specs]
    return replacement(container, found, tuple(other for other in servers if other != node), len(servers))


def _control_plane_change(
    plan_input: PlanInput, node: str, wanted: Container, etcd: EtcdChanges
) -> PartChange | None:
    host, tier = plan_input.observed.hosts[node], COMPONENTS[wanted.name].tier
    if tier is Tier.DATASTORE:
        return _member_change(plan_input, node, wanted, etcd)
    only_follows = plan_input.scope.only_follows(node)
    if not (found := drift.of_container(wanted, host)):
        return None
    if tier is Tier.API and host.api_ready:
        must_restart = etcd.changes_endpoints or not only_follows or _newcomers_concern_api(plan_input)
        return api_server_replacement(plan_input, node, wanted, found) if must_restart else None
    if tier is Tier.CONTROLLER and only_follows:
        return None
    if tier is Tier.API:
        return _container_change(actions.RunContainer(wanted, found.exists), found, in_turn=False)
    # Without an API there is no leader to take over from. The end of the run proves whichever copy wins.
    action = actions.RunContainer(wanted, found.exists, must_lead=plan_input.observed.api is not None)
    has_rivals = action.must_lead and len(plan_input.staying(Role.CONTROLPLANE)) > 1
    # Elected components have no quorum to keep, so one that crashes on a peer holds up no repair.
    return _container_change(action, found, in_turn=found.running, note=rollout.LEADER_NOTE * has_rivals)


def _newcomers_concern_api(plan_input: PlanInput) -> bool:
    """Whether the API servers have to learn of a joining etcd member, or to shut out a joining node's namesake.

    That holds even after the join, since the run that made it may have been killed before their turn.
    """
    members = (record.name for record in plan_input.staying(Role.ETCD))
    return not plan_input.scope.joining.isdisjoint((*members, *plan_input.state.shut_out_hosts.values()))


def _member_change(
    plan_input: PlanInput, node: str, wanted: Container, etcd: EtcdChanges
) -> PartChange | None:
    answering = plan_input.observed.hosts
    if found := etcd.restarts.get(node):
        peers = tuple(other for other in etcd.copies if other != node and other in answering)
        return replacement(wanted, found, peers, len(etcd.copies))
    if not (found := etcd.repairs.get(node)):
        return None
    # One that runs may only have been slow to answer, and may be part of the quorum.
    peers = tuple(other for other in etcd.healthy if other in answering) if found.running else ()
    return _container_change(actions.RunContainer(wanted, found.exists, peers=peers), found, in_turn=False)


def _node_container_change(plan_input: PlanInput, node: str, wanted: Container) -> PartChange | None:
    component, api = COMPONENTS[wanted.name], plan_input.observed.api
    host = plan_input.observed.hosts[node]
    found = drift.of_container(wanted, host)
    # Until it has reached the API, it has no rules to write.
    if not found and api and drift.lost_service_rules([wanted], host):
        found = Drift("the iptables rules for Services are missing", exists=True, running=True, damaged=True)
    if not found and component.runs_pods and api and node not in api.nodes:
        found = Drift("the Node object was deleted", exists=True, running=True, damaged=True)
    if not found:
        return None
    action = actions.RunContainer(
        wanted,
        found.exists,
        cordon=component.runs_pods and found.running and not plan_input.drains_for_restarts,
        trial=found.untried and component.pod_trial is not None,
    )
    return _container_change(action, found, in_turn=found.running)


def _container_change(
    action: actions.RunContainer, found: Drift, *, in_turn: bool, note: str = ""
) -> PartChange:
    component = COMPONENTS[action.container.name]
    return PartChange(
        component.name,
        action,
        found.reason + note,
        found,
        in_turn,
        tier=component.tier,
        needs=component.needs,
        restarts=found.running,
        disturbs_pods=component.runs_pods and found.running and not found.damaged,
        serves_api=component.serves_api,
        reads_files=bool(action.container.reads),
    )


def _setup_change(wanted: Setup, host: HostSeen) -> PartChange | None:
    if not (found := drift.of_setup(wanted, host)):
        return None
    restarts = wanted.runs_pods and found.running
    action = actions.ApplySetup(wanted, trial=found.untried and bool(wanted.pod_trial), restarts=restarts)
    return PartChange(
        wanted.name,
        action,
        found.reason,
        found,
        # A set-up without a `reload` only adds to a host, so there is nothing to roll back.
        in_turn=restarts or (found.untried and bool(wanted.reload)) or drift.has_rollback(wanted.name, host),
        needs=wanted.needs,
        restarts=restarts,
        disturbs_pods=restarts and not found.damaged,
        is_heavy=wanted.is_heavy,
    )


def files_change(spec: NodeSpec, host: HostSeen) -> PartChange | None:
    """Return the change of the user's files on a node, if they differ."""
    if layout.FILES in spec.left_alone:
        return None
    if wanted := spec.setups.get(layout.FILES):
        found = drift.of_setup(wanted, host)
    elif drift.installed(layout.FILES, host) or drift.has_rollback(layout.FILES, host):
        found = Drift("`files` lists nothing for this node any more", exists=True, running=True, untried=True)
    else:
        found = None
    if not found:
        return None
    is_repair = found.damaged and not found.untried
    return PartChange(layout.FILES, actions.PlaceFiles(wanted), found.reason, found, in_turn=not is_repair)
