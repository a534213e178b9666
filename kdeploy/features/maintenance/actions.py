"""What only the daily work does."""

from kdeploy.desired.model import Container, NodeSpec
from kdeploy.model.results import Impact
from kdeploy.plan.actions import Action


class RunCommand(Action):
    verb = "run command"
    command: str
    run: str
    """Names this round of reboots, so that an earlier round's outcome does not count."""


class Reboot(Action):
    verb = "reboot"
    spec: NodeSpec
    peers: tuple[NodeSpec, ...]
    """The other etcd and control-plane nodes."""
    if_required: bool
    pauses_api: bool

    def impact(self, node: str) -> Impact:
        return Impact(restarts=("the host",), pauses_api=self.pauses_api)


class ProveNode(Action):
    verb = "prove node"
    spec: NodeSpec


class Reopen(Action):
    """Lifts kdeploy's cordon, and records that the node has had its turn."""

    verb = "uncordon"


class RestartContainer(Action):
    container: Container
    peers: tuple[str, ...]
    pauses_api: bool

    @property
    def title(self) -> str:
        return f"restart {self.container.name}"

    def impact(self, node: str) -> Impact:
        return Impact(restarts=(self.container.name,), pauses_api=self.pauses_api)


class RestartRuntime(Action):
    verb = "restart runtime"

    def impact(self, node: str) -> Impact:
        return Impact(restarts=("the pod runtime",))


class Evict(Action):
    """A drain whose cordon is the operator's own, so that `up` leaves it."""

    verb = "drain"

    def impact(self, node: str) -> Impact:
        return Impact(drains=(node,))


class LiftCordon(Action):
    verb = "uncordon"


class CompactEtcd(Action):
    verb = "compact etcd"


class Defragment(Action):
    verb = "defragment etcd"
    pauses_api: bool

    def impact(self, node: str) -> Impact:
        return Impact(pauses_api=self.pauses_api)
