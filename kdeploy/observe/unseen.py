"""Reads from the cluster the facts that add-ons need about hosts that do not answer."""

from collections.abc import Collection

from kdeploy.clients.addons.records import CONFIG_MAPS
from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.model.observed import Unseen
from kdeploy.observe.api import NODES


def read_unseen(api: KubernetesClient, nodes: Collection[str]) -> Unseen:
    """Read these nodes' CPU counts, and the pod MTU and DNS forwarding that the add-ons have now."""

    def cores(node: str) -> int:
        text = str((api.get(f"{NODES}/{node}") or {}).get("status", {}).get("capacity", {}).get("cpu"))
        return int(text) if text.isdecimal() else 0

    canal, coredns = (
        (api.get(f"{CONFIG_MAPS}/{name}") or {}).get("data", {}) for name in ("canal-config", "coredns")
    )
    return Unseen(
        cores={node: cores(node) for node in nodes},
        pod_mtu=int(canal["veth_mtu"]) if canal.get("veth_mtu", "").isdecimal() else None,
        has_nameservers="/etc/resolv.conf" in coredns.get("Corefile", ""),
    )
