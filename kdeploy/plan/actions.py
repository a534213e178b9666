"""What a step does, as data. `steps` has the code for each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, dataclass_transform

from kdeploy.desired.layout import DataPaths
from kdeploy.desired.model import WHOLE, Addon, Container, File, NodeObject, NodeSpec, Portion, Setup
from kdeploy.model.results import Impact
from kdeploy.state.model import Leftover, NodeRecord, State
from kdeploy.support.tar_stream import Archive


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Action:
    """What a step does. Every subclass is a frozen dataclass."""

    verb: ClassVar[str]
    is_preparation: ClassVar[bool] = False
    """It changes nothing that runs."""
    ignores_limit: ClassVar[bool] = False
    """It may run on a node outside `--limit`."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)

    @property
    def title(self) -> str:
        """The step's name in plans and progress output."""
        return self.verb

    @property
    def images(self) -> tuple[str, ...]:
        """The images that the host must have before the step runs."""
        return ()

    @property
    def replacements(self) -> tuple[Container, ...]:
        """The containers that take the place of others, and so are tried first."""
        return ()

    def impact(self, node: str) -> Impact:
        """Return what the step restarts, drains or pauses."""
        return Impact()


class PullImages(Action):
    """Brings images from their registries to a host's Docker, by way of the control plane."""

    verb = "pull images"
    is_preparation = True
    references: tuple[str, ...]


class LoadImages(Action):
    """Loads images from a bundle into a host's Docker."""

    verb = "load images"
    is_preparation = True
    references: tuple[str, ...]


class PullPodImages(Action):
    """Brings add-ons' images to a node's pod runtime, ahead of their pods."""

    verb = "pull pod images"
    is_preparation = True
    references: tuple[str, ...]


class LoadPodImages(Action):
    """Loads images from a bundle into the pod runtime.

    The images wait on the host's disk while it has no pod runtime to take them.
    """

    verb = "load pod images"
    is_preparation = True
    archives: Mapping[str, Archive]
    """By the reference of the one image that each holds."""
    paths: DataPaths
    import_now: bool


class SaveState(Action):
    """Writes the state file, and its copies on the hosts."""

    verb = "save state"
    is_preparation = True
    state: State


class ClaimHost(Action):
    """Writes the cluster's and the host's IDs on a host."""

    verb = "claim host"
    host_id: str


class ChangesPart(Action):
    """Changes one container or set-up of a node."""

    transaction: NodeSpec | None = field(default=None, kw_only=True, repr=False, compare=False)
    """The node, if the part keeps a rollback copy until a `Commit`. A failure then rolls the whole node back."""


class Commit(Action):
    """Ends a node's transaction, by deleting the rollback copies of its parts."""

    verb = "commit"
    spec: NodeSpec = field(repr=False)
    parts: tuple[str, ...]
    resumes: bool = False
    """An earlier run opened the transaction."""


class RecordsStage(Action):
    """Records in the state that every node has reached a stage."""


class PlaceFiles(ChangesPart):
    """Writes the user's files, and removes those that are no longer listed."""

    setup: Setup | None
    """None once the node is to have no files."""

    @property
    def title(self) -> str:
        return "configure files" if self.setup else "remove files"


class ApplySetup(ChangesPart):
    """Writes a set-up's files, and puts them into effect."""

    setup: Setup
    trial: bool = False
    """It is rolled back unless a new pod then works on the node."""
    restarts: bool = False
    intact: tuple[str, ...] = ()
    """Its files that the host has already."""

    @property
    def title(self) -> str:
        return f"configure {self.setup.name}"

    def impact(self, node: str) -> Impact:
        return Impact(restarts=(self.setup.purpose,) if self.restarts else ())

    @property
    def images(self) -> tuple[str, ...]:
        return self.setup.images


class StartsContainer(Action):
    """The base of the actions that start a container, and so need its image."""

    container: Container

    @property
    def images(self) -> tuple[str, ...]:
        return (self.container.image,)


class RunContainer(StartsContainer, ChangesPart):
    """Starts a component's container, or replaces the one that it has."""

    replaces: bool
    peers: tuple[str, ...] = ()
    """Nodes where the same component must be healthy before a healthy one stops here."""
    cordon: bool = False
    """Keep new pods off the node meanwhile."""
    trial: bool = False
    """It is rolled back unless a new pod then works on the node."""
    pauses_api: bool = False
    must_lead: bool = False
    """It is made the leader of its copies, and is rolled back unless it then does its job."""

    @property
    def title(self) -> str:
        return f"{'replace' if self.replaces else 'start'} {self.container.name}"

    def impact(self, node: str) -> Impact:
        return Impact(restarts=(self.container.name,) if self.replaces else (), pauses_api=self.pauses_api)

    @property
    def replacements(self) -> tuple[Container, ...]:
        return (self.container,) if self.replaces else ()


class ProveNetwork(Action):
    """Checks that pods on these nodes reach each other, while the network's change can still be rolled back."""

    verb = "prove network"
    nodes: tuple[str, ...]


class RestoreHostPorts(Action):
    """Writes the iptables rules for running pods' `hostPort`s again."""

    verb = "restore host ports"
    records: tuple[str, ...]


class RestartNetworkPod(Action):
    """Replaces the network plugin's pod on a node, so that it installs its files again."""

    verb = "restart network pod"
    addon: Addon

    def impact(self, node: str) -> Impact:
        return Impact(restarts=(f"{self.addon.name}'s pod",))


class WriteRevocations(Action):
    """Gives an etcd member the list of the certificates that it must refuse."""

    verb = "update revocation list"
    file: File


class Uninstall(Action):
    """Removes components and set-ups from a host, with their files and rollback copies."""

    names: tuple[str, ...]

    @property
    def title(self) -> str:
        return f"remove {', '.join(self.names)}"


class FoundEtcd(StartsContainer):
    """Starts a member of a new etcd cluster."""

    verb = "start etcd"
    founders: tuple[NodeRecord, ...]


class FormEtcd(Action):
    """Waits until a new etcd cluster is healthy, and records its ID."""

    verb = "form etcd cluster"
    founders: tuple[tuple[str, Container], ...]


class JoinEtcd(StartsContainer):
    """Adds a member to etcd, first as a learner."""

    verb = "join etcd"
    ip: str


class SnapshotEtcd(Action):
    """Takes a snapshot of etcd on a member's host."""

    verb = "snapshot etcd"
    ignores_limit = True


class LeaveEtcd(Action):
    """Removes a member from etcd."""

    verb = "leave etcd"
    member_id: str


class MoveEtcdMember(Action):
    """Tells etcd a member's new peer address."""

    verb = "update etcd address"
    ip: str


class RebuildEtcd(StartsContainer):
    """Makes one member the whole etcd cluster, after its quorum is lost."""

    verb = "rebuild etcd"


class ClearEtcdAlarms(Action):
    """Disarms the alarms under which etcd refuses writes."""

    verb = "clear etcd alarms"


class MoveSnapshots(Action):
    """Moves a host's snapshots to the node `target`."""

    verb = "move snapshots"
    target: str


class StopContainers(Action):
    """Stops containers without deleting them."""

    names: tuple[str, ...]

    @property
    def title(self) -> str:
        return f"stop {', '.join(self.names)}"


class SyncNode(Action):
    """Creates a Node object, or updates its labels, taints and cordon."""

    verb = "update node"
    wanted: NodeObject


class ApplyAddon(Action):
    """Applies an add-on's objects, and prunes those that it no longer has."""

    addon: Addon
    portion: Portion = WHOLE

    @property
    def title(self) -> str:
        return f"{'apply' if self.addon.objects else 'remove'} {self.addon.name}"


class Drain(Action):
    """Cordons the nodes that leave or stop being workers, and evicts their pods."""

    verb = "drain"
    nodes: tuple[str, ...]
    without_ssh: frozenset[str] = frozenset()

    def impact(self, node: str) -> Impact:
        return Impact(drains=self.nodes)


class Vacate(Action):
    """Drains a node that stays, ahead of a restart."""

    verb = "drain"
    control_plane: tuple[NodeSpec, ...]

    def impact(self, node: str) -> Impact:
        return Impact(drains=(node,))


class Uncordon(Action):
    """Lifts the cordon that kdeploy set."""

    verb = "uncordon"


class RetireNode(Action):
    """Shuts a node's kubelet out, and deletes its Node and pods."""

    verb = "delete node"
    record: NodeRecord


class CleanHost(Action):
    """Takes everything of kdeploy's off a host."""

    verb = "clean host"
    host_id: str
    keep_etcd_data: bool = True


class ForgetLeftover(Action):
    """Stops waiting for a host to be cleaned. Unless it is known to be `clean`, it is given up."""

    verb = "forget host"
    leftover: Leftover
    clean: bool


class ForgetNode(Action):
    """Takes a node out of the state. A host that was not `cleaned` is remembered as a leftover."""

    verb = "forget node"
    record: NodeRecord
    cleaned: bool
