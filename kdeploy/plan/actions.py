"""What a step does, as data. `steps` has the code for each."""

from dataclasses import dataclass, field
from typing import ClassVar, dataclass_transform

from kdeploy.desired.layout import DataPaths
from kdeploy.desired.model import Addon, Container, NodeObject, NodeSpec, Setup
from kdeploy.model.results import Impact
from kdeploy.state.model import NodeRecord, State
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
        return self.verb

    @property
    def images(self) -> tuple[str, ...]:
        return ()

    @property
    def replacements(self) -> tuple[Container, ...]:
        """The containers that take the place of others, and so are tried first."""
        return ()

    def impact(self, node: str) -> Impact:
        return Impact()


class PullImages(Action):
    verb = "pull images"
    is_preparation = True
    references: tuple[str, ...]


class LoadImages(Action):
    verb = "load images"
    is_preparation = True
    archive: Archive


class LoadPodImages(Action):
    """The images wait on the host's disk while it has no pod runtime to take them."""

    verb = "load pod images"
    is_preparation = True
    archive: Archive
    references: tuple[str, ...]
    paths: DataPaths
    import_now: bool


class SaveState(Action):
    verb = "save state"
    is_preparation = True
    state: State


class ClaimHost(Action):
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
    setup: Setup
    trial: bool = False
    """It is put back unless a new pod then works on the node."""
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
    container: Container

    @property
    def images(self) -> tuple[str, ...]:
        return (self.container.image,)


class RunContainer(StartsContainer, ChangesPart):
    replaces: bool
    peers: tuple[str, ...] = ()
    """Nodes where the same component must be healthy before a healthy one stops here."""
    cordon: bool = False
    """Keep new pods off the node meanwhile."""
    trial: bool = False
    """It is put back unless a new pod then works on the node."""
    pauses_api: bool = False

    @property
    def title(self) -> str:
        return f"{'replace' if self.replaces else 'start'} {self.container.name}"

    def impact(self, node: str) -> Impact:
        return Impact(restarts=(self.container.name,) if self.replaces else (), pauses_api=self.pauses_api)

    @property
    def replacements(self) -> tuple[Container, ...]:
        return (self.container,) if self.replaces else ()


class Uninstall(Action):
    names: tuple[str, ...]

    @property
    def title(self) -> str:
        return f"remove {', '.join(self.names)}"


class FoundEtcd(StartsContainer):
    verb = "start etcd"
    founders: tuple[NodeRecord, ...]


class FormEtcd(Action):
    verb = "form etcd cluster"
    founders: tuple[tuple[str, Container], ...]


class JoinEtcd(StartsContainer):
    verb = "join etcd"
    ip: str


class SnapshotEtcd(Action):
    verb = "snapshot etcd"
    ignores_limit = True


class LeaveEtcd(Action):
    verb = "leave etcd"
    member_id: str


class MoveEtcdMember(Action):
    verb = "update etcd address"
    ip: str


class RebuildEtcd(StartsContainer):
    verb = "rebuild etcd"


class ClearEtcdAlarms(Action):
    verb = "clear etcd alarms"


class MoveSnapshots(Action):
    verb = "move snapshots"
    target: str


class StopContainers(Action):
    names: tuple[str, ...]

    @property
    def title(self) -> str:
        return f"stop {', '.join(self.names)}"


class SyncNode(Action):
    verb = "update node"
    wanted: NodeObject


class ApplyAddon(Action):
    addon: Addon

    @property
    def title(self) -> str:
        return f"{'apply' if self.addon.objects else 'remove'} {self.addon.name}"


class Drain(Action):
    verb = "drain"
    nodes: tuple[str, ...]
    without_ssh: frozenset[str] = frozenset()

    def impact(self, node: str) -> Impact:
        return Impact(drains=self.nodes)


class Vacate(Action):
    """The drain of a node that stays."""

    verb = "drain"
    control_plane: tuple[NodeSpec, ...]

    def impact(self, node: str) -> Impact:
        return Impact(drains=(node,))


class Uncordon(Action):
    verb = "uncordon"


class RetireNode(Action):
    verb = "delete node"
    record: NodeRecord


class CleanHost(Action):
    verb = "clean host"
    host_id: str
    keep_etcd_data: bool = True


class ForgetNode(Action):
    verb = "forget node"
    record: NodeRecord
    cleaned: bool
