"""Asks a host whose cluster may be unknown what it is, with no help from a state file."""

from contextlib import suppress
from dataclasses import dataclass, field

from cryptography.x509.oid import NameOID

from kdeploy.clients.host import Host
from kdeploy.clients.https import TlsIdentity
from kdeploy.clients.kubernetes import KubernetesClient, reason
from kdeploy.clients.scripts import ask_as_root
from kdeploy.desired import access, layout
from kdeploy.model.observed import Identity
from kdeploy.observe.api import NODES
from kdeploy.pki.certificates import load_certificate
from kdeploy.support.errors import TransientError
from kdeploy.support.script_output import ScriptOutput

_PROBE_SECONDS = 5


@dataclass(frozen=True)
class StrayHostOutput(ScriptOutput):
    TEMPLATE = "host/stray-host.sh.j2"

    identity: tuple[str, ...]
    has_snapshots: bool
    kubelet_tls: tuple[str, ...] = field(repr=False)
    """The lines of its kubelet's CA, certificate and key, with a line `-` after each."""
    etcd_tls: tuple[str, ...] = field(repr=False)

    @property
    def known_as(self) -> Identity | None:
        return Identity(*self.identity) if len(self.identity) == 2 else None


def read(host: Host, paths: layout.DataPaths) -> StrayHostOutput:
    """Read a host's identity, and the keys with which it speaks to its cluster."""
    return ask_as_root(host, StrayHostOutput, layout=layout, snapshots=paths.snapshots)


def sign_of_life(host: Host, found: StrayHostOutput) -> str | None:
    """Say what shows that a host is still a node of a live cluster, or return None."""
    if tls := _identity(found.etcd_tls):
        with suppress(TransientError):
            reply = host.http(layout.ETCD_PORT, tls).request(
                "GET", layout.ETCD_HEALTH, timeout=_PROBE_SECONDS
            )
            if reply.status == 200:
                return "its etcd member is part of a quorum"
    if tls := _identity(found.kubelet_tls):
        api = KubernetesClient({host.name: host.http(layout.API_PORT, tls)}, _PROBE_SECONDS)
        with suppress(TransientError):
            if api.request("GET", "/readyz").status == 200:
                node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": _node_name(tls)}}
                if access.RETIRED_POLICY not in reason(api.request("POST", f"{NODES}?dryRun=All", node)):
                    return "its cluster's API answers and accepts its kubelet"
    return None


def _identity(lines: tuple[str, ...]) -> TlsIdentity | None:
    parts = "".join(f"{line}\n" for line in lines).split("\n-\n")[:-1]
    return TlsIdentity(*(f"{part}\n" for part in parts)) if len(parts) == 3 and all(parts) else None


def _node_name(tls: TlsIdentity) -> str:
    [name] = load_certificate(tls.cert_pem or "").subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    return str(name.value).removeprefix("system:node:")
