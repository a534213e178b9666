"""Authenticated clients for a cluster's API servers, etcd members and health endpoints."""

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

# An API server uses etcd's members in turn, and keeps trying one whose host has died for about 15 s.
# Three checks get past the two members that a cluster of five may lose.
_ETCD_CHECK_TRIES = 3


class ClusterClients:
    """Reaches each component through its host's SSH connection, with the state's admin certificates."""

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
        """Return a client for one node's API server, which does not fall back on another."""
        return KubernetesClient({node: self.api_at(node)})

    def api_at(self, node: str, address: str = "127.0.0.1", port: int = layout.API_PORT) -> HttpClient:
        """Return an HTTPS client for the API at an address, as `node` sees it."""
        return self.hosts[node].http(port, self._identities["cluster"], address)

    def etcd_address(self, node: str) -> str:
        """Return where a node's etcd listens: on loopback, or under RKE perhaps only on its own address."""
        return self._etcd_addresses.get(node, "127.0.0.1")

    def etcd(self, node: str, address: str | None = None) -> EtcdClient:
        """Return a client for the etcd member on `node`, or for the one at `address` as `node` sees it."""
        return EtcdClient(node, self._etcd_http(node, address))

    def _etcd_http(self, node: str, address: str | None = None) -> HttpClient:
        return self.hosts[node].http(
            layout.ETCD_PORT, self._identities["etcd"], address or self.etcd_address(node)
        )

    def etcd_versions(
        self, nodes: Iterable[str] | None = None, key: str = "etcdserver"
    ) -> list[catalogue.Version]:
        """Return the version of each etcd member that answers.

        With the key `etcdcluster`, return the version that each takes the whole cluster to have.
        """

        def ask(node: str) -> str:
            response = self._etcd_http(node).request("GET", "/version", timeout=10)
            return str(response.json().get(key)) if response.status == 200 else ""

        replies = parallel.attempt_each(ask, self.etcd_nodes if nodes is None else nodes)
        return list(filter(None, (catalogue.version_in(r) for r in replies if isinstance(r, str))))

    def metrics(self, node: str) -> str:
        """Return the Prometheus metrics of a node's API server."""
        return self.api_at(node).request("GET", "/metrics", timeout=30).text

    def probe(self, node: str, probe: Probe) -> str | None:
        """Ask a component's health endpoint. Return what is wrong, or None if it is healthy.

        An API server that fails only its checks of etcd is asked again.
        """
        for _ in range(_ETCD_CHECK_TRIES):
            response = self._prober(node, probe).request("GET", probe.path, timeout=10)
            if response.status == 200:
                return None
            lines = response.text.splitlines()
            failing = [line.removeprefix("[-]") for line in lines if line.startswith("[-]")]
            if not (failing and all(check.startswith("etcd") for check in failing)):
                break
        return f"{probe.path} answered {response.status}: {'; '.join(failing[:3]) or response.text.strip()[:200]}"

    def hang_up(self, node: str, probe: Probe) -> None:
        """Close the connections that were kept for the next probe."""
        self._prober(node, probe).close_idle()

    def _prober(self, node: str, probe: Probe) -> HttpClient:
        return self.hosts[node].http(
            probe.port, self._identities[probe.authority] if probe.authority else None
        )

    def is_healthy(self, node: str, probe: Probe) -> bool:
        """Whether a component's health endpoint answers 200. No answer counts as unhealthy."""
        try:
            return self.probe(node, probe) is None
        except TransientError:
            return False
