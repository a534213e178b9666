"""The behaviour of the controller manager and the scheduler, of which only the elected copy does any work.

A copy that waits for its turn is healthy whatever its settings. So a new copy is made the leader, and given a job.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from http import HTTPStatus

from kdeploy.clients.kubernetes import ApiError
from kdeploy.clients.watch import of_object
from kdeploy.config import Role
from kdeploy.desired.inputs import images_for
from kdeploy.desired.model import Container
from kdeploy.desired.objects import placement
from kdeploy.model.observed import Json
from kdeploy.state.model import names_with
from kdeploy.steps import health
from kdeploy.steps.behaviour import Behaviour
from kdeploy.steps.context import Context
from kdeploy.steps.control import StoppedError
from kdeploy.steps.election import Election, freeing_lease
from kdeploy.support.errors import KdeployError, TransientError


@dataclass
class Elected(Behaviour):
    name: str
    template: str
    """It has objects that the component has to act on, and that start no pod."""
    has_acted_on: Callable[[Json], bool]
    _one_candidate: threading.Lock = field(default_factory=threading.Lock)

    def while_stopping(
        self, context: Context, node: str, *, successor_leads: bool = False
    ) -> AbstractContextManager[None]:
        if successor_leads and context.config.upgrade_strategy.pod_trial:
            return nullcontext()  # the election frees the lease, once no rival can take it
        return freeing_lease(context, self.name, node)

    @contextmanager
    def as_leader(self, context: Context, node: str, container: Container) -> Iterator[None]:
        if not context.config.upgrade_strategy.pod_trial or "--leader-elect=true" not in container.command:
            yield
            return
        election = Election(context, self.name, node)
        with self._one_candidate:
            with election.without_rivals():
                yield
                leads = election.wait_until_won()
            if leads:
                self._give_job(context, node, election.require_no_crash)
            else:
                context.control.warn(
                    f"{self.name} was not tested as leader, because the current leader's host is not "
                    "reachable over SSH",
                    node,
                )

    def prove_at_work(self, context: Context, seconds: float | None = None) -> None:
        if context.config.upgrade_strategy.pod_trial:
            self._give_job(context, None, lambda: None, seconds)

    def _give_job(
        self,
        context: Context,
        node: str | None,
        require_no_crash: Callable[[], None],
        seconds: float | None = None,
    ) -> None:
        """Create the objects, wait until the leader has acted on each, and delete them."""
        api, image = context.api, images_for(context.config, context.version)["helper"]
        # `status` takes no lock, so its objects have another name than those of a run that does.
        name = f"kdeploy-trial-{self.name}{'-status' * (context.writer.command == 'status')}"
        objects = {
            api.path_of(body): body for body in placement.from_template(self.template, name=name, image=image)
        }
        created: set[str] = set()

        def check() -> str | None:
            for path in objects.keys() - created:
                _create_anew(context, path, objects[path])
                created.add(path)
            live = {path: api.get(path) for path in objects}
            created.intersection_update(
                path for path in objects if live[path]
            )  # another proof may have ended
            ignored = [
                body["kind"] for path, body in objects.items() if not self.has_acted_on(live[path] or {})
            ]
            require_no_crash()
            return f"it has not acted on a new {ignored[0]}" if ignored else None

        copies = [
            n for n in names_with(Role.CONTROLPLANE, context.state.nodes) if n in context.clients.api_nodes
        ]
        try:
            health.wait_watching(
                context,
                f"{self.name} to work as leader",
                check,
                [(copy, self.name) for copy in ([node] if node else copies) if copy in context.host_ids],
                node,
                seconds=seconds,
                insist=bool(node),
                changes=[of_object(path.rpartition("/")[0], name) for path in objects],
            )
        except ApiError as error:
            context.control.warn(
                f"{self.name} was not checked with a test object, because {error.message}", node
            )
        finally:
            with suppress(KdeployError, StoppedError):
                for path in created:
                    api.delete(path)


def _create_anew(context: Context, path: str, body: Json) -> None:
    """Create an object, in the place of any that a killed run has left."""
    context.api.delete(path)
    try:
        context.api.create(path.rpartition("/")[0], body)
    except ApiError as error:
        if "error looking up service account" in error.message:  # a new cluster is about to get it
            raise TransientError(error.message) from error
        raise
    except TransientError as error:
        if "failed calling webhook" in error.message:  # its pod may be waiting for this very component
            raise ApiError(HTTPStatus.INTERNAL_SERVER_ERROR, error.message.partition("500: ")[2]) from error
        raise


def has_status(workload: Json) -> bool:
    """Whether a workload's controller has taken it up."""
    return "observedGeneration" in workload.get("status", {})


def has_verdict(pod: Json) -> bool:
    """Whether the scheduler has looked for a node for a pod."""
    return any(entry["type"] == "PodScheduled" for entry in pod.get("status", {}).get("conditions", ()))
