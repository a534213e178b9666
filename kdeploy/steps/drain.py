"""Moves pods off nodes through the eviction API, which honours disruption budgets."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial

from kdeploy.clients.kubernetes import KubernetesClient, reason
from kdeploy.desired.node_object import CORDONED
from kdeploy.model.events import Notice
from kdeploy.model.observed import Json
from kdeploy.observe.api import NODE_LEASES, NODES, is_held, renewed
from kdeploy.observe.rollout import has_ended, owners, pod_path
from kdeploy.plan.actions import Drain
from kdeploy.steps.context import Context
from kdeploy.steps.control import StoppedError
from kdeploy.support.errors import KdeployError, TransientError


def drain(context: Context, _: str, action: Drain) -> None:
    """Cordon the leaving nodes and evict their pods. After a failure, uncordon them again."""
    control = context.control
    try:
        # All first, or pods would land on the node that is next in line.
        for node in action.nodes:
            control.obtain("the API to cordon the node", partial(cordon, context.api, node), node)
        alive = [
            node
            for node in action.nodes
            if node not in action.without_ssh or _is_kubelet_alive(context, node)
        ]
        evict_all(context, alive, action.without_ssh)
    except (KdeployError, StoppedError) as error:
        if context.drain.force and isinstance(error, KdeployError) and error.code == "drain_blocked":
            control.warn(f"continuing because of --force, although {error.message}")
            return
        for node in action.nodes:
            try_to_uncordon(context, node)
        raise


def cordon(api: KubernetesClient, node: str) -> None:
    """Mark a node unschedulable, unless it is already.

    An annotation says that the cordon is kdeploy's. An administrator's cordon never gets one.
    """
    live = api.get(f"{NODES}/{node}")
    if live and not live["spec"].get("unschedulable"):
        metadata = {"annotations": {CORDONED: "true"}, "resourceVersion": live["metadata"]["resourceVersion"]}
        api.patch(f"{NODES}/{node}", {"metadata": metadata, "spec": {"unschedulable": True}})


def uncordon(context: Context, node: str) -> None:
    """Lift a cordon that kdeploy set, unless an unfinished operation needs it. An administrator's cordon stays."""
    if node not in context.state.busy_nodes:
        lift_own_cordon(context.api, node)


def lift_own_cordon(api: KubernetesClient, node: str) -> None:
    """Lift a node's cordon if kdeploy set it."""
    live = api.get(f"{NODES}/{node}")
    if live and CORDONED in live["metadata"].get("annotations", {}):
        api.patch(
            f"{NODES}/{node}",
            {"metadata": {"annotations": {CORDONED: None}}, "spec": {"unschedulable": None}},
        )


def try_to_uncordon(context: Context, node: str) -> None:
    """Uncordon a node after a failure. Should this fail too, the next run lifts the cordon."""
    with suppress(KdeployError):
        context.control.retry(partial(uncordon, context, node))


def pods_on(api: KubernetesClient, node: str) -> list[Json]:
    """List the pods that are scheduled on a node."""
    return api.items(f"/api/v1/pods?fieldSelector=spec.nodeName%3D{node}")


def evict_all(context: Context, nodes: list[str], without_ssh: frozenset[str] = frozenset()) -> None:
    """Evict the pods of leaving nodes, within the time that the command's options allow."""
    seconds = context.drain.timeout
    if context.drain.force and seconds is None:
        seconds = min(context.config.timeouts.drain, 60)
    remedy = (
        "Free capacity for these pods on other nodes, relax their PodDisruptionBudgets, allow more time "
        "with --drain-timeout, or remove the node anyway with `kdeploy remove-node --force`."
    )
    wait_evicted(context, nodes, seconds=seconds, remedy=remedy, without_ssh=without_ssh)


def wait_evicted(
    context: Context,
    nodes: list[str],
    *,
    seconds: float | None,
    remedy: str,
    without_ssh: frozenset[str] = frozenset(),
    grace: int | None = None,
    which: Callable[[Json], bool] | None = None,
) -> None:
    """Evict the pods of `nodes`, and wait until they are gone.

    `which` chooses the pods, by default those that `must_move`. A node in `without_ssh` counts only while its
    kubelet holds its lease.
    """
    api, which = context.api, which or must_move
    leaving: dict[str, Json] = {}
    evictions = _Evictions(context, grace)

    def emptied() -> str | None:
        # A node that dies meanwhile can stop no pod.
        alive = [
            node
            for node in nodes
            if node not in without_ssh or is_held(api.get(f"{NODE_LEASES}/{node}"), api)
        ]
        found = [pod for node in alive for pod in pods_on(api, node) if which(pod)]
        # A replacement that comes back in spite of the cordon would do so for ever.
        replaced = {owner for pod in leaving.values() for owner in _owner_ids(pod)}
        pods = [pod for pod in found if pod["metadata"]["uid"] in leaving or not replaced & _owner_ids(pod)]
        leaving.update({pod["metadata"]["uid"]: pod for pod in pods})
        blocked = [f"{pod_name(pod)} on {pod['spec']['nodeName']} ({evictions.ask(pod)})" for pod in pods]
        return "; ".join(blocked) or None

    try:
        context.control.wait(
            "pods to be evicted",
            emptied,
            nodes[0] if len(nodes) == 1 else None,
            limit="drain",
            seconds=seconds,
        )
    except KdeployError as error:
        if error.code == "timeout":
            error.code, error.remedy = "drain_blocked", remedy
        raise


def _owner_ids(pod: Json) -> set[str]:
    return {owner["uid"] for owner in pod["metadata"].get("ownerReferences", ())}


def _is_kubelet_alive(context: Context, node: str) -> bool:
    """Return whether the kubelet is alive on a node that SSH cannot reach.

    Its lease decides: a live kubelet renews it, and a dead node's runs out.
    """
    renewals: set[datetime | None] = set()

    def decided() -> str | None:
        lease = context.api.get(f"{NODE_LEASES}/{node}")
        if not is_held(lease, context.api):
            renewals.clear()
            return None
        renewals.add(renewed(lease))
        return None if len(renewals) > 1 else "SSH fails, but the lease has not expired"

    context.control.wait("the kubelet's lease to be renewed or to expire", decided, node, limit="node")
    verdict = (
        "SSH fails but the kubelet is alive, so the node is drained through the API"
        if renewals
        else "the node is down, so there is nothing to drain"
    )
    context.control.emit(Notice(verdict, node))
    return bool(renewals)


def must_move(pod: Json) -> bool:
    """Return whether a drain evicts a pod. DaemonSet pods, static pods and ended pods stay."""
    return not (owners(pod) & {"DaemonSet", "Node"} or has_ended(pod))


class _Evictions:
    """Asks the API to evict pods, each no more often than the API allows."""

    def __init__(self, context: Context, grace: int | None) -> None:
        self._context, self._grace = context, grace
        self._refusals: dict[str, tuple[float, str]] = {}
        """By a pod's ID: when to ask again, and why it was refused."""

    def ask(self, pod: Json) -> str:
        """Ask for a pod's eviction, and return why it is still there. One pod's trouble holds up no other."""
        metadata = pod["metadata"]
        if "deletionTimestamp" in metadata:
            return "terminating"
        not_before, cause = self._refusals.get(metadata["uid"], (0.0, ""))
        if time.monotonic() < not_before:
            return cause
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": metadata["name"], "namespace": metadata["namespace"]},
            "deleteOptions": {"preconditions": {"uid": metadata["uid"]}, "gracePeriodSeconds": self._grace},
        }
        try:
            response = self._context.api.request("POST", f"{pod_path(pod)}/eviction", eviction)
        except TransientError as error:  # such as the 500 for a pod under two disruption budgets
            return error.message
        if response.status < 300 or response.status == 404:
            if not owners(pod):
                self._context.control.warn(
                    f"pod {pod_name(pod)} has no controller, so nothing will start it again"
                )
            return "terminating"
        cause = reason(response)
        with suppress(ValueError, KeyError, TypeError, IndexError):
            cause = str(response.json()["details"]["causes"][0]["message"])
        if (pause := response.headers.get("retry-after", "")).isdecimal():
            self._refusals[metadata["uid"]] = time.monotonic() + int(pause), cause
        return cause


def pod_name(pod: Json) -> str:
    """Return a pod's name as `namespace/name`."""
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"
