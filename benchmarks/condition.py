"""The end condition of every tool: the nodes are Ready and the default ServiceAccount exists."""

import base64
import json
import ssl
import tempfile
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from http.client import HTTPException, HTTPSConnection
from pathlib import Path

from ruamel.yaml import YAML

from kdeploy import KdeployError

PATIENCE = 300
_DEFAULT_WORKLOADS = {"canal", "calico-kube-controllers", "coredns", "metrics-server", "traefik"}


@dataclass(frozen=True)
class Goal:
    nodes: Collection[str]
    version: str = ""
    """How every kubelet's version starts."""
    kube_proxy_pods: bool = False
    """kube-proxy's DaemonSet has rolled out on every node."""
    default_addons: bool = False
    """Every pod of Canal, CoreDNS, metrics-server and Traefik is ready, and each node has metrics."""


def wait_until_usable(address: str, kubeconfig: str, goal: Goal) -> None:
    """Poll the API until the goal holds. It uses one connection, as kubectl would take a core from the cluster."""
    connection = HTTPSConnection(address, 6443, timeout=10, context=_identity(kubeconfig))
    deadline = time.monotonic() + PATIENCE
    while problem := _problem(connection, goal):
        if time.monotonic() > deadline:
            raise KdeployError(f"the cluster is not usable after {PATIENCE} s: {problem}")
        time.sleep(0.25 if goal.default_addons else 0.1)
    connection.close()


def _problem(connection: HTTPSConnection, goal: Goal) -> str | None:
    def get(path: str) -> bytes:
        connection.request("GET", path)
        response = connection.getresponse()
        if response.status != 200:
            raise HTTPException(f"{path} answered {response.status}")
        return response.read()

    try:
        ready = {
            node["metadata"]["name"]
            for node in json.loads(get("/api/v1/nodes"))["items"]
            for condition in node["status"].get("conditions", ())
            if (condition["type"], condition["status"]) == ("Ready", "True")
            and node["status"]["nodeInfo"]["kubeletVersion"].startswith(goal.version)
        }
        if waiting := sorted(set(goal.nodes) - ready):
            return f"not Ready: {', '.join(waiting)}"
        get("/api/v1/namespaces/default/serviceaccounts/default")
        if goal.kube_proxy_pods:
            pods = json.loads(get("/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy"))
            counts = {pods["status"].get(key) for key in ("updatedNumberScheduled", "numberAvailable")}
            if (
                counts != {len(goal.nodes)}
                or pods["status"]["observedGeneration"] != pods["metadata"]["generation"]
            ):
                return "kube-proxy has not rolled out"
        return _addon_problem(get, goal) if goal.default_addons else None
    except (OSError, HTTPException) as error:
        connection.close()
        return str(error) or type(error).__name__


def _addon_problem(get: Callable[[str], bytes], goal: Goal) -> str | None:
    # First, as it is the last to hold, and the lightest to ask.
    measured = json.loads(get("/apis/metrics.k8s.io/v1beta1/nodes"))["items"]
    if len(measured) < len(goal.nodes):
        return "some nodes have no metrics"
    ready = set()
    for live in json.loads(get("/apis/apps/v1/daemonsets"))["items"]:
        ready |= {live["metadata"]["name"]} if live["status"]["numberReady"] == len(goal.nodes) else set()
    for live in json.loads(get("/apis/apps/v1/deployments"))["items"]:
        if live["status"].get("readyReplicas") == live["spec"]["replicas"]:
            ready.add(live["metadata"]["name"])
    waiting = sorted(_DEFAULT_WORKLOADS - ready)
    return f"not ready: {', '.join(waiting)}" if waiting else None


def _identity(kubeconfig: str) -> ssl.SSLContext:
    document = YAML(typ="safe").load(kubeconfig)
    cluster, user = document["clusters"][0]["cluster"], document["users"][0]["user"]
    context = ssl.create_default_context(
        cadata=base64.b64decode(cluster["certificate-authority-data"]).decode()
    )
    with tempfile.TemporaryDirectory() as directory:
        pair = Path(directory, "pair.pem")
        pair.write_bytes(
            b"\n".join(base64.b64decode(user[f"client-{k}-data"]) for k in ("certificate", "key"))
        )
        context.load_cert_chain(pair)
    return context
