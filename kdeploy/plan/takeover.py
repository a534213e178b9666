"""Plans a takeover from RKE: converting each node in turn, and closing what RKE left open."""

from dataclasses import dataclass, replace
from typing import ClassVar

from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.desired.model import Addon, NodeSpec, Setup
from kdeploy.desired.rke_links import RKE_LINKS
from kdeploy.errors import RefusedError
from kdeploy.observed import ContainerSeen, HostSeen, Identity, member_name
from kdeploy.plan import actions, drift
from kdeploy.plan.graph import Graph, Step
from kdeploy.plan.situation import Situation, Stages
from kdeploy.rke import layout as rke
from kdeploy.state.model import Takeover


@dataclass(frozen=True)
class SnapshotRkeEtcd(actions.Action):
    verb: ClassVar[str] = "snapshot etcd"
    image: str

    @property
    def images(self) -> tuple[str, ...]:
        return (self.image,)


@dataclass(frozen=True)
class ConvertNode(actions.Action):
    """One step, so that a failure in any part of it puts the whole node back."""

    verb: ClassVar[str] = "convert"
    spec: NodeSpec
    peers: tuple[NodeSpec, ...]
    """The other etcd and control-plane nodes, which must be healthy first."""
    drain: bool

    @property
    def images(self) -> tuple[str, ...]:
        return tuple(container.image for container in self.spec.containers.values())


@dataclass(frozen=True)
class CloseRkeAccess(actions.Action):
    verb: ClassVar[str] = "close RKE's access"
    kept: tuple[Addon, ...]


@dataclass(frozen=True)
class RemoveRke(actions.Action):
    verb: ClassVar[str] = "remove RKE"
    files_in_use: tuple[str, ...]


@dataclass(frozen=True)
class RecordTakeover(actions.Action):
    verb: ClassVar[str] = "record takeover"
    takeover: Takeover


def is_untouched(host: HostSeen) -> bool:
    """Its conversion has not begun, or was taken back."""
    return not any(found.spec or name.startswith(rke.aside("")) for name, found in host.containers.items())


def plan_conversion(graph: Graph, stages: Stages, situation: Situation) -> Situation:
    """Returns the situation as it is once every node has converted."""
    assert situation.sequel and situation.state.rke
    hosts, specs = situation.observed.hosts, situation.specs
    for name in (record.name for record in situation.roster.staying if record.name not in specs):
        raise RefusedError(
            "a takeover needs every node, and this one does not answer",
            code="host_down",
            node=name,
            remedy="Bring it back. If it is gone for good, delete its entry from the cluster file.",
        )

    def is_whole(name: str) -> bool:
        found = (hosts[name].containers.get(container) for container in specs[name].containers)
        return all(container and container.running and container.spec for container in found)

    def urgency(spec: NodeSpec) -> tuple[bool, ...]:
        roles = spec.record.roles
        return is_untouched(hosts[spec.record.name]), Role.ETCD not in roles, Role.CONTROLPLANE not in roles

    done = situation.state.rke.converted
    pending = sorted((s for name, s in specs.items() if name not in done or not is_whole(name)), key=urgency)
    prepared = [_prepare(graph, stages, spec, hosts[spec.record.name]) for spec in pending]
    last = graph.milestone("ready to convert", stages.saved, *prepared)
    if all(is_untouched(hosts[name]) for name in specs):
        last = _begin(graph, situation, last)
    for spec in pending:
        name = spec.record.name
        peers = tuple(other for other in specs.values() if other.record.is_critical and other is not spec)
        has_refuge = any(record.name != name for record in situation.staying(Role.WORKER))
        reason = "RKE runs it" if is_untouched(hosts[name]) else "its conversion is not whole"
        last = graph.add(name, ConvertNode(spec, peers, has_refuge), reason, last)

    converted = {s.record.name: _as_converted(s, hosts[s.record.name], situation) for s in pending}
    staying = {member_name(name) for name in specs}
    members = tuple(replace(m, healthy=m.healthy or m.name in staying) for m in situation.observed.members)
    observed = replace(situation.observed, hosts={**hosts, **converted}, members=members)
    return replace(situation.sequel, observed=observed)


def plan_closing(graph: Graph, situation: Situation) -> None:
    """Comes last: until then, RKE's containers are a way back."""
    takeover = situation.state.rke
    if not takeover or situation.membership_only:
        return
    replaced = {addon.rke_block for addon in situation.addons if not addon.kept}
    kept = {block: digest for block, digest in takeover.kept_addons.items() if block not in replaced}
    after, reason = takeover.but(kept_addons=kept), "RKE's add-ons are replaced"
    if (
        takeover.stage == "closing"
        and not graph.held
        and len(situation.specs) == len(situation.roster.staying)
    ):
        action = CloseRkeAccess(tuple(addon for addon in situation.addons if addon.kept))
        closed = graph.add(None, action, "nothing uses its shared identity and accounts", *graph.steps)
        for name, spec in situation.specs.items():
            graph.add(name, RemoveRke(_files_in_use(spec)), "its containers and keys are left", closed)
        after, reason = after.but(stage="done"), "nothing of RKE's runs"
    if after != takeover:
        graph.add(None, RecordTakeover(after), reason, *graph.steps)


def _setups(spec: NodeSpec) -> list[Setup]:
    return [setup for name, setup in spec.setups.items() if name in (*layout.CORE_SETUPS, RKE_LINKS)]


def _prepare(graph: Graph, stages: Stages, spec: NodeSpec, host: HostSeen) -> Step:
    """None of this disturbs what RKE runs."""
    name, last = spec.record.name, stages.saved
    if layout.IDENTITY not in host.files:
        last = graph.add(name, actions.ClaimHost(spec.record.host_id), "taken over from RKE", last)
    for setup in _setups(spec):
        if found := drift.of_setup(setup, host):
            last = graph.add(name, actions.ApplySetup(setup), found.reason, last)
    return last


def _begin(graph: Graph, situation: Situation, last: Step) -> Step:
    """What must precede the first node. It needs RKE's cluster to be up, so a resumed run leaves it out."""
    healthy = {member.name for member in situation.observed.members if member.healthy}
    donors = sorted(situation.staying(Role.ETCD), key=lambda record: member_name(record.name) not in healthy)
    for record in donors[:1]:
        image = situation.specs[record.name].containers[layout.ETCD].image
        last = graph.add(record.name, SnapshotRkeEtcd(image), "before the takeover", last)
    access = situation.addons[0]
    return graph.add(None, actions.ApplyAddon(access), "kdeploy's API servers must reach the kubelets", last)


def _as_converted(spec: NodeSpec, host: HostSeen, situation: Situation) -> HostSeen:
    containers, setups = spec.containers.values(), _setups(spec)
    files = [file for container in containers for file in container.files]
    files += [file for setup in setups for file in setup.files]
    return replace(
        host,
        facts=replace(host.facts, identity=Identity(situation.state.cluster_id, spec.record.host_id)),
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
