"""What only a takeover does."""

from kdeploy.desired.model import Addon, Container, NodeSpec
from kdeploy.model.results import Impact
from kdeploy.plan import rollout
from kdeploy.plan.actions import Action, ApplyAddon
from kdeploy.state.model import Takeover


class SnapshotRkeEtcd(Action):
    verb = "snapshot etcd"
    image: str

    @property
    def images(self) -> tuple[str, ...]:
        return (self.image,)


class ConvertNode(Action):
    """One step, so that a failure in any part of it puts the whole node back."""

    verb = "convert"
    spec: NodeSpec
    peers: tuple[NodeSpec, ...]
    """The other etcd and control-plane nodes, which must be healthy first."""
    drain: bool

    @property
    def images(self) -> tuple[str, ...]:
        return tuple(container.image for container in self.replacements)

    @property
    def replacements(self) -> tuple[Container, ...]:
        return tuple(self.spec.containers.values())

    def impact(self, node: str) -> Impact:
        return _whole_node(self.spec, self.peers, self.drain)


class RevertNode(Action):
    verb = "give back to RKE"
    spec: NodeSpec
    peers: tuple[NodeSpec, ...]
    drain: bool

    def impact(self, node: str) -> Impact:
        return _whole_node(self.spec, self.peers, self.drain)


def _whole_node(spec: NodeSpec, peers: tuple[NodeSpec, ...], drain: bool) -> Impact:
    pauses_api = any(
        rollout.pauses_api(name, 1 + sum(name in peer.containers for peer in peers))
        for name in spec.containers
    )
    return Impact((*spec.containers, "every pod"), (spec.record.name,) if drain else (), pauses_api)


class ReleaseHost(Action):
    verb = "remove kdeploy"


class CloseRkeAccess(Action):
    verb = "close RKE's access"
    kept: tuple[Addon, ...]


class RemoveRke(Action):
    verb = "remove RKE"
    files_in_use: tuple[str, ...]


class RecordTakeover(Action):
    verb = "record takeover"
    takeover: Takeover


class ReplaceRkeAddon(ApplyAddon):
    """RKE's objects become ours first, so that applying drops what our manifest lacks."""
