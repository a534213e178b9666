"""Plans a takeover from RKE: converting each node in turn, and closing what RKE left open."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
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
from kdeploy.plan import actions, drift, hosts, images, planner
from kdeploy.plan.graph import Graph, Plan, Step
from kdeploy.plan.inputs import Desired, PlanInput
from kdeploy.plan.rollout import roll_out
from kdeploy.plan.run import Run
from kdeploy.support.errors import RefusedError

# What RKE has a counterpart of. The kubelet goes last: the pods that it starts need all the others.
_CONVERTED = (layout.ETCD, *layout.CONTROL_PLANE, layout.API_PROXY, layout.KUBE_PROXY, layout.KUBELET)


def plan(plan_input: PlanInput, after_takeover: Desired) -> Plan:
    """Convert every node, and go on with the ordinary phases for the cluster that this leaves."""
    graph, pending = Graph(), _pending(plan_input)
    later = Run.of(graph, PlanInput(after_takeover, _after_conversion(plan_input, pending)))
    needed = defaultdict(list, {spec.record.name: _images(spec) for spec in pending})
    for node, references in later.images.items():
        needed[node] += references

    pulled = images.pull_images(graph, plan_input, needed)
    saved = hosts.save_state(graph, plan_input.desired, pulled.done)
    converted = _convert_nodes(graph, plan_input, pending, saved)
    planner.add_phases(later, images.Pulled(converted), plan_closing)
    return graph.finish()


def is_untouched(host: HostSeen) -> bool:
    """Whether a host's conversion has not begun, or was taken back."""
    return not any(found.spec or name.startswith(rke.aside("")) for name, found in host.containers.items())


def is_whole(spec: NodeSpec, host: HostSeen) -> bool:
    """Whether a host runs kdeploy's container for each of its components."""
    found = (host.containers.get(container) for container in spec.containers)
    return all(container and container.running and container.spec for container in found)


def converting_specs(plan_input: PlanInput) -> dict[str, NodeSpec]:
    """Return the specs with only the containers that take the place of RKE's."""
    return {
        name: replace(
            spec, containers={key: spec.containers[key] for key in _CONVERTED if key in spec.containers}
        )
        for name, spec in plan_input.specs.items()
    }


def peers_of(node: str, specs: Mapping[str, NodeSpec]) -> tuple[NodeSpec, ...]:
    return tuple(spec for name, spec in specs.items() if spec.record.is_critical and name != node)


def has_refuge(plan_input: PlanInput, node: str) -> bool:
    """Whether another worker can take a node's pods."""
    return any(record.name != node for record in plan_input.staying(Role.WORKER))


def _pending(plan_input: PlanInput) -> list[NodeSpec]:
    """Return the nodes that have yet to convert: etcd's first, then the control plane's, then workers."""
    assert plan_input.state.rke
    seen, specs = plan_input.observed.hosts, converting_specs(plan_input)
    for name in (record.name for record in plan_input.membership.staying if record.name not in specs):
        raise RefusedError(
            "a takeover needs every node, and this one does not answer",
            code="host_down",
            node=name,
            remedy="Bring the host back up. If it is permanently lost, delete its entry from cluster.yml.",
        )
    done = plan_input.state.rke.converted
    return sorted(
        (spec for name, spec in specs.items() if name not in done or not is_whole(spec, seen[name])),
        key=lambda spec: (Role.ETCD not in spec.record.roles, Role.CONTROLPLANE not in spec.record.roles),
    )


def _convert_nodes(graph: Graph, plan_input: PlanInput, pending: Sequence[NodeSpec], saved: Step) -> Step:
    """Prepare all hosts together, and then convert one node at a time, as each restarts all of its pods."""
    seen, specs = plan_input.observed.hosts, converting_specs(plan_input)
    prepared = [_prepare(graph, spec, seen[spec.record.name], saved) for spec in pending]
    ready = graph.milestone("ready to convert", saved, *prepared)
    if pending and all(is_untouched(seen[name]) for name in specs):
        ready = _begin(graph, plan_input, ready)

    def turn(name: str, last: Step | None) -> Step:
        reason = "RKE runs it" if is_untouched(seen[name]) else "an earlier conversion did not finish"
        action = ConvertNode(specs[name], peers_of(name, specs), has_refuge(plan_input, name))
        return graph.add(name, action, reason, last)

    begun = {name for name in specs if not is_untouched(seen[name])}
    return roll_out(graph, [spec.record for spec in pending], turn, ready, unfinished=begun)


def _after_conversion(plan_input: PlanInput, pending: Sequence[NodeSpec]) -> Observed:
    """Return what will be observed once every node has converted."""
    seen = plan_input.observed.hosts
    converted = {s.record.name: _as_converted(s, seen[s.record.name], plan_input) for s in pending}
    staying = {member_name(name) for name in plan_input.specs}
    members = tuple(replace(m, healthy=m.healthy or m.name in staying) for m in plan_input.observed.members)
    return replace(plan_input.observed, hosts={**seen, **converted}, members=members)


def plan_closing(graph: Graph, plan_input: PlanInput, control_plane_restarted: Step) -> None:
    """Replace RKE's add-ons, close its access and remove what is left. Until then, its containers are a way back."""
    takeover = plan_input.state.rke
    if not takeover or plan_input.scope.membership_only:
        return
    for addon in plan_input.desired.addons:
        if addon.rke_block and not addon.kept:
            graph.add(None, ReplaceRkeAddon(addon), "replaces RKE's add-on", control_plane_restarted)
    replaced = {addon.rke_block for addon in plan_input.desired.addons if not addon.kept}
    kept = {block: digest for block, digest in takeover.kept_addons.items() if block not in replaced}
    after, reason = takeover.but(kept_addons=kept), "RKE's add-ons are replaced"
    if (
        takeover.stage == "closing"
        and not graph.held
        and len(plan_input.specs) == len(plan_input.membership.staying)
    ):
        action = CloseRkeAccess(tuple(addon for addon in plan_input.desired.addons if addon.kept))
        closed = graph.add(
            None,
            action,
            "RKE's shared node identity and service accounts are no longer used",
            graph.everything_so_far(),
        )
        for name, spec in plan_input.specs.items():
            graph.add(
                name,
                RemoveRke(_files_in_use(spec)),
                "RKE's containers and keys are still on the host",
                closed,
            )
        after, reason = after.but(stage="done"), "RKE's containers no longer run"
    if after != takeover:
        graph.add(None, RecordTakeover(after), reason, graph.everything_so_far())


def _setups(spec: NodeSpec) -> list[Setup]:
    """Return the set-ups that a node's containers need."""
    return [spec.setups[name] for name in (*layout.CORE_SETUPS, layout.FILES) if name in spec.setups]


def _images(spec: NodeSpec) -> list[str]:
    return [*(c.image for c in spec.containers.values()), *(i for s in _setups(spec) for i in s.images)]


def _prepare(graph: Graph, spec: NodeSpec, host: HostSeen, last: Step) -> Step:
    """Claim a host and apply its set-ups. None of this disturbs what RKE runs."""
    name = spec.record.name
    if layout.IDENTITY not in host.files:
        last = graph.add(name, actions.ClaimHost(spec.record.host_id), "taken over from RKE", last)
    for setup in _setups(spec):
        if found := drift.of_setup(setup, host):
            last = graph.add(name, actions.ApplySetup(setup), found.reason, last)
    return last


def _begin(graph: Graph, plan_input: PlanInput, last: Step) -> Step:
    """Add what must precede the first node. It needs RKE's cluster to be up, so a resumed run leaves it out."""
    healthy = {member.name for member in plan_input.observed.members if member.healthy}
    donors = sorted(plan_input.staying(Role.ETCD), key=lambda record: member_name(record.name) not in healthy)
    for record in donors[:1]:
        image = plan_input.specs[record.name].containers[layout.ETCD].image
        last = graph.add(record.name, SnapshotRkeEtcd(image), "before the takeover", last)
    access = plan_input.desired.addons[0]
    return graph.add(None, actions.ApplyAddon(access), "kdeploy's API servers must reach the kubelets", last)


def _as_converted(spec: NodeSpec, host: HostSeen, plan_input: PlanInput) -> HostSeen:
    containers, setups = spec.containers.values(), _setups(spec)
    files = [file for container in containers for file in container.files]
    files += [file for setup in setups for file in setup.files]
    return replace(
        host,
        facts=replace(host.facts, identity=Identity(plan_input.state.cluster_id, spec.record.host_id)),
        containers={container.name: ContainerSeen(True, container.digest) for container in containers},
        images=host.images.union(_images(spec)),
        files={layout.IDENTITY: "", **host.files, **{file.path: file.fingerprint for file in files}},
        setups={**host.setups, **{setup.name: setup.digest for setup in setups}},
        api_ready=layout.API_SERVER in spec.containers,
    )


def _files_in_use(spec: NodeSpec) -> tuple[str, ...]:
    """List RKE's files that the user's `extra_args`, `extra_binds` or `extra_env` name."""
    words = (word for c in spec.containers.values() for word in (*c.command, *c.binds, *c.env))
    tails = (tail for word in words for tail in word.split(f"{rke.SSL_DIR}/")[1:])
    return tuple(sorted({tail.replace(",", ":").partition(":")[0] for tail in tails}))
