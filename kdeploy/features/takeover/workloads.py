"""What the conversion of each node does to the pods on it."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.desired.objects import placement
from kdeploy.model.observed import Json
from kdeploy.model.reports import WorkloadMove
from kdeploy.observe import rollout
from kdeploy.steps import drain

_DOCKER_PATHS = ("/var/run/docker.sock", "/run/docker.sock", "/var/lib/docker")


@dataclass(frozen=True)
class Workloads:
    """The cluster's pods, pod templates, volumes and disruption budgets."""

    pods: Sequence[Json] = ()
    """Those that have a node, and have not ended."""
    templates: Sequence[Json] = ()
    """The pod specs of controllers, which may have no pod now."""
    volumes: Mapping[tuple[str, str], Json] = field(default_factory=dict)
    """Each PersistentVolume's spec, by the namespace and name of its claim."""
    spent_budgets: Mapping[str, str] = field(default_factory=dict)
    """By pod UID, the disruption budget that allows no eviction now."""

    def volumes_of(self, pod: Json) -> Iterator[Json]:
        """Yield a pod's volumes, with the PersistentVolume's spec in place of each bound claim."""
        for volume in pod["spec"].get("volumes", ()):
            claim = volume.get("persistentVolumeClaim", {}).get("claimName")
            yield self.volumes.get((pod["metadata"]["namespace"], claim), volume)


def read(api: KubernetesClient) -> Workloads:
    """Read the cluster's workloads from the API."""
    controllers = [*api.items("/apis/apps/v1/deployments"), *api.items("/apis/apps/v1/statefulsets")]
    controllers += [job["spec"]["jobTemplate"] for job in api.items("/apis/batch/v1/cronjobs")]
    volumes = {}
    for volume in api.items("/api/v1/persistentvolumes"):
        claim = volume["spec"].get("claimRef") or volume["metadata"]
        volumes[claim.get("namespace", ""), claim["name"]] = volume["spec"]
    return Workloads(
        [p for p in api.items("/api/v1/pods") if p["spec"].get("nodeName") and not rollout.has_ended(p)],
        list(map(placement.pod_spec, controllers)),
        volumes,
        {
            pod["metadata"]["uid"]: budget["metadata"]["name"]
            for budget in api.items("/apis/policy/v1/poddisruptionbudgets")
            if "selector" in budget["spec"] and not budget.get("status", {}).get("disruptionsAllowed")
            for pod in rollout.pods_of(api, budget)
        },
    )


def may_move(pod: Json) -> bool:
    """Return whether a drain may evict this pod.

    A pod without a controller would be lost, so it stays and starts again in place.
    """
    return drain.must_move(pod) and bool(rollout.owners(pod))


def is_evicted(pod: Json, workers: Collection[str]) -> bool:
    """Return whether a pod will be evicted: it may move, and there is another worker."""
    return may_move(pod) and any(worker != pod["spec"]["nodeName"] for worker in workers)


def moves(found: Workloads, workers: Collection[str]) -> tuple[WorkloadMove, ...]:
    """Describe, for each node and workload, whether its pods move, restart or end, and at what risk."""
    groups: dict[tuple[str, str], list[Json]] = defaultdict(list)
    nodes: dict[str, set[str]] = defaultdict(set)
    for pod in found.pods:
        groups[pod["spec"]["nodeName"], name_of(pod)].append(pod)
        nodes[name_of(pod)].add(pod["spec"]["nodeName"])

    def move(node: str, name: str, pods: list[Json]) -> WorkloadMove:
        evicted, ends = is_evicted(pods[0], workers), pods[0]["spec"].get("restartPolicy") == "Never"
        notes = [note for pod in pods for note in _notes(found, pod, evicted=evicted)]
        if evicted and len(nodes[name]) == 1:
            notes.insert(0, "it has no pod on another node, so it is down while its pods move")
        effect = "moves" if evicted else "ends" if ends else "restarts"
        return WorkloadMove(node, name, len(pods), effect, tuple(dict.fromkeys(notes)))

    return tuple(move(*key, groups[key]) for key in sorted(groups))


def name_of(pod: Json) -> str:
    """Return `Kind namespace/name` of a pod's controller, or of the pod if it has none."""
    metadata = pod["metadata"]
    owner = rollout.first_owner(pod) or {"kind": "Pod", "name": metadata["name"]}
    kind, name = owner["kind"], owner["name"]
    if kind == "ReplicaSet" and (revision := metadata.get("labels", {}).get("pod-template-hash")):
        kind, name = "Deployment", name.removesuffix(f"-{revision}")
    return f"{kind} {metadata['namespace']}/{name}"


def _notes(found: Workloads, pod: Json, *, evicted: bool) -> Iterator[str]:
    """Yield each way in which the conversion may disturb this pod, such as lost local data."""
    if evicted and (budget := found.spent_budgets.get(pod["metadata"]["uid"])):
        yield f"the PodDisruptionBudget {budget} allows no eviction now, and the drain will wait for it"
    for volume in found.volumes_of(pod):
        path = volume.get("hostPath", {}).get("path")
        if path and any(map(PurePosixPath(path).is_relative_to, _DOCKER_PATHS)):
            yield f"it mounts {path}, but pods no longer run in Docker after the takeover"
        elif evicted and "nodeAffinity" in volume and (path or "local" in volume):
            yield "its volume is on this node, so its pod cannot start until the node is back"
        elif evicted and path:
            yield f"what it keeps in {path} stays on this node"
        elif evicted and "emptyDir" in volume:
            yield f"its emptyDir {volume['name']} is emptied"
    for container in placement.containers(pod["spec"]):
        if evicted and container.get("imagePullPolicy") == "Never":
            yield f"{container['image']} has `imagePullPolicy: Never`, and converted nodes do not have that image"
