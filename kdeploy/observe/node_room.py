"""Reads how much CPU and memory a live node can reserve without losing a pod.

A kubelet that restarts with a larger reservation fails the pods whose requests no longer fit. It also lowers
the memory limit that all pods share, so what they really use counts as well.
"""

from collections.abc import Iterable
from fractions import Fraction
from math import floor

from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.config.services import Kubelet
from kdeploy.desired.reservations import eviction_threshold
from kdeploy.model.observed import Json
from kdeploy.state.model import Resources
from kdeploy.support.errors import TransientError
from kdeploy.support.quantity import MIB, parse_quantity

# The kubelet's figure is some seconds old, and the pods may be growing.
_USAGE_MARGIN = Fraction(11, 10)
_STATS_SECONDS = 10


def read_room(api: KubernetesClient, node: str, kubelet: Kubelet) -> Resources:
    """Ask the API for the largest reservation that the node's pods allow. Raises if that cannot be known."""
    capacity = (api.get(f"/api/v1/nodes/{node}") or {}).get("status", {}).get("capacity", {})
    if not {"cpu", "memory"} <= capacity.keys():
        raise TransientError("the Node object reports no capacity", node=node)
    unfinished = "status.phase!%3DSucceeded,status.phase!%3DFailed"
    pods = api.items(f"/api/v1/pods?fieldSelector=spec.nodeName%3D{node},{unfinished}")
    return room_beside(pods, _memory_in_use(api, node) if pods else 0, capacity, kubelet)


def room_beside(pods: list[Json], memory_in_use: int, capacity: Json, kubelet: Kubelet) -> Resources:
    """Return what is left of a Node's `capacity` beside these pods, huge pages and the eviction threshold."""
    cpu = parse_quantity(capacity["cpu"]) - sum(requested(pod, "cpu") for pod in pods)
    memory = parse_quantity(capacity["memory"])
    memory -= eviction_threshold(kubelet, int(memory))
    memory -= sum(parse_quantity(size) for name, size in capacity.items() if name.startswith("hugepages-"))
    memory -= max(sum(requested(pod, "memory") for pod in pods), memory_in_use * _USAGE_MARGIN)
    return Resources(millicores=max(floor(cpu * 1000), 0), memory_mib=max(floor(memory / MIB), 0))


def requested(pod: Json, resource: str) -> Fraction:
    """Return what a pod books of a resource, as the kubelet counts it when it admits the pod."""
    spec, status = pod["spec"], pod.get("status", {})
    statuses = {
        found["name"]: found
        for found in (*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ()))
    }

    def largest(lists: Iterable[Json | None]) -> Fraction:
        return max(parse_quantity((amounts or {}).get(resource, 0)) for amounts in lists)

    def request_of(part: Json, found: Json) -> Fraction:
        # While a pod is resized in place, the larger of its old and new requests counts.
        requests = (source.get("resources", {}).get("requests") for source in (part, found))
        return largest((*requests, found.get("allocatedResources")))

    sidecars = peak_of_init = Fraction(0)
    for container in spec.get("initContainers", ()):
        amount = request_of(container, statuses.get(container["name"], {}))
        peak_of_init = max(peak_of_init, sidecars + amount)
        if container.get("restartPolicy") == "Always":
            sidecars += amount
    running = sidecars + sum(request_of(main, statuses.get(main["name"], {})) for main in spec["containers"])
    return max(running, peak_of_init, request_of(spec, {})) + largest([spec.get("overhead")])


def _memory_in_use(api: KubernetesClient, node: str) -> int:
    """Return the working set of all pods together, which is what the kubelet evicts by."""
    path = f"/api/v1/nodes/{node}/proxy/stats/summary?only_cpu_and_memory=true"
    reply = api.preferred_server.request("GET", path, timeout=_STATS_SECONDS)
    groups = reply.json()["node"].get("systemContainers", ()) if reply.status == 200 else ()
    for group in groups:
        if group["name"] == "pods" and "workingSetBytes" in group.get("memory", {}):
            return int(group["memory"]["workingSetBytes"])
    raise TransientError("the kubelet does not report how much memory the node's pods use", node=node)
