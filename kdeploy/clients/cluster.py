"""The operator's authenticated ways into a cluster's components."""

from collections.abc import Iterable, Mapping

from kdeploy.clients.etcd import EtcdClient
from kdeploy.clients.host import Host
from kdeploy.clients.https import TlsIdentity
from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.desired import layout
from kdeploy.desired.model import Probe
from kdeploy.errors import TransientError
from kdeploy.state.model import State


class ClusterClients:
    def __init__(
        self, hosts: Mapping[str, Host], state: State, api_nodes: Iterable[str], etcd_nodes: Iterable[str]
    ) -> None:
        self.hosts = hosts
        self.etcd_nodes = tuple(etcd_nodes)
        """Every node that runs etcd now or will in this run."""
        self.api_nodes = tuple(api_nodes)
        admin, etcd_admin = state.certificates["admin"], state.certificates["etcd-admin"]
        self._identities = {
            "cluster": TlsIdentity(state.authorities["cluster"].cert, admin.cert, admin.key),
            "etcd": TlsIdentity(state.authorities["etcd"].cert, etcd_admin.cert, etcd_admin.key),
        }
        self.api = KubernetesClient(
            {name: hosts[name].http(layout.API_PORT, self._identities["cluster"]) for name in self.api_nodes}
        )

    def etcd(self, node: str, address: str = "127.0.0.1") -> EtcdClient:
        """The member on `node`, or another as `node` sees it."""
        return EtcdClient(node, self.hosts[node].http(layout.ETCD_PORT, self._identities["etcd"], address))

    def probe(self, node: str, probe: Probe) -> str | None:
        """What is wrong with a component, or None if it is healthy."""
        client = self.hosts[node].http(
            probe.port, self._identities[probe.authority] if probe.authority else None
        )
        response = client.request("GET", probe.path, timeout=10)
        if response.status == 200:
            return None
        failing = [line.removeprefix("[-]") for line in response.text.splitlines() if line.startswith("[-]")]
        return f"{probe.path} answered {response.status}: {'; '.join(failing[:3]) or response.text.strip()[:200]}"

    def is_healthy(self, node: str, probe: Probe) -> bool:
        try:
            return self.probe(node, probe) is None
        except TransientError:
            return False
