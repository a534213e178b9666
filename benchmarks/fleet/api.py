"""The Kubernetes API: it keeps what is applied, and derives each status from the hosts' containers."""

import hashlib
import re
from collections import defaultdict

from benchmarks.fleet.protocol import Json, Reply, Request
from benchmarks.fleet.world import World, now
from kdeploy.clients.addons.records import LABEL
from kdeploy.desired import layout

NETWORK = "flannel"
_PATH = re.compile(r"/(?:api|apis/[^/]+)/v\w+(?:/namespaces/([^/]+)(?=/))?/(\w+)(?:/([^/]+))?")
_METRICS = "/apis/metrics.k8s.io/"
_MISSING: Reply = (404, {"message": "not found"})
# A kubelet lists up to 50 images, and they are most of a Node's size.
_IMAGES = [
    {
        "names": [f"{name}@sha256:{hashlib.sha256(name.encode()).hexdigest()}", f"{name}:v1"],
        "sizeBytes": 10**8,
    }
    for name in (f"registry.example/team/application-{number}" for number in range(50))
]


class Api:
    def __init__(self, world: World) -> None:
        self._world = world
        self._objects: dict[str, dict[tuple[str, str], Json]] = defaultdict(dict)

    def answer(self, request: Request) -> Reply:
        if request.path == "/apis" or request.path.startswith(_METRICS):
            return 200, self._metrics(request.path)
        if kubelet := re.fullmatch(r"/api/v1/nodes/([^/]+)/proxy/healthz", request.path):
            return (200, "ok") if self._world.hosts[kubelet[1]].runs(layout.KUBELET) else (503, "refused")
        if not (place := _PATH.fullmatch(request.path)):
            raise request.unknown("the API")
        namespace, plural, name = place.groups("")
        selector = request.query.get("labelSelector", "")
        match request.method, plural:
            case "GET", _ if "watch" in request.query:
                return 200, ""  # it ends at once, which leaves kdeploy to poll
            case "GET", "leases" if name:
                return (200, lease) if (lease := self._lease(name)) else _MISSING
            case "GET", "leases":
                return 200, {"items": list(filter(None, map(self._lease, self._world.hosts)))}
            case "GET", "serviceaccounts" if name == "default":
                return (
                    (200, {"metadata": {"name": name}})
                    if self._lease(layout.CONTROLLER_MANAGER)
                    else _MISSING
                )
            case "GET", "pods" | "secrets" if not name:
                return 200, {"items": []}
            case "GET", _ if name:
                found = self._objects[plural].get((namespace, name))
                return (200, self._with_status(found)) if found else _MISSING
            case "GET", _ if "=" not in selector:
                items = [
                    body
                    for (inside, _), body in self._objects[plural].items()
                    if namespace in ("", inside)
                    and (not selector or selector in body["metadata"].get("labels", ()))
                ]
                page = items[: int(request.query.get("limit", len(items)))]
                return 200, {"items": [self._with_status(body) for body in page]}
            case "POST", "nodes":
                # As the controller manager would, for flannel.
                body, number = request.json(), len(self._objects[plural])
                body["spec"].setdefault("podCIDR", f"10.{42 + number // 256}.{number % 256}.0/24")
                return 201, self._store(plural, "", body)
            case "POST", "deployments" | "replicasets" | "pods":
                return 201, self._store(plural, namespace, request.json())
            case "DELETE", "deployments" | "replicasets" | "pods":
                return (200, {}) if self._objects[plural].pop((namespace, name), None) else _MISSING
            case "PATCH", _ if "force" in request.query:
                return 200, self._store(plural, namespace, request.json())
        raise request.unknown("the API")

    def _metrics(self, path: str) -> Json:
        if path == "/apis":
            return {"items": [{"metadata": {"name": "metrics.k8s.io"}, "versions": [{"version": "v1beta1"}]}]}
        names = [name for _, name in self._objects["nodes"]] if path.endswith("/nodes") else ["coredns"]
        return {"items": [{"metadata": {"name": name}} for name in names]}

    def _store(self, plural: str, namespace: str, body: Json) -> Json:
        metadata = body["metadata"]
        metadata |= {"generation": 1, "resourceVersion": "1"} | (
            {"namespace": namespace} if namespace else {}
        )
        self._objects[plural][namespace, metadata["name"]] = body
        return body

    def _lease(self, name: str) -> Json | None:
        if host := self._world.hosts.get(name):
            holders = [host] if host.runs(layout.KUBELET) else []
        else:
            holders = [host for host in self._world.control_plane if host.runs(name)]
        if not holders:
            return None
        spec = {"holderIdentity": f"{holders[0].name}_1", "renewTime": now(), "leaseDurationSeconds": 40}
        return {"metadata": {"name": name}, "spec": spec}

    def _with_status(self, body: Json) -> Json:
        status: Json = {"observedGeneration": 1}
        match body["kind"]:
            case "Node":
                status = self._node_status(body["metadata"]["name"])
            case "Pod":
                status = {"conditions": [{"type": "PodScheduled", "status": "False"}]}
            case "Namespace":
                status = {"phase": "Active"}
            case "Deployment":
                counts = ("replicas", "availableReplicas", "updatedReplicas")
                status |= dict.fromkeys(counts, body["spec"].setdefault("replicas", 1))
            case "DaemonSet":
                counts = ("desiredNumberScheduled", "numberAvailable", "updatedNumberScheduled")
                status |= dict.fromkeys(counts, len(self._objects["nodes"]))
        return body | {"status": status}

    def _node_status(self, name: str) -> Json:
        if not self._world.hosts[name].runs(layout.KUBELET):
            return {}
        ready = any(
            body["metadata"]["labels"][LABEL] == NETWORK for body in self._objects["daemonsets"].values()
        )
        return {"conditions": [{"type": "Ready", "status": str(ready)}], "images": _IMAGES}
