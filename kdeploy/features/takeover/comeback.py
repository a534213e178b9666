"""What was ready before a node's conversion must be ready after it.

The list is kept on the Node, so that a run that was killed still knows it.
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

_READY = "kdeploy.io/ready-before-takeover"


def remember(api: KubernetesClient, node: str) -> None:
    """Before the cordon. One that is still there means that pods may have left already."""
    if {CORDONED, _READY} <= _annotations(api, node).keys():
        return
    ready = [pod for pod in drain.pods_on(api, node) if _is_lasting_and_ready(api, pod)]
    owners = {rollout.first_owner(pod)["uid"]: pod for pod in ready if workloads.may_move(pod)}
    namespaces = {pod["metadata"]["namespace"] for pod in owners.values()}
    counts = Counter(
        rollout.first_owner(pod).get("uid")
        for name in namespaces
        for pod in _pods_in(api, name)
        if _is_lasting_and_ready(api, pod)
    )
    record = {
        "pods": [pod["metadata"]["uid"] for pod in ready],
        "owners": [
            {key: rollout.first_owner(pod)[key] for key in ("apiVersion", "kind", "name", "uid")}
            | {"namespace": pod["metadata"]["namespace"], "ready": counts[uid]}
            for uid, pod in owners.items()
        ],
    }
    api.patch(f"{NODES}/{node}", {"metadata": {"annotations": {_READY: json.dumps(record)}}})


def forget(api: KubernetesClient, node: str) -> None:
    api.patch(f"{NODES}/{node}", {"metadata": {"annotations": {_READY: None}}})


def wait_for_pods(context: Context, node: str, before: list[Json], *, restarted: bool = True) -> None:
    """Those that stayed, by the word of the new kubelet. The network plugin's and the ingress's are among them."""
    api, start = context.api, health.started_at(context, node, layout.KUBELET)
    waiting = {pod["metadata"]["uid"] for pod in before if _is_lasting_and_ready(api, pod)}
    waiting.update(_recall(context, node)["pods"])
    stuck: list[Json] = []

    def check() -> str | None:
        live = (pod for pod in drain.pods_on(api, node) if pod["metadata"]["uid"] in waiting)
        stuck[:] = [
            pod for pod in live if _problem(api, pod) or (restarted and not _started_since(pod, start))
        ]
        return (_problem(api, stuck[0]) or f"{drain.pod_name(stuck[0])} has not started") if stuck else None

    _wait(context, node, "its pods to be ready again", check, stuck)


def wait_for_owners(context: Context, node: str) -> None:
    """After the uncordon, because some pods can run nowhere else."""
    api, owners = context.api, _recall(context, node)["owners"]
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
            ready = sum(_is_lasting_and_ready(api, pod) for pod in pods)
            if ready < (wanted := _still_wanted(api, owner)):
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
    try:
        context.control.wait(condition, check, node, limit="addons", insist=True)
    except KdeployError as error:
        error.message += "".join(
            f"\n{line}" for pod in stuck[:1] for line in rollout.evidence(context.api, pod)
        )
        raise


def _still_wanted(api: KubernetesClient, owner: Json) -> int:
    """It may have been scaled down or deleted meanwhile."""
    with suppress(UnknownKindError):
        live = api.get(api.path_of(owner | {"metadata": owner}))
        if live and live["metadata"]["uid"] == owner["uid"]:
            replicas = live.get("spec", {}).get("replicas")
            return int(min(owner["ready"], replicas) if isinstance(replicas, int) else owner["ready"])
    return 0


def _recall(context: Context, node: str) -> Json:
    annotations = context.control.obtain(
        "the API to show the Node", lambda: _annotations(context.api, node), node
    )
    record: Json = json.loads(annotations[_READY]) if _READY in annotations else {"pods": [], "owners": []}
    return record


def _annotations(api: KubernetesClient, node: str) -> Json:
    annotations: Json = (api.get(f"{NODES}/{node}") or {}).get("metadata", {}).get("annotations", {})
    return annotations


def _pods_in(api: KubernetesClient, namespace: str) -> list[Json]:
    return api.items(f"/api/v1/namespaces/{namespace}/pods")


def _problem(api: KubernetesClient, pod: Json) -> str | None:
    return rollout.pod_problem(pod) or rollout.unsteady_pod(api, pod)


def _is_lasting_and_ready(api: KubernetesClient, pod: Json) -> bool:
    is_lasting = pod["spec"].get("restartPolicy") == "Always" and "deletionTimestamp" not in pod["metadata"]
    return is_lasting and not _problem(api, pod)


def _started_since(pod: Json, start: datetime | None) -> bool:
    states = (status["state"].get("running") for status in pod["status"].get("containerStatuses", ()))
    return start is not None and all(
        state and datetime.fromisoformat(state["startedAt"]) >= start.replace(microsecond=0)
        for state in states
    )
