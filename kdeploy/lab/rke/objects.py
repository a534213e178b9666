"""Makes what RKE keeps in the Kubernetes API: RBAC, its state, the Nodes' marks and the add-ons."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kdeploy.lab.machine import run, wait_for
from kdeploy.lab.rke import model
from kdeploy.lab.rke.model import Cluster
from kdeploy.support.errors import KdeployError
from kdeploy.support.templating import render

_ADDONS = {"rke-network-plugin": "flannel", "rke-coredns-addon": "coredns"}


@dataclass(frozen=True)
class Kubectl:
    """Runs kubectl as the cluster's administrator, in kube-system."""

    program: Path
    kubeconfig: Path
    cache: Path

    def __call__(self, *arguments: str, stdin: str = "") -> str:
        options = (f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.cache}", "--request-timeout=30s")
        # The caller's proxy settings must not apply.
        return run("env", "-i", self.program, *options, "--namespace=kube-system", *arguments, stdin=stdin)

    def wait(self, what: str, resource: str, condition: Callable[[Any], object]) -> None:
        """Poll a resource until `condition` holds for its JSON."""

        def holds() -> object:
            try:
                return condition(json.loads(self("get", resource, "--output=json")))
            except KdeployError:
                return False

        wait_for(holds, what, interval=1)


def authorize(kubectl: Kubectl) -> None:
    """Apply RKE's roles and bindings."""
    kubectl("apply", "--filename=-", stdin=render("lab/rke/rbac.yml.j2"))


def save_state(kubectl: Kubectl, path: Path) -> None:
    """Store RKE's state file in a Secret, as RKE does."""
    kubectl("create", "secret", "generic", "full-cluster-state", f"--from-file=full-cluster-state={path}")


def mark_nodes(kubectl: Kubectl, cluster: Cluster) -> None:
    """Wait for the Nodes, and give them RKE's labels and annotations.

    RKE taints only nodes that are not workers, and the lab has none.
    """
    kubectl.wait("the nodes to register", "nodes", lambda found: len(found["items"]) == len(cluster.nodes))
    for node in cluster.nodes:
        metadata = {
            "labels": {f"node-role.kubernetes.io/{role}": "true" for role in node.roles},
            "annotations": {f"rke.cattle.io/{side}-ip": node.address for side in ("internal", "external")},
        }
        kubectl("patch", "node", node.name, "--patch", json.dumps({"metadata": metadata}))


def deploy_addons(kubectl: Kubectl, cluster: Cluster) -> None:
    """Deploy flannel and CoreDNS.

    As in RKE, a Job on the first control-plane node applies each manifest from a ConfigMap.
    """
    # A Job whose pod is refused or fails is tried again only after a long pause.
    kubectl.wait("the controller manager to start work", "configmap/kube-root-ca.crt", bool)
    for name, template in _ADDONS.items():
        job = render(
            "lab/rke/deploy-job.yml.j2",
            name=name,
            manifest=render(f"lab/rke/{template}.yml.j2", images=cluster.images, model=model),
            node=cluster.having("controlplane")[0].name,
            image=cluster.images.kubectl,
        )
        kubectl("create", "--filename=-", stdin=job)
    for name in _ADDONS:
        kubectl.wait(f"the Job that applies {name}", f"job/{name}-deploy-job", _has_condition("Complete"))
    # What RKE's autoscaler would choose for a small cluster.
    kubectl("scale", "deployment/coredns", f"--replicas={_dns_replicas(cluster)}")


def wait_until_ready(kubectl: Kubectl, cluster: Cluster) -> None:
    """Wait until flannel runs everywhere, the nodes are Ready and CoreDNS is available."""
    kubectl.wait(
        "flannel to run on every node",
        "daemonset/kube-flannel",
        lambda found: found["status"].get("numberReady") == len(cluster.nodes),
    )
    kubectl.wait(
        "the nodes to be Ready", "nodes", lambda found: all(map(_has_condition("Ready"), found["items"]))
    )
    kubectl.wait(
        "CoreDNS to be available",
        "deployment/coredns",
        lambda found: found["status"].get("availableReplicas") == _dns_replicas(cluster),
    )


def _dns_replicas(cluster: Cluster) -> int:
    return min(2, len(cluster.nodes))


def _has_condition(condition: str) -> Callable[[Any], bool]:
    return lambda found: any(
        (entry["type"], entry["status"]) == (condition, "True")
        for entry in found["status"].get("conditions", [])
    )
