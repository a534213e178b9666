"""Tries the pod network from a host, and from inside a pod. Neither changes anything."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from kdeploy.clients.host import Host
from kdeploy.clients.scripts import ask_as_user
from kdeploy.config import ClusterConfig
from kdeploy.desired.layout import HOST_PATH
from kdeploy.model.observed import Json
from kdeploy.observe.preflight import ports
from kdeploy.support.script_output import ScriptOutput

PEER_PORT = 8080
"""Where the pods of a trial serve each other."""
Fault = Literal["unreachable", "narrow"]
"""Nothing gets through, or only small packets do."""
_CALICO_TUNNELS = {"vxlan": "IPv4VXLANTunnelAddr", "ipip": "IPv4IPIPTunnelAddr"}


class PeerFault(NamedTuple):
    address: str
    kind: Fault


@dataclass(frozen=True)
class PodNetworkOutput(ScriptOutput):
    """What a pod has found of its peers."""

    TEMPLATE = "addons/verify-peers.sh.j2"

    mtu: int
    faults: tuple[PeerFault, ...]

    def describe(self, kind: Fault) -> str:
        """Say what a fault means for a pair of nodes."""
        if kind == "unreachable":
            return "their pods cannot reach each other"
        return (
            f"small packets pass between their pods, but not those of {self.mtu} bytes; check `network.mtu`"
        )


class Attempt(NamedTuple):
    address: str
    outcome: Literal["answered", "refused", "failed"]


@dataclass(frozen=True)
class TunnelOutput(ScriptOutput):
    """What a host has found of other nodes' tunnel addresses, and of Services."""

    TEMPLATE = "host/tunnels.sh.j2"

    attempts: tuple[Attempt, ...]


def try_from_host(
    host: Host, tunnels: Collection[str], port: int, services: Mapping[str, int], patience: float
) -> dict[str, str]:
    """Send a full-size packet to `port` at each tunnel address, and connect to each Service. Return the outcomes."""
    output = ask_as_user(
        host, TunnelOutput, path=HOST_PATH, tunnels=tunnels, port=port, services=services, patience=patience
    )
    return dict(output.attempts)


def tunnel_address(config: ClusterConfig, live: Json) -> str | None:
    """Return the address of a Node's end of the pod network's tunnel, if there is one and it is known."""
    network, overlay = config.network, ports.overlay(config)
    if not overlay:
        return None
    if network.plugin == "calico":
        annotations: dict[str, str] = live["metadata"].get("annotations", {})
        return annotations.get(f"projectcalico.org/{_CALICO_TUNNELS.get(overlay)}")
    # flannel and the static network give the tunnel the first address of the node's range.
    return str(live["spec"].get("podCIDR", "")).partition("/")[0] or None
