"""Waits on components, and notices when one is crashing instead of starting."""

import time
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from datetime import datetime
from functools import partial

from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.clients.watch import Watch, of_object
from kdeploy.desired import layout, node_object
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.desired.model import Container
from kdeploy.model.observed import Json
from kdeploy.observe.api import NODE_LEASES, NODES, not_ready, renewed
from kdeploy.observe.rollout import NetworkWatch, pod_path
from kdeploy.steps import containers
from kdeploy.steps.context import Context
from kdeploy.steps.control import Check, StuckError
from kdeploy.steps.drain import pods_on
from kdeploy.support import remedies
from kdeploy.support.errors import KdeployError, TransientError

CRASHES = 3
_POLL_SECONDS = 1.0
_STOPPED = "has stopped"


class CrashWatch:
    """Counts the restarts of the containers that a condition depends on."""

    def __init__(self, context: Context, watched: Iterable[tuple[str, str]]) -> None:
        self._context, self._watched = context, list(watched)
        self._baseline: dict[tuple[str, str], int] = {}
        self._last_look = 0.0

    def look(self) -> None:
        """Raise an error if a container has stopped or keeps crashing. It looks at most once a second."""
        if time.monotonic() - self._last_look < _POLL_SECONDS:
            return
        self._last_look = time.monotonic()
        # Summed over nodes: elected components crash in turn, each as it takes the lead.
        crashes: dict[str, dict[str, int]] = {}
        for node, name in self._watched:
            details = containers.inspect(self._context.host(node), name)
            if not details or details["State"]["Status"] in ("exited", "dead"):
                raise crash_error(self._context, node, name, _STOPPED, exists=bool(details))
            count = details["RestartCount"]
            # Docker doubles its pause before each restart, so a long pause shows earlier crashes.
            earlier = CRASHES if details["State"]["Restarting"] and count >= 2 * CRASHES else 0
            crashes.setdefault(name, {})[node] = (
                count - self._baseline.setdefault((node, name), count) + earlier
            )
        for name, counts in crashes.items():
            if sum(counts.values()) >= CRASHES:
                raise crash_error(self._context, max(counts, key=counts.__getitem__), name, "keeps crashing")

    def log_tail(self) -> str:
        """Return the end of the first watched container's log, for an error message."""
        for node, name in self._watched[:1]:
            with suppress(KdeployError):
                _, tail = containers.log_excerpt(self._context.host(node), name)
                return f"\nThe end of {name}'s log on {node}:\n{tail}"
        return ""


def crash_error(context: Context, node: str, name: str, what: str, exists: bool = True) -> KdeployError:
    """Return the error for a container that has stopped or crashed, with its log."""
    message = f"{name} {what}"
    if explained := context.behaviours[name].explain_crash(context, node, message):
        return explained
    if exists:
        cause, tail = containers.log_excerpt(context.host(node), name)
        message += f": {cause}" + (f"\nThe end of its log:\n{tail}" if cause not in tail else "")
    # Docker restarts what crashes, so something else has stopped it.
    remedy = "Run the command again to start the container." if what == _STOPPED else _remedy_for(name)
    return KdeployError(message, code="crash_loop", node=node, remedy=remedy)


def _remedy_for(name: str) -> str:
    """Return the remedy for a component that does not work."""
    service = COMPONENTS[name].service
    setting = f"`services.{service}` or `system_images` in cluster.yml" if service else "the cause"
    return f"Correct {setting}, or fix the host problem that the log shows, then run the command again."


def wait_watching(
    context: Context,
    condition: str,
    check: Check,
    watched: Iterable[tuple[str, str]],
    node: str | None,
    *,
    limit: str = "component",
    seconds: float | None = None,
    insist: bool = False,
    changes: Sequence[str] = (),
) -> None:
    """Wait for a condition, and fail early if a `watched` container crashes. `changes` are objects to wake on."""
    watch = CrashWatch(context, watched)

    def check_and_look() -> str | None:
        try:
            status = check()
        except TransientError as error:
            if error.code != "docker_slow":
                watch.look()
            raise
        if status:
            watch.look()
        return status

    try:
        with Watch(context.api, changes) if changes else nullcontext() as wake:
            context.control.wait(
                condition, check_and_look, node, limit=limit, seconds=seconds, insist=insist, watch=wake
            )
    except KdeployError as error:
        if error.code == "timeout":
            error.message += watch.log_tail()
        raise


def probe(context: Context, node: str, spec: Container) -> str | None:
    """Ask a component's health endpoint once. Return what is wrong, or None."""
    problem = context.clients.probe(node, spec.probe)
    if not problem and spec.probe.is_proxied:
        # Or every worker would hold a TLS connection to an API server until the run ends.
        context.clients.hang_up(node, spec.probe)
    return problem


def wait_working(
    context: Context, node: str, spec: Container, *, insist: bool = False, after_charts: bool = True
) -> None:
    """Wait until a component is healthy, and has shown whatever else its behaviour asks for."""
    wait_healthy(context, node, spec, insist=insist)
    context.behaviours[spec.name].wait_working(context, node, insist=insist, after_charts=after_charts)


def wait_healthy(context: Context, node: str, spec: Container, *, insist: bool = False) -> None:
    """Wait until a component's health endpoint answers."""
    check = partial(probe, context, node, spec)
    try:
        wait_watching(context, f"{spec.name} to be healthy", check, [(node, spec.name)], node, insist=insist)
    except StuckError as error:
        error.remedy = remedies.for_cause(error.message) or _remedy_for(spec.name)
        raise


def started_at(context: Context, node: str, name: str) -> datetime | None:
    """Return when a running container started, by the host's clock, which also stamps its leases."""
    if observed := context.starts.get((node, name)):
        return datetime.fromisoformat(observed)
    details = containers.inspect(context.host(node), name)
    return (
        datetime.fromisoformat(details["State"]["StartedAt"])
        if details and containers.is_running(details)
        else None
    )


def renewed_since_start(context: Context, node: str, name: str, lease: Json | None) -> bool:
    """Whether a lease was renewed after a running container started, and so not by an earlier process."""
    start, renewal = started_at(context, node, name), renewed(lease)
    return bool(start and renewal and renewal >= start)


def wait_node_ready(context: Context, node: str, *, insist: bool = False, after_charts: bool = True) -> None:
    """Wait until the kubelet that runs now says that its node is Ready, or without a network has registered it."""
    settings = context.config.network
    needs_network = settings.is_installed if after_charts else settings.plugin != "none"
    network = NetworkWatch(context.api, context.config.network.plugin, node)

    def check() -> str | None:
        if problem := node_problem(context.api.get(f"{NODES}/{node}"), needs_network=needs_network):
            return network.look() or problem
        return lease_problem(context, node, context.api.get(f"{NODE_LEASES}/{node}"))

    condition, watched = (
        f"the node to be {'Ready' if needs_network else 'registered'}",
        [(node, layout.KUBELET)],
    )
    changes = [of_object(NODES, node), of_object(NODE_LEASES, node)]
    with network.explaining():
        wait_watching(context, condition, check, watched, node, limit="node", insist=insist, changes=changes)


def node_problem(live: Json | None, *, needs_network: bool) -> str | None:
    """Say why a Node is not Ready, or return None. Without `needs_network`, any status report will do."""
    conditions = live.get("status", {}).get("conditions", ()) if live else ()
    has_reported = any(condition.get("reason") != node_object.NOT_STARTED for condition in conditions)
    return not_ready(live) if needs_network or not has_reported else None


def lease_problem(context: Context, node: str, lease: Json | None) -> str | None:
    """Return a problem unless the kubelet has renewed its lease since it last started."""
    if renewed_since_start(context, node, layout.KUBELET, lease):
        return None
    return "the kubelet has not renewed its lease"


def wait_pods_adopted(context: Context, node: str, *, insist: bool = False) -> None:
    """Wait until a restarted kubelet knows its pods. It is Ready a moment earlier, while `logs` and `exec` fail."""
    check = partial(unadopted_pods, context.api, node)
    condition = "the restarted kubelet to list the node's pods"
    wait_watching(context, condition, check, [(node, layout.KUBELET)], node, insist=insist)


def unadopted_pods(api: KubernetesClient, node: str) -> str | None:
    """Say how many of a node's running pods its kubelet does not know yet, or return None."""
    running = {pod_path(pod) for pod in pods_on(api, node) if pod["status"].get("phase") == "Running"}
    known = _pods_known_to_kubelet(api, node) if running else None
    # An API server that cannot ask the kubelet is for `verify` to report; it must not stop a rolling change.
    if known is None or running <= known:
        return None
    return f"{len(running - known)} of {len(running)} running pods are not listed yet"


def _pods_known_to_kubelet(api: KubernetesClient, node: str) -> set[str] | None:
    """Return the pods that a node's kubelet lists, or None if it cannot be asked."""
    with suppress(TransientError):
        reply = api.preferred_server.request("GET", f"{NODES}/{node}/proxy/pods", timeout=3)
        if reply.status == 200:
            return {pod_path(pod) for pod in reply.json().get("items") or ()}
    return None
