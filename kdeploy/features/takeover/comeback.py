"""Makes sure that the pods and workloads that were ready before a node's conversion are ready after it.

The list is kept in an annotation on the Node, so that a run that was killed still knows it.
"""

import json
from collections import Counter
from contextlib import suppress
from datetime import datetime

from kdeploy.clients.kubernetes import KubernetesClient, UnknownKindError
from kdeploy.desired import layout
from kdeploy.desired.node_object import CORDONED
from kdeploy.features.takeover import workloads
from kdeploy.model.observed import Json
from kdeploy.observe import rollout
from kdeploy.observe.api import NODES
from kdeploy.steps import drain, health
from kdeploy.steps.context import Context
from kdeploy.steps.control import Check
from kdeploy.support.errors import KdeployError

_READY_ANNOTATION = "kdeploy.io/ready-before-takeover"


def remember(api: KubernetesClient, node: str) -> None:
    """Record on the Node which of its pods are ready, and how many ready pods their controllers have.

    Call it before the cordon. If kdeploy's cordon is still there, pods may have left already, so an existing
    record is kept.
    """
    if {CORDONED, _READY_ANNOTATION} <= _annotations(api, node).keys():
        return
    ready = [pod for pod in drain.pods_on(api, node) if _is_long_running_and_ready(api, pod)]
    owners = {rollout.first_owner(pod)["uid"]: pod for pod in ready if workloads.may_move(pod)}
    namespaces = {pod["metadata"]["namespace"] for pod in owners.values()}
    counts = Counter(
        rollout.first_owner(pod).get("uid")
        for name in namespaces
        for pod in _pods_in(api, name)
        if _is_long_running_and_ready(api, pod)
    )
    record = {
        "pods": [pod["metadata"]["uid"] for pod in ready],
        "owners": [
            {key: rollout.first_owner(pod)[key] for key in ("apiVersion", "kind", "name", "uid")}
            | {"namespace": pod["metadata"]["namespace"], "ready": counts[uid]}
            for uid, pod in owners.items()
        ],
    }
    api.patch(f"{NODES}/{node}", {"metadata": {"annotations": {_READY_ANNOTATION: json.dumps(record)}}})


def forget(api: KubernetesClient, node: str) -> None:
    """Remove the record of ready pods from the Node."""
    api.patch(f"{NODES}/{node}", {"metadata": {"annotations": {_READY_ANNOTATION: None}}})


def wait_for_pods(context: Context, node: str, before: list[Json], *, restarted: bool = True) -> None:
    """Wait until the pods that stayed on the node are ready again, the network plugin's and the ingress's
    too.

    With `restarted`, a pod counts only if it has started since the new kubelet did.
    """
    api, start = context.api, health.started_at(context, node, layout.KUBELET)
    waiting = {pod["metadata"]["uid"] for pod in before if _is_long_running_and_ready(api, pod)}
    waiting.update(_read_record(context, node)["pods"])
    stuck: list[Json] = []

    def check() -> str | None:
        live = (pod for pod in drain.pods_on(api, node) if pod["metadata"]["uid"] in waiting)
        stuck[:] = [
            pod for pod in live if _problem(api, pod) or (restarted and not _started_since(pod, start))
        ]
        return (_problem(api, stuck[0]) or f"{drain.pod_name(stuck[0])} has not started") if stuck else None

    _wait(context, node, "its pods to be ready again", check, stuck)


def wait_for_owners(context: Context, node: str) -> None:
    """Wait until each recorded controller has as many ready pods as before.

    Call it after the uncordon, because some pods can run nowhere else.
    """
    api, owners = context.api, _read_record(context, node)["owners"]
    stuck: list[Json] = []

    def check() -> str | None:
        while owners:
            owner = owners[-1]
            pods = [
                pod
                for pod in _pods_in(api, owner["namespace"])
                if rollout.first_owner(pod).get("uid") == owner["uid"]
            ]
            stuck[:] = [pod for pod in pods if _problem(api, pod)]
            ready = sum(_is_long_running_and_ready(api, pod) for pod in pods)
            if ready < (wanted := _expected_ready(api, owner)):
                name = (
                    workloads.name_of(pods[0])
                    if pods
                    else f"{owner['kind']} {owner['namespace']}/{owner['name']}"
                )
                cause = f": {_problem(api, stuck[0])}" if stuck else ""
                return f"{name} has {ready} of {wanted} pods ready{cause}"
            owners.pop()
        return None

    _wait(context, node, "its workloads to be ready again", check, stuck)


def _wait(context: Context, node: str, condition: str, check: Check, stuck: list[Json]) -> None:
    """Wait for a condition. On failure, add the first stuck pod's events and log to the error."""
    try:
        context.control.wait(condition, check, node, limit="addons", insist=True)
    except KdeployError as error:
        error.message += "".join(
            f"\n{line}" for pod in stuck[:1] for line in rollout.evidence(context.api, pod)
        )
        raise


def _expected_ready(api: KubernetesClient, owner: Json) -> int:
    """Return how many ready pods to expect of a controller.

    It may have been scaled down or deleted meanwhile.
    """
    with suppress(UnknownKindError):
        live = api.get(api.path_of(owner | {"metadata": owner}))
        if live and live["metadata"]["uid"] == owner["uid"]:
            replicas = live.get("spec", {}).get("replicas")
            return int(min(owner["ready"], replicas) if isinstance(replicas, int) else owner["ready"])
    return 0


def _read_record(context: Context, node: str) -> Json:
    """Read the record that `remember` wrote, or an empty one."""
    annotations = context.control.obtain(
        "the API to show the Node", lambda: _annotations(context.api, node), node
    )
    record: Json = (
        json.loads(annotations[_READY_ANNOTATION])
        if _READY_ANNOTATION in annotations
        else {"pods": [], "owners": []}
    )
    return record


def _annotations(api: KubernetesClient, node: str) -> Json:
    annotations: Json = (api.get(f"{NODES}/{node}") or {}).get("metadata", {}).get("annotations", {})
    return annotations


def _pods_in(api: KubernetesClient, namespace: str) -> list[Json]:
    return api.items(f"/api/v1/namespaces/{namespace}/pods")


def _problem(api: KubernetesClient, pod: Json) -> str | None:
    return rollout.pod_problem(pod) or rollout.unsteady_pod(api, pod)


def _is_long_running_and_ready(api: KubernetesClient, pod: Json) -> bool:
    """Return whether a pod is meant to keep running, and is ready and stable."""
    is_long_running = (
        pod["spec"].get("restartPolicy") == "Always" and "deletionTimestamp" not in pod["metadata"]
    )
    return is_long_running and not _problem(api, pod)


def _started_since(pod: Json, start: datetime | None) -> bool:
    """Return whether all of a pod's containers are running, and started at or after `start`."""
    states = (status["state"].get("running") for status in pod["status"].get("containerStatuses", ()))
    return start is not None and all(
        state and datetime.fromisoformat(state["startedAt"]) >= start.replace(microsecond=0)
        for state in states
    )
