"""The actions that only maintenance commands plan."""

from kdeploy.desired.model import Container, NodeSpec
from kdeploy.model.results import Impact
from kdeploy.plan.actions import Action


class RunCommand(Action):
    """Runs the user's `--run` command on a host, before its reboot."""

    verb = "run command"
    command: str
    run: str
    """Names this round of reboots, so that an earlier round's outcome does not count."""


class Reboot(Action):
    """Reboots a host, and waits until it is back."""

    verb = "reboot"
    spec: NodeSpec
    peers: tuple[NodeSpec, ...]
    """The other etcd and control-plane nodes."""
    if_required: bool
    pauses_api: bool

    def impact(self, node: str) -> Impact:
        return Impact(restarts=("the host",), pauses_api=self.pauses_api)


class ProveNode(Action):
    """Waits until a rebooted node is healthy and runs a new pod."""

    verb = "prove node"
    spec: NodeSpec


class Reopen(Action):
    """Lifts kdeploy's cordon, and records that the node has had its turn."""

    verb = "uncordon"


class RestartContainer(Action):
    """Restarts a component's container as it is, once those on `peers` are healthy."""

    container: Container
    peers: tuple[str, ...]
    pauses_api: bool

    @property
    def title(self) -> str:
        return f"restart {self.container.name}"

    def impact(self, node: str) -> Impact:
        return Impact(restarts=(self.container.name,), pauses_api=self.pauses_api)


class RestartRuntime(Action):
    """Restarts the pods' containerd. The pods keep running."""

    verb = "restart runtime"

    def impact(self, node: str) -> Impact:
        return Impact(restarts=("the pod runtime",))


class Evict(Action):
    """Drains a node with a cordon that is the operator's own, so that `up` leaves it."""

    verb = "drain"

    def impact(self, node: str) -> Impact:
        return Impact(drains=(node,))


class LiftCordon(Action):
    """Uncordons a node, whoever cordoned it."""

    verb = "uncordon"


class MoveEtcdData(Action):
    """Moves one member's data to another folder, once the members on `peers` are healthy."""

    verb = "move etcd's data"
    container: Container
    folder: str
    peers: tuple[str, ...]
    pauses_api: bool

    def impact(self, node: str) -> Impact:
        return Impact(restarts=(self.container.name,), pauses_api=self.pauses_api)
