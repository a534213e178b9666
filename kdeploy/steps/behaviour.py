"""The moments in a container's life at which a component may need something of its own."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from kdeploy.config import ClusterConfig
from kdeploy.desired.model import Container
from kdeploy.support.errors import KdeployError

if TYPE_CHECKING:
    from kdeploy.steps.context import Context


class Behaviour:
    """How a component stops, starts, proves itself and is rolled back. `behaviours` has those that override it."""

    stop_seconds = 20
    """How long it may take to stop before it is killed."""
    overlaps = False
    """The old container keeps serving until its successor's `take_over` ends."""

    def settings_group(self, config: ClusterConfig, node: str) -> str | None:
        """Name the nodes that share this one's settings, so that one flag trial speaks for them. None is all."""
        return None

    def check_settings(self, context: "Context", node: str, container: Container) -> None:
        """Refuse settings that the program would accept and then ignore."""

    def check_trial_output(self, context: "Context", output: str) -> None:
        """Refuse a new image because of what its flag trial printed."""

    def adjusted(self, context: "Context", node: str, container: Container) -> Container:
        """Return the container that replaces the old one, given what has happened since the plan was made."""
        return container

    def nodes_with_copies(self, context: "Context") -> list[str]:
        """List the nodes whose copies keep the cluster serving while this one is stopped."""
        return []

    def hand_over(self, context: "Context", node: str) -> None:
        """Pass its work to another node, before a running container stops."""

    def while_stopping(
        self, context: "Context", node: str, *, successor_leads: bool = False
    ) -> AbstractContextManager[None]:
        """For a block that stops a copy: pass on what may only be passed on once it has stopped.

        With `successor_leads`, the caller goes on to `as_leader` on the same node.
        """
        return nullcontext()

    def as_leader(self, context: "Context", node: str, container: Container) -> AbstractContextManager[None]:
        """For a block that starts a copy: have it win the election among its copies, and then do its job."""
        return nullcontext()

    def prove_at_work(self, context: "Context", seconds: float | None = None) -> None:
        """Give a job to whichever copy leads, and wait until it is done."""

    def take_over(self, context: "Context", node: str) -> None:
        """Wait until a successor that `overlaps` can serve in the old container's place."""

    def wait_working(self, context: "Context", node: str, *, insist: bool, after_charts: bool = True) -> None:
        """Wait for whatever shows that it does its job, once its probe answers.

        Without `after_charts`, a pod network that comes as a chart may still be missing.
        """

    def wait_resumed(self, context: "Context", node: str, *, insist: bool) -> None:
        """Wait until it has picked up the work that the container before it was doing."""

    def explain_crash(self, context: "Context", node: str, message: str) -> KdeployError | None:
        """Return a better error for a crash than its log's last line, if the component knows the cause."""
        return None

    def why_no_rollback(self, context: "Context", node: str) -> str | None:
        """Say why the previous container could no longer work, if that is so."""
        return None

    def before_removal(self, context: "Context", node: str) -> None:
        """Hand over and clean up, while the container that is no longer wanted still exists."""

    def after_removal(self, context: "Context", node: str) -> None:
        """Deal with what the removed container has left on the host."""
