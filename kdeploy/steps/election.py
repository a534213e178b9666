"""Passes on the leadership of an elected component, without two leaders ever acting at once.

For a chosen copy to win, the leader restarts, which ends its term. The other copies are paused, and only then
is the lease given up.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kdeploy.clients.watch import of_object
from kdeploy.config import Role
from kdeploy.model.observed import Json
from kdeploy.observe.api import LEADER_LEASES, is_held
from kdeploy.state.model import names_with
from kdeploy.steps import containers, health
from kdeploy.steps.context import Context
from kdeploy.steps.control import StoppedError
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError, TransientError
from kdeploy.support.templating import render

# A paused copy goes on by itself after this, so a killed run cannot leave the cluster without controllers.
_LONGEST_PAUSE = 60


class Election:
    """The election of the component `name`, which its copy on `candidate` is to win."""

    def __init__(self, context: Context, name: str, candidate: str) -> None:
        self._context, self._name, self._candidate = context, name, candidate
        self._lease, self._unit = f"{LEADER_LEASES}/{name}", f"kdeploy-pause-{name}"
        # A node that is giving the role up still has its copy.
        nodes = {*names_with(Role.CONTROLPLANE, context.state.nodes), *context.clients.api_nodes}
        self._rivals = sorted(nodes & context.hosts.keys() - {candidate})
        self._paused: set[str] = set()

    @contextmanager
    def without_rivals(self) -> Iterator[None]:
        """Keep the other copies out of the election during the block. A candidate that starts in it wins at once."""
        try:
            self._context.control.obtain("the leader to step down", self._clear_the_way, self._candidate)
            yield
        finally:
            with suppress(StoppedError):
                parallel.attempt_each(self._resume, self._paused)

    def wait_until_won(self) -> bool:
        """Wait until the candidate leads. Return False if a copy does that kdeploy cannot reach."""
        is_possible = True

        def check() -> str | None:
            nonlocal is_possible
            self.require_no_crash()
            if self._candidate_holds(lease := self._context.api.get(self._lease)):
                return None
            if _holder(lease):  # the start took longer than the pause
                is_possible = self._clear_the_way()
            return "it has not acquired the leader lease" if is_possible else None

        health.wait_watching(
            self._context,
            f"{self._name} to become the leader",
            check,
            [(self._candidate, self._name)],
            self._candidate,
            limit="trial",
            insist=True,
            changes=[of_object(LEADER_LEASES, self._name)],
        )
        return is_possible

    def require_no_crash(self) -> None:
        """Raise an error if the candidate has crashed. It would come back as a follower, and so look healthy."""
        details = containers.inspect(self._context.host(self._candidate), self._name)
        if details and (details["RestartCount"] or details["State"]["Restarting"]):
            raise health.crash_error(
                self._context, self._candidate, self._name, "crashed while being tested as leader"
            )

    def _candidate_holds(self, lease: Json | None) -> bool:
        """Whether the process that now runs on the candidate's node has the lease."""
        if self._node_of(_holder(lease)) != self._candidate:
            return False
        return health.renewed_since_start(self._context, self._candidate, self._name, lease)

    def _clear_the_way(self) -> bool:
        """End the leader's term, pause the rivals and free the lease. Return False if the leader is out of reach."""
        api = self._context.api
        holder = _holder(lease := api.get(self._lease))
        leader = self._node_of(holder)
        if holder and not leader and is_held(lease, api):
            return False
        parallel.each(lambda node: self._pause(node, restart=node == leader), self._rivals)
        if not (lease := api.get(self._lease)) or not _holder(lease) or self._candidate_holds(lease):
            return True
        if _holder(lease) != holder:
            raise TransientError("another instance has just become the leader")
        _give_up(self._context, self._lease, lease)
        return True

    def _node_of(self, holder: str) -> str | None:
        host_name = holder.rpartition("_")[0]
        return next(
            (n for n in (self._candidate, *self._rivals) if containers.short_name(n) == host_name), None
        )

    def _pause(self, node: str, *, restart: bool) -> None:
        self._paused.add(node)
        script = render(
            "host/pause-copy.sh.j2", name=self._name, unit=self._unit, restart=restart, seconds=_LONGEST_PAUSE
        )
        self._context.host(node).root.run(script)
        self._context.starts.pop((node, self._name), None)

    def _resume(self, node: str) -> None:
        self._context.host(node).root.run(f"systemctl stop {self._unit} 2>/dev/null || true")


@contextmanager
def freeing_lease(context: Context, name: str, node: str) -> Iterator[None]:
    """For a block that stops a node's copy: if that was the leader, give its lease up once the block has succeeded.

    A holder's identity is that of one process, so a lease that still names it afterwards is held by nobody.
    If the API cannot be asked, the lease runs out as usual.
    """
    path, holder = f"{LEADER_LEASES}/{name}", ""
    namesakes = {
        r.name for r in context.state.nodes if containers.short_name(r.name) == containers.short_name(node)
    }
    with suppress(KdeployError):
        lease = context.api.get(path) if len(namesakes) == 1 else None
        if _holder(lease).rpartition("_")[0] == containers.short_name(node):
            context.starts.pop((node, name), None)
            holder = _holder(lease) if health.renewed_since_start(context, node, name, lease) else ""
    yield
    with suppress(KdeployError):
        if holder and (lease := context.api.get(path)) and _holder(lease) == holder:
            _give_up(context, path, lease)


def _give_up(context: Context, path: str, lease: Json) -> None:
    """Empty a lease, unless it has been written since it was read."""
    version = lease["metadata"]["resourceVersion"]
    context.api.patch(path, {"metadata": {"resourceVersion": version}, "spec": {"holderIdentity": ""}})


def _holder(lease: Json | None) -> str:
    return str(lease["spec"].get("holderIdentity") or "") if lease else ""
