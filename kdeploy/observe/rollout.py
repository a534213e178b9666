"""Tells when a workload has rolled out, and when waiting for it is pointless."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from urllib.parse import quote

from kdeploy import catalogue
from kdeploy.clients.addons.records import LABEL
from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.desired.objects import placement
from kdeploy.model.observed import Json
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError

# Over a minute of back-off, in which a pod may be waiting for another.
CRASHES = 4
# The kubelet has tried three times by then.
PULL_PATIENCE = 45.0
SCHEDULING_PATIENCE = 10.0
_POLL_SECONDS = 1.0
_SHORT_RUN_SECONDS = 30
# The kubelet sends this as the log, with status 200, for a container that it has just cleared away.
_LOG_IS_GONE = ("unable to retrieve container logs", "failed to try resolving symlinks")
_PULL_FAILED = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_RATE_LIMITED = re.compile(r"toomanyrequests|too many requests", re.I)
_REFUSED = re.compile(r"not found|unauthorized|forbidden|denied|no basic auth|x509|invalid reference", re.I)


def live_workloads(api: KubernetesClient, kinds: tuple[str, ...] = placement.WORKLOADS) -> list[Json]:
    """Return the workloads of every add-on, as the cluster has them."""

    def read(kind: str) -> list[Json]:
        items = api.items(f"/apis/apps/v1/{kind.lower()}s?labelSelector={LABEL}")
        return [item | {"apiVersion": "apps/v1", "kind": kind} for item in items]

    return [workload for found in parallel.each(read, kinds) for workload in found]


def addon_of(workload: Json) -> str:
    """Return the name of the add-on that a workload belongs to, or else the workload's own name."""
    return str(workload["metadata"].get("labels", {}).get(LABEL, workload["metadata"]["name"]))


def label(workload: Json) -> str:
    """Return `Kind namespace/name`, for messages."""
    return f"{workload['kind']} {workload['metadata']['namespace']}/{workload['metadata']['name']}"


def usable_nodes(nodes: list[Json]) -> int:
    """Count the nodes that accept ordinary pods.

    The control plane's own taints are ignored, as it lifts them when a node becomes Ready.
    """

    def blocks_pods(taint: Json) -> bool:
        return bool(
            taint["effect"] != "PreferNoSchedule" and not taint["key"].startswith("node.kubernetes.io/")
        )

    specs = [node["spec"] for node in nodes]
    return sum(
        not spec.get("unschedulable") and not any(map(blocks_pods, spec.get("taints", ()))) for spec in specs
    )


def obstacle(plugin: str, nodes: list[Json], whole: bool) -> str | None:
    """Return why add-ons cannot be expected to run, or None.

    `whole` is false while a node is unreachable.
    """
    if plugin == "none" and not all(map(_is_ready, nodes)):
        return "the network plugin is `none`"
    if not whole:
        return "a node is unreachable"
    return None if usable_nodes(nodes) else "every node is tainted or cordoned"


def not_rolled_out(live: Json, usable: int) -> str | None:
    """Return what a workload's rollout still lacks, or None once it is complete.

    `usable` is the number of nodes that accept ordinary pods.
    """
    spec, status = live["spec"], live.get("status", {})
    if live["kind"] == "DaemonSet":
        wanted = total = status.get("desiredNumberScheduled", 0)
        available, updated = status.get("numberAvailable", 0), status.get("updatedNumberScheduled", 0)
    else:
        wanted, total = spec["replicas"], status.get("replicas", 0)
        available, updated = status.get("availableReplicas", 0), status.get("updatedReplicas", 0)
    strategy = spec.get("updateStrategy", {})
    if (
        spec.get("paused")
        or strategy.get("type") == "OnDelete"
        or strategy.get("rollingUpdate", {}).get("partition")
    ):
        updated = total = wanted  # its owner decides when old pods go
    spread = placement.pod_spec(live).get("topologySpreadConstraints", ())
    if available and any(rule.get("minDomains", 0) > usable for rule in spread):
        return None  # the other replicas wait for a node that is cordoned or tainted
    if status.get("observedGeneration", 0) < live["metadata"]["generation"]:
        return f"{label(live)} has not been processed by its controller yet"
    if available < wanted:
        return f"{label(live)} has {available} of {wanted} pods available"
    if updated < wanted or total > wanted:
        return f"{label(live)} still has old pods"
    return None


def unsteady(api: KubernetesClient, workload: Json, node: str | None = None) -> str | None:
    """Return why one of a workload's running pods may not be stable yet, or None."""
    running = (pod for pod in pods_of(api, workload, node) if pod["status"].get("phase") == "Running")
    return next(filter(None, (unsteady_pod(api, pod) for pod in running)), None)


def unsteady_pod(api: KubernetesClient, pod: Json) -> str | None:
    """Return why a pod may not be stable yet, or None.

    A container that crashes is ready between its crashes, so one reading of a pod proves nothing.
    """
    probed = {container["name"] for container in pod["spec"]["containers"] if "readinessProbe" in container}
    for status in pod["status"].get("containerStatuses", ()):
        if not (running := status["state"].get("running")):
            return f"{_pod_label(pod)}: {status['name']} is not running"
        age = (api.server_time - datetime.fromisoformat(running["startedAt"])).total_seconds()
        if (status["restartCount"] or status["name"] not in probed) and age < _seconds_until_stable(status):
            return f"{_pod_label(pod)}: {status['name']} has only just {'re' * bool(status['restartCount'])}started"
    return None


def _seconds_until_stable(status: Json) -> float:
    """Return for how many seconds a container must run to count as stable.

    If its previous run was short, it must outlast that run too.
    """
    last = status.get("lastState", {}).get("terminated", {})
    times = [datetime.fromisoformat(last[key]) for key in ("startedAt", "finishedAt") if last.get(key)]
    lasted = (times[-1] - times[0]).total_seconds() if times else 0
    return placement.STEADY_SECONDS + (lasted if 0 < lasted < _SHORT_RUN_SECONDS else 0)


def pods_of(api: KubernetesClient, workload: Json, node: str | None = None) -> list[Json]:
    """Return a workload's pods, or only those on `node`. Pods that are being deleted are left out."""
    selector = workload["spec"]["selector"]
    terms = [f"{key}={value}" for key, value in selector.get("matchLabels", {}).items()]
    forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
    for rule in selector.get("matchExpressions", ()):
        terms.append(forms[rule["operator"]].format(rule["key"], ",".join(rule.get("values", ()))))
    query = f"labelSelector={quote(','.join(terms))}" + (
        f"&fieldSelector=spec.nodeName={node}" if node else ""
    )
    pods = api.items(f"/api/v1/namespaces/{workload['metadata']['namespace']}/pods?{query}")
    return [pod for pod in pods if not pod["metadata"].get("deletionTimestamp")]


def pod_path(pod: Json) -> str:
    """Return a pod's path in the API."""
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


def owners(pod: Json) -> set[str]:
    """Return the kinds of a pod's owners."""
    return {owner["kind"] for owner in pod["metadata"].get("ownerReferences", ())}


def first_owner(pod: Json) -> Json:
    """Return a pod's first owner reference, or an empty one if it has no owner."""
    return next(iter(pod["metadata"].get("ownerReferences", ())), {})


def has_ended(pod: Json) -> bool:
    """Return whether a pod has succeeded or failed, and will not run again."""
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def pod_problem(pod: Json) -> str | None:
    """Return why a pod is not Ready, or None if it is."""
    conditions = {condition["type"]: condition for condition in pod["status"].get("conditions", ())}
    if conditions.get("Ready", {}).get("status") == "True":
        return None
    causes = [status["state"].get("waiting", {}) for status in _container_statuses(pod)]
    causes = [cause for cause in causes if cause.get("reason") not in (None, "PodInitializing")]
    causes += [condition for condition in conditions.values() if condition["status"] != "True"]
    cause = causes[0] if causes else pod["status"]
    text = f"{cause.get('reason', pod['status'].get('phase'))}: {cause.get('message', '')}".rstrip(": ")
    return f"{_pod_label(pod)}: {text}"


def explain(api: KubernetesClient, workload: Json, node: str | None = None) -> str:
    """Describe a workload that is not ready: its first bad pod's events and log, or why it has no pods.

    Each line starts with a newline, so that the text can be appended to a message.
    """
    lines: list[str] = []
    with suppress(KdeployError):
        pods = pods_of(api, workload, node)
        if bad := [pod for pod in pods if pod_problem(pod)] or [
            pod for pod in pods if _failing_containers(pod)
        ]:
            lines += filter(None, map(pod_problem, bad[:5]))
            lines += evidence(api, bad[0])
        else:
            conditions = workload.get("status", {}).get("conditions", ())
            lines += [entry["message"] for entry in conditions if entry["type"] == "ReplicaFailure"]
            lines += events(api, workload)
    return "".join(f"\n{line}" for line in lines)


def evidence(api: KubernetesClient, pod: Json) -> list[str]:
    """Return a pod's recent events and the log tails of its failing containers, as far as they can be read."""
    lines: list[str] = []
    with suppress(KdeployError):
        lines += events(api, pod)
        for status in _failing_containers(pod):
            if log := _log_tail(api, pod, status):
                lines += [f"The end of {status['name']}'s log:", *(f"  {x[:400]}" for x in log.splitlines())]
    return lines


class PodWatch:
    """Watches a workload's pods during a wait, and fails early if one cannot pull its image or keeps
    crashing.
    """

    def __init__(self, api: KubernetesClient, node: str | None = None) -> None:
        self._api, self._node = api, node
        self._last_look = self._looks = 0.0
        self._restarts: dict[tuple[str, str], int] = {}
        self._pull_failing_since: dict[str, float] = {}
        self._unschedulable_since: dict[str, float] = {}
        self._problem: str | None = None

    @property
    def is_due(self) -> bool:
        """Whether it is time to read the pods again."""
        return time.monotonic() - self._last_look >= _POLL_SECONDS

    def look(self, workload: Json) -> str | None:
        """Check the workload's pods if that is due, and return what holds one of them up.

        A pod that is stuck on an outdated pull or scheduling failure is deleted, so that it is tried afresh.
        """
        if self.is_due:
            pods = pods_of(self._api, workload, self._node)
            for pod in pods:
                self._raise_if_failing(pod, workload)
                self._reschedule(pod)
            self._problem = next(filter(None, map(pod_problem, pods)), None)
            self._last_look, self._looks = time.monotonic(), self._looks + 1
        return self._problem

    def _raise_if_failing(self, pod: Json, workload: Json) -> None:
        """Raise if the pod is in a crash loop or cannot pull its image."""
        uid = pod["metadata"]["uid"]
        images = {container["name"]: container["image"] for container in placement.containers(pod["spec"])}
        current = {container["image"] for container in placement.containers(placement.pod_spec(workload))}
        for status in _container_statuses(pod):
            waiting, image = status["state"].get("waiting", {}), images.get(status["name"])
            restarts = status["restartCount"]
            if restarts - self._restarts.setdefault((uid, status["name"]), restarts) >= CRASHES:
                remedy = "Fix the error that the pod's log shows, then run the command again."
                raise self._failure(
                    pod, workload, f"keeps crashing in {status['name']}", "crash_loop", remedy
                )
            if waiting.get("reason") not in _PULL_FAILED:
                continue
            if not self._looks and pod["status"]["phase"] == "Pending":
                # The cause may have been fixed since, and the kubelet backs off for up to five minutes.
                self._api.delete(pod_path(pod))
                return
            since = self._pull_failing_since.setdefault(uid, time.monotonic())
            message = waiting.get("message", waiting["reason"])
            if _RATE_LIMITED.search(message):
                continue  # the kubelet goes on trying, for as long as the wait lasts
            if image in current and (_REFUSED.search(message) or time.monotonic() - since > PULL_PATIENCE):
                remedy = (
                    "Check that the node reaches the registry and that the image exists; see "
                    "`private_registries`, `registry_mirrors` and `system_images`. "
                    "Then run the command again."
                )
                raise self._failure(pod, workload, f"cannot pull {image}: {message}", "image_pull", remedy)

    def _reschedule(self, pod: Json) -> None:
        """Delete a pod that anti-affinity has kept pending, so that its replacement is scheduled.

        A scheduler may not notice for five minutes that the conflicting pod has gone.
        """
        if pod["spec"].get("nodeName") or "existing pods anti-affinity" not in (pod_problem(pod) or ""):
            return
        since = self._unschedulable_since.setdefault(pod["metadata"]["uid"], time.monotonic())
        if time.monotonic() - since > SCHEDULING_PATIENCE:
            self._api.delete(pod_path(pod))

    def _failure(self, pod: Json, workload: Json, what: str, code: str, remedy: str) -> KdeployError:
        lines = [f"{addon_of(workload)}: pod {pod['metadata']['name']} {what}", *evidence(self._api, pod)]
        return KdeployError("\n".join(lines), code=code, node=pod["spec"].get("nodeName"), remedy=remedy)


class NetworkWatch:
    """Watches the network plugin's pod on a node that is not Ready yet."""

    def __init__(self, api: KubernetesClient, plugin: str, node: str) -> None:
        self._api, self._plugin, self._node = api, plugin, node
        self._pods = PodWatch(api, node)
        self._daemon_set: Json | None = None

    def look(self) -> str | None:
        """Return what holds up the plugin's pod, or None. Raises as `PodWatch.look` does."""
        if catalogue.network(self._plugin) and self._pods.is_due:
            found = live_workloads(self._api, ("DaemonSet",))
            self._daemon_set = next(
                (daemon_set for daemon_set in found if addon_of(daemon_set) == self._plugin), None
            )
        return self._pods.look(self._daemon_set) if self._daemon_set else None

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Add the events and log of the plugin's pod to a timeout that is raised inside the block."""
        try:
            yield
        except KdeployError as error:
            if error.code == "timeout" and self._daemon_set:
                error.message += explain(self._api, self._daemon_set, self._node)
            raise


def _is_ready(node: Json) -> bool:
    conditions = node.get("status", {}).get("conditions", ())
    return any((entry["type"], entry["status"]) == ("Ready", "True") for entry in conditions)


def _container_statuses(pod: Json) -> list[Json]:
    return [*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ())]


def _failing_containers(pod: Json) -> list[Json]:
    """Return the statuses of the containers that have restarted or are not ready."""
    return [status for status in _container_statuses(pod) if status["restartCount"] or not status["ready"]]


def _log_tail(api: KubernetesClient, pod: Json, status: Json) -> str | None:
    """Return the end of a container's log: of its previous run if it has been started again."""
    path = f"{pod_path(pod)}/log?container={status['name']}&tailLines=15"
    # A container that runs again has not yet said why it ended.
    paths = (f"{path}&previous=true", path)[:: 1 if "running" in status["state"] else -1]
    return next((log for log in map(api.text, paths) if log and not log.startswith(_LOG_IS_GONE)), None)


def _pod_label(pod: Json) -> str:
    return f"pod {pod['metadata']['name']} on {pod['spec'].get('nodeName', 'no node')}"


def events(api: KubernetesClient, subject: Json) -> list[str]:
    """Return an object's latest events as lines under a heading, or nothing if it has none."""
    metadata = subject["metadata"]
    found = api.items(
        f"/api/v1/namespaces/{metadata['namespace']}/events?fieldSelector=involvedObject.uid={metadata['uid']}"
    )
    lines = [f"  {event.get('reason')}: {event.get('message', '')[:400]}" for event in found[-8:]]
    return [f"Events of {metadata['name']}:", *lines] if lines else []
