"""What only a takeover does."""

from kdeploy.desired.model import Addon, Container, NodeSpec
from kdeploy.model.results import Impact
from kdeploy.plan import rollout
from kdeploy.plan.actions import Action, ApplyAddon
from kdeploy.state.model import Takeover


class SnapshotRkeEtcd(Action):
    """Takes a snapshot of RKE's etcd, before any node converts."""

    verb = "snapshot etcd"
    image: str

    @property
    def images(self) -> tuple[str, ...]:
        return (self.image,)


class ConvertNode(Action):
    """Replaces RKE's containers on a node with kdeploy's.

    It is one step, so that a failure in any part of it rolls the whole node back.
    """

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
    """Replaces kdeploy's containers on a node with RKE's."""

    verb = "give back to RKE"
    spec: NodeSpec
    peers: tuple[NodeSpec, ...]
    drain: bool

    def impact(self, node: str) -> Impact:
        return _whole_node(self.spec, self.peers, self.drain)


def _whole_node(spec: NodeSpec, peers: tuple[NodeSpec, ...], drain: bool) -> Impact:
    """Return the impact of restarting every component and pod of a node."""
    pauses_api = any(
        rollout.pauses_api(name, 1 + sum(name in peer.containers for peer in peers))
        for name in spec.containers
    )
    return Impact((*spec.containers, "every pod"), (spec.record.name,) if drain else (), pauses_api)


class ReleaseHost(Action):
    """Removes kdeploy's pod runtime and files from a host that RKE runs again."""

    verb = "remove kdeploy"


class CloseRkeAccess(Action):
    """Deletes RKE's accounts and secrets from the API, and starts to watch the `kept` add-ons."""

    verb = "close RKE's access"
    kept: tuple[Addon, ...]


class RemoveRke(Action):
    """Deletes RKE's containers and files from a host, except the `files_in_use`."""

    verb = "remove RKE"
    files_in_use: tuple[str, ...]


class RecordTakeover(Action):
    """Saves in the state how far the takeover has come."""

    verb = "record takeover"
    takeover: Takeover


class ReplaceRkeAddon(ApplyAddon):
    """Applies kdeploy's add-on in the place of RKE's.

    RKE's objects become ours first, so that applying drops what our manifest lacks.
    """
