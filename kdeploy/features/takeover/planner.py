"""Plans a takeover from RKE: converting each node in turn, and closing what RKE left open."""

from collections.abc import Mapping
from dataclasses import replace

from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.desired.model import NodeSpec, Setup
from kdeploy.features.takeover.actions import (
    CloseRkeAccess,
    ConvertNode,
    RecordTakeover,
    RemoveRke,
    ReplaceRkeAddon,
    SnapshotRkeEtcd,
)
from kdeploy.model import rke
from kdeploy.model.observed import ContainerSeen, HostSeen, Identity, Observed, member_name
from kdeploy.plan import actions, drift, planner
from kdeploy.plan.graph import Graph, Plan, Step
from kdeploy.plan.images import plan_images
from kdeploy.plan.inputs import Desired, PlanInput
from kdeploy.plan.stages import Stages
from kdeploy.support.errors import RefusedError

# What RKE has a counterpart of. The kubelet goes last: the pods that it starts need all the others.
_CONVERTED = (layout.ETCD, *layout.CONTROL_PLANE, layout.API_PROXY, layout.KUBE_PROXY, layout.KUBELET)


def plan(given: PlanInput, after_takeover: Desired) -> Plan:
    """Converts every node, and goes on with the ordinary plan for the cluster that this leaves."""
    graph = Graph()
    stages = Stages(graph)
    planner.save_state(graph, stages, given.desired)
    converted = _plan_conversion(graph, stages, given)
    later = Stages(graph, graph.milestone("every node converted", *graph.steps))
    planner.add_steps(graph, later, PlanInput(after_takeover, converted), plan_closing)
    plan_images(graph, given, stages)
    return graph.finish()


def is_untouched(host: HostSeen) -> bool:
    """Its conversion has not begun, or was taken back."""
    return not any(found.spec or name.startswith(rke.aside("")) for name, found in host.containers.items())


def is_whole(spec: NodeSpec, host: HostSeen) -> bool:
    found = (host.containers.get(container) for container in spec.containers)
    return all(container and container.running and container.spec for container in found)


def converting_specs(given: PlanInput) -> dict[str, NodeSpec]:
    """Each with only the containers that take the place of RKE's."""
    return {
        name: replace(
            spec, containers={key: spec.containers[key] for key in _CONVERTED if key in spec.containers}
        )
        for name, spec in given.specs.items()
    }


def peers_of(node: str, specs: Mapping[str, NodeSpec]) -> tuple[NodeSpec, ...]:
    return tuple(spec for name, spec in specs.items() if spec.record.is_critical and name != node)


def has_refuge(given: PlanInput, node: str) -> bool:
    return any(record.name != node for record in given.staying(Role.WORKER))


def _plan_conversion(graph: Graph, stages: Stages, given: PlanInput) -> Observed:
    """Returns what will be observed once every node has converted."""
    assert given.state.rke
    hosts, specs = given.observed.hosts, converting_specs(given)
    for name in (record.name for record in given.membership.staying if record.name not in specs):
        raise RefusedError(
            "a takeover needs every node, and this one does not answer",
            code="host_down",
            node=name,
            remedy="Bring it back. If it is gone for good, delete its entry from the cluster file.",
        )

    def urgency(spec: NodeSpec) -> tuple[bool, ...]:
        roles = spec.record.roles
        return is_untouched(hosts[spec.record.name]), Role.ETCD not in roles, Role.CONTROLPLANE not in roles

    done = given.state.rke.converted
    pending = sorted(
        (s for name, s in specs.items() if name not in done or not is_whole(s, hosts[name])), key=urgency
    )
    prepared = [_prepare(graph, stages, spec, hosts[spec.record.name]) for spec in pending]
    last = graph.milestone("ready to convert", stages.saved, *prepared)
    if all(is_untouched(hosts[name]) for name in specs):
        last = _begin(graph, given, last)
    for spec in pending:
        name = spec.record.name
        reason = "RKE runs it" if is_untouched(hosts[name]) else "its conversion is not whole"
        last = graph.add(
            name, ConvertNode(spec, peers_of(name, specs), has_refuge(given, name)), reason, last
        )

    converted = {s.record.name: _as_converted(s, hosts[s.record.name], given) for s in pending}
    staying = {member_name(name) for name in specs}
    members = tuple(replace(m, healthy=m.healthy or m.name in staying) for m in given.observed.members)
    return replace(given.observed, hosts={**hosts, **converted}, members=members)


def plan_closing(graph: Graph, stages: Stages, given: PlanInput) -> None:
    """Comes last: until then, RKE's containers are a way back."""
    takeover = given.state.rke
    if not takeover or given.scope.membership_only:
        return
    for addon in given.desired.addons:
        if addon.rke_block and not addon.kept:
            graph.add(None, ReplaceRkeAddon(addon), "it takes the place of RKE's", stages.apis_restarted)
    replaced = {addon.rke_block for addon in given.desired.addons if not addon.kept}
    kept = {block: digest for block, digest in takeover.kept_addons.items() if block not in replaced}
    after, reason = takeover.but(kept_addons=kept), "RKE's add-ons are replaced"
    if takeover.stage == "closing" and not graph.held and len(given.specs) == len(given.membership.staying):
        action = CloseRkeAccess(tuple(addon for addon in given.desired.addons if addon.kept))
        closed = graph.add(None, action, "nothing uses its shared identity and accounts", *graph.steps)
        for name, spec in given.specs.items():
            graph.add(name, RemoveRke(_files_in_use(spec)), "its containers and keys are left", closed)
        after, reason = after.but(stage="done"), "nothing of RKE's runs"
    if after != takeover:
        graph.add(None, RecordTakeover(after), reason, *graph.steps)


def _setups(spec: NodeSpec) -> list[Setup]:
    return [setup for name, setup in spec.setups.items() if name in (*layout.CORE_SETUPS, layout.FILES)]


def _prepare(graph: Graph, stages: Stages, spec: NodeSpec, host: HostSeen) -> Step:
    """None of this disturbs what RKE runs."""
    name, last = spec.record.name, stages.saved
    if layout.IDENTITY not in host.files:
        last = graph.add(name, actions.ClaimHost(spec.record.host_id), "taken over from RKE", last)
    for setup in _setups(spec):
        if found := drift.of_setup(setup, host):
            last = graph.add(name, actions.ApplySetup(setup), found.reason, last)
    return last


def _begin(graph: Graph, given: PlanInput, last: Step) -> Step:
    """What must precede the first node. It needs RKE's cluster to be up, so a resumed run leaves it out."""
    healthy = {member.name for member in given.observed.members if member.healthy}
    donors = sorted(given.staying(Role.ETCD), key=lambda record: member_name(record.name) not in healthy)
    for record in donors[:1]:
        image = given.specs[record.name].containers[layout.ETCD].image
        last = graph.add(record.name, SnapshotRkeEtcd(image), "before the takeover", last)
    access = given.desired.addons[0]
    return graph.add(None, actions.ApplyAddon(access), "kdeploy's API servers must reach the kubelets", last)


def _as_converted(spec: NodeSpec, host: HostSeen, given: PlanInput) -> HostSeen:
    containers, setups = spec.containers.values(), _setups(spec)
    files = [file for container in containers for file in container.files]
    files += [file for setup in setups for file in setup.files]
    return replace(
        host,
        facts=replace(host.facts, identity=Identity(given.state.cluster_id, spec.record.host_id)),
        containers={container.name: ContainerSeen(True, container.digest) for container in containers},
        images=host.images.union((c.image for c in containers), *(setup.images for setup in setups)),
        files={layout.IDENTITY: "", **host.files, **{file.path: file.fingerprint for file in files}},
        setups={**host.setups, **{setup.name: setup.digest for setup in setups}},
        api_ready=layout.API_SERVER in spec.containers,
    )


def _files_in_use(spec: NodeSpec) -> tuple[str, ...]:
    """RKE's files that the user's `extra_args`, `extra_binds` or `extra_env` name."""
    words = (word for c in spec.containers.values() for word in (*c.command, *c.binds, *c.env))
    tails = (tail for word in words for tail in word.split(f"{rke.SSL_DIR}/")[1:])
    return tuple(sorted({tail.replace(",", ":").partition(":")[0] for tail in tails}))
