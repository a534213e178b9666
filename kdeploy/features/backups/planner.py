"""Plans the parts of a restore that `up` has no steps for: new etcd data everywhere, and a tidy API."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.desired.components.declaration import API, Tier
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.desired.model import Addon, Container
from kdeploy.model.observed import member_name, peer_url
from kdeploy.plan import actions, drift, guards, images
from kdeploy.plan.graph import Graph, Plan, Step
from kdeploy.plan.inputs import PlanInput
from kdeploy.state.model import NodeRecord, State
from kdeploy.support.errors import RefusedError

# Each holds a cache of what the API said. Pods, and the proxy that has no such cache, keep running.
_STOPPED = (
    *(name for name, c in COMPONENTS.items() if API in c.needs),
    *layout.CONTROL_PLANE[::-1],
    layout.ETCD,
)


@dataclass(frozen=True)
class Seed:
    """What every new member is built from."""

    database: Path
    """On this machine, compressed."""
    token: str
    revision: int


class UnpackSnapshot(actions.StartsContainer):
    verb = "unpack snapshot"
    seed: Seed
    record: NodeRecord
    members: tuple[tuple[str, str], ...]


class Halt(actions.StopContainers):
    """Stops containers at once, and deletes them."""


class SwapEtcdData(actions.StartsContainer):
    verb = "restore etcd"


class TidyRestored(actions.Action):
    verb = "tidy restored objects"
    addons: tuple[Addon, ...]


class NoteStage(actions.Action):
    verb = "save state"
    stage: str


def check_restorable(plan_input: PlanInput) -> None:
    """Refuse a restore while a host that cannot be stopped is alive, as it would go on serving the old data."""
    guards.check_membership(plan_input)
    membership, observed = plan_input.membership, plan_input.observed
    for record in membership.leaving:
        if record.name in observed.hosts:
            raise RefusedError(
                f"this node is still running at {record.login.address}, but cluster.yml does not list it",
                code="node_unlisted",
                node=record.name,
                remedy="Add the node to cluster.yml again, and remove it after the restore. To test a snapshot "
                "on other hosts while the cluster is running, first run `kdeploy up` on those hosts.",
            )
    unreached = [record for record in membership.staying if record.name not in observed.hosts]
    serving = {member.peer_url for member in observed.members if member.healthy}
    live = observed.api.live_nodes if observed.api else frozenset()
    for record in (*unreached, *membership.leaving, *membership.replaced):
        gone = record in membership.replaced or record.name in membership.blank
        if peer_url(record.ip) in serving or (record.is_critical and not gone and record.name in live):
            raise RefusedError(
                f"the host at {record.login.address} still serves the cluster, and kdeploy cannot reach "
                "it over SSH to stop it",
                code="host_down",
                node=record.name,
                remedy="List the host in cluster.yml and fix SSH access to it, or power it off and try "
                "again in a minute.",
            )
    if not any(record.name in observed.hosts for record in plan_input.staying(Role.ETCD)):
        raise guards.last_of_role("working etcd")


def without_the_dead(plan_input: PlanInput) -> State:
    """Return the state without the nodes that are gone. The restored data has nothing of theirs to drain."""
    membership, state = plan_input.membership, plan_input.state
    for record in membership.leaving:
        state = state.forgetting(record, cleaned=record.name in membership.blank)
    for record in membership.replaced:
        state = state.forgetting(record, cleaned=membership.was_reinstalled(record))
    return state.but(nodes=without_lost_members(membership.staying, plan_input.observed.hosts))


def without_lost_members(records: Iterable[NodeRecord], up: Collection[str]) -> tuple[NodeRecord, ...]:
    """Take the etcd role from hosts that are down. Should they come back together, no API server may use them."""
    return tuple(r if r.name in up else r.but(roles=r.roles - {Role.ETCD}) for r in records)


def changed_containers(plan_input: PlanInput) -> Iterator[tuple[str, Container]]:
    """Yield what will start with other settings, and so is tried first. Unpacking is the trial of etcd's image."""
    for node, spec in plan_input.specs.items():
        for name, container in spec.containers.items():
            found = plan_input.observed.hosts[node].containers.get(name)
            if COMPONENTS[name].tier is not Tier.DATASTORE and found and found.spec != container.digest:
                yield node, container


def plan_swap(plan_input: PlanInput, state: State, seed: Seed, next_stage: str) -> Plan:
    """Plan the swap of etcd's data. Nothing is recorded or stopped until every etcd host has built its member."""
    graph, specs = Graph(), plan_input.specs
    records = [record for record in state.nodes if Role.ETCD in record.roles]
    members = tuple((member_name(record.name), peer_url(record.ip)) for record in records)
    containers = {record.name: specs[record.name].containers[layout.ETCD] for record in records}
    pulls = {
        name: images.pull(graph, name, plan_input.observed.hosts[name], spec.images)
        for name, spec in specs.items()
    }
    unpacked = [
        graph.add(
            r.name,
            UnpackSnapshot(containers[r.name], seed, r, members),
            "verify the snapshot before anything stops",
            pulls.get(r.name),
        )
        for r in records
    ]
    noted = graph.add(
        None, actions.SaveState(state), "record that the restore has started", *unpacked, *pulls.values()
    )
    stopped = _stop(graph, plan_input, noted)
    swapped = []
    for name, spec in specs.items():
        host, last = plan_input.observed.hosts[name], stopped
        identity = host.facts.identity
        if stale := identity and identity.host_id != spec.record.host_id and identity.host_id:
            last = graph.add(
                name, actions.CleanHost(stale), "the host still has the files of a removed node", last
            )
        if stale or layout.IDENTITY not in host.files:
            last = graph.add(name, actions.ClaimHost(spec.record.host_id), "new host", last)
        if name in containers:
            reason = "the current etcd data is moved aside" if host.has_etcd_data else "new member"
            last = graph.add(name, SwapEtcdData(containers[name]), reason, last)
        elif drift.installed(layout.ETCD, host) and not stale:
            last = graph.add(
                name, actions.Uninstall((layout.ETCD,)), "the node no longer has the etcd role", last
            )
        swapped.append(last)
    formed = graph.add(None, actions.FormEtcd(tuple(containers.items())), "from the snapshot", *swapped)
    graph.add(None, NoteStage(next_stage), "record that the etcd data is restored", formed)
    return graph.finish()


def plan_tidy(plan_input: PlanInput, next_stage: str) -> Plan:
    graph = Graph()
    tidied = graph.add(
        None, TidyRestored(plan_input.desired.addons), "the snapshot has outdated Nodes and leader leases"
    )
    graph.add(None, NoteStage(next_stage), "record that only the normal start is left", tidied)
    return graph.finish()


def _stop(graph: Graph, plan_input: PlanInput, noted: Step) -> Step:
    candidates = [each for name in _STOPPED for each in (name, layout.previous(name))]
    halted = [
        graph.add(node, Halt(present), "the etcd data is about to be replaced", noted)
        for node, host in plan_input.observed.hosts.items()
        if (present := tuple(name for name in candidates if name in host.containers))
    ]
    return graph.milestone("stopped", noted, *halted)
