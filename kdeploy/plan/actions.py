"""What a step does, as data. `steps` has the code for each."""

from dataclasses import dataclass
from typing import ClassVar

from kdeploy.desired.model import Addon, Container, NodeObject, NodeSpec, Setup
from kdeploy.state.model import NodeRecord, State


class Action:
    verb: ClassVar[str]
    is_preparation: ClassVar[bool] = False
    """It changes nothing that runs."""

    @property
    def title(self) -> str:
        return self.verb

    @property
    def images(self) -> tuple[str, ...]:
        return ()


@dataclass(frozen=True)
class PullImages(Action):
    verb = "pull images"
    is_preparation = True
    references: tuple[str, ...]


@dataclass(frozen=True)
class SaveState(Action):
    verb = "save state"
    is_preparation = True
    state: State


@dataclass(frozen=True)
class ClaimHost(Action):
    verb = "claim host"
    host_id: str


@dataclass(frozen=True)
class ApplySetup(Action):
    setup: Setup
    trial: bool = False
    """It is put back unless a new pod then works on the node."""

    @property
    def title(self) -> str:
        return f"configure {self.setup.name}"

    @property
    def images(self) -> tuple[str, ...]:
        return self.setup.images


@dataclass(frozen=True)
class RunContainer(Action):
    container: Container
    replaces: bool
    peers: tuple[str, ...] = ()
    """Nodes where the same component must be healthy before a healthy one stops here."""
    cordon: bool = False
    """Keep new pods off the node meanwhile."""
    trial: bool = False
    """It is put back unless a new pod then works on the node."""

    @property
    def title(self) -> str:
        return f"{'replace' if self.replaces else 'start'} {self.container.name}"

    @property
    def images(self) -> tuple[str, ...]:
        return (self.container.image,)


@dataclass(frozen=True)
class Uninstall(Action):
    names: tuple[str, ...]

    @property
    def title(self) -> str:
        return f"remove {', '.join(self.names)}"


@dataclass(frozen=True)
class StartsEtcd(Action):
    container: Container

    @property
    def images(self) -> tuple[str, ...]:
        return (self.container.image,)


@dataclass(frozen=True)
class FoundEtcd(StartsEtcd):
    verb = "start etcd"
    founders: tuple[NodeRecord, ...]


@dataclass(frozen=True)
class FormEtcd(Action):
    verb = "form etcd cluster"
    founders: tuple[tuple[str, Container], ...]


@dataclass(frozen=True)
class JoinEtcd(StartsEtcd):
    verb = "join etcd"
    ip: str


@dataclass(frozen=True)
class SnapshotEtcd(Action):
    verb = "snapshot etcd"


@dataclass(frozen=True)
class LeaveEtcd(Action):
    verb = "leave etcd"
    member_id: str


@dataclass(frozen=True)
class MoveEtcdMember(Action):
    verb = "update etcd address"
    ip: str


@dataclass(frozen=True)
class RebuildEtcd(StartsEtcd):
    verb = "rebuild etcd"


@dataclass(frozen=True)
class ClearEtcdAlarms(Action):
    verb = "clear etcd alarms"


@dataclass(frozen=True)
class MoveSnapshots(Action):
    verb = "move snapshots"
    target: str


@dataclass(frozen=True)
class StopContainers(Action):
    names: tuple[str, ...]

    @property
    def title(self) -> str:
        return f"stop {', '.join(self.names)}"


@dataclass(frozen=True)
class SyncNode(Action):
    verb = "update node"
    wanted: NodeObject


@dataclass(frozen=True)
class ApplyAddon(Action):
    addon: Addon

    @property
    def title(self) -> str:
        return f"{'apply' if self.addon.objects else 'remove'} {self.addon.name}"


@dataclass(frozen=True)
class Drain(Action):
    verb = "drain"
    nodes: tuple[str, ...]
    without_ssh: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Vacate(Action):
    """The drain of a node that stays."""

    verb = "drain"
    control_plane: tuple[NodeSpec, ...]


@dataclass(frozen=True)
class Uncordon(Action):
    verb = "uncordon"


@dataclass(frozen=True)
class RetireNode(Action):
    verb = "delete node"
    record: NodeRecord


@dataclass(frozen=True)
class CleanHost(Action):
    verb = "clean host"
    host_id: str
    keep_etcd_data: bool = True


@dataclass(frozen=True)
class ForgetNode(Action):
    verb = "forget node"
    record: NodeRecord
    cleaned: bool
