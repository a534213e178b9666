"""The operator's authenticated ways into a cluster's components."""

from collections.abc import Iterable, Mapping

from kdeploy import catalogue
from kdeploy.clients.etcd import EtcdClient
from kdeploy.clients.host import Host
from kdeploy.clients.https import HttpClient, TlsIdentity
from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.config.syntax import ip_or_none
from kdeploy.desired import layout
from kdeploy.desired.model import Probe
from kdeploy.state.model import State
from kdeploy.support import parallel
from kdeploy.support.errors import TransientError


class ClusterClients:
    def __init__(
        self, hosts: Mapping[str, Host], state: State, api_nodes: Iterable[str], etcd_nodes: Iterable[str]
    ) -> None:
        self.hosts = hosts
        self.etcd_nodes = tuple(etcd_nodes)
        """Every node that runs etcd now or will in this run."""
        self.api_nodes = tuple(api_nodes)
        addresses = state.rke.addresses if state.rke and state.is_converting else {}
        self._etcd_addresses = {node: address for node, address in addresses.items() if ip_or_none(address)}
        admin, etcd_admin = state.certificates["admin"], state.certificates["etcd-admin"]
        self._identities = {
            "cluster": TlsIdentity(state.trusted("cluster"), admin.cert, admin.key),
            "etcd": TlsIdentity(state.trusted("etcd"), etcd_admin.cert, etcd_admin.key),
        }
        self.api = KubernetesClient({name: self.api_at(name) for name in self.api_nodes})

    def api_on(self, node: str) -> KubernetesClient:
        """One API server, with no other to fall back on."""
        return KubernetesClient({node: self.api_at(node)})

    def api_at(self, node: str, address: str = "127.0.0.1", port: int = layout.API_PORT) -> HttpClient:
        """A way to the API, as `node` sees it."""
        return self.hosts[node].http(port, self._identities["cluster"], address)

    def etcd_address(self, node: str) -> str:
        """RKE's etcd may listen on its node's internal address alone."""
        return self._etcd_addresses.get(node, "127.0.0.1")

    def etcd(self, node: str, address: str | None = None) -> EtcdClient:
        """The member on `node`, or another as `node` sees it."""
        return EtcdClient(node, self._etcd_http(node, address))

    def _etcd_http(self, node: str, address: str | None = None) -> HttpClient:
        return self.hosts[node].http(
            layout.ETCD_PORT, self._identities["etcd"], address or self.etcd_address(node)
        )

    def etcd_versions(
        self, nodes: Iterable[str] | None = None, key: str = "etcdserver"
    ) -> list[catalogue.Version]:
        """Of the members that answer. With `etcdcluster`, the version that each takes the whole cluster to have."""

        def ask(node: str) -> str:
            response = self._etcd_http(node).request("GET", "/version", timeout=10)
            return str(response.json().get(key)) if response.status == 200 else ""

        replies = parallel.attempt_each(ask, self.etcd_nodes if nodes is None else nodes)
        return list(filter(None, (catalogue.version_in(r) for r in replies if isinstance(r, str))))

    def metrics(self, node: str) -> str:
        return self.api_at(node).request("GET", "/metrics", timeout=30).text

    def probe(self, node: str, probe: Probe) -> str | None:
        """What is wrong with a component, or None if it is healthy."""
        response = self._prober(node, probe).request("GET", probe.path, timeout=10)
        if response.status == 200:
            return None
        failing = [line.removeprefix("[-]") for line in response.text.splitlines() if line.startswith("[-]")]
        return f"{probe.path} answered {response.status}: {'; '.join(failing[:3]) or response.text.strip()[:200]}"

    def hang_up(self, node: str, probe: Probe) -> None:
        """Closes the connections that were kept for the next probe."""
        self._prober(node, probe).close_idle()

    def _prober(self, node: str, probe: Probe) -> HttpClient:
        return self.hosts[node].http(
            probe.port, self._identities[probe.authority] if probe.authority else None
        )

    def is_healthy(self, node: str, probe: Probe) -> bool:
        try:
            return self.probe(node, probe) is None
        except TransientError:
            return False
