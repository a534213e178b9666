"""Proves that the pod network, Services and the way to the kubelets work.

Hosts try first, which changes nothing and takes a moment. A host's firewall may block what pods can do, so a
failure there is only a doubt. Pods then decide.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial

from kdeploy.config import Role
from kdeploy.desired import layout, node_object
from kdeploy.desired.inputs import ClusterInputs, port_of
from kdeploy.model.observed import Json
from kdeploy.observe.api import NODES, not_ready
from kdeploy.observe.pod_network import try_from_host, tunnel_address
from kdeploy.plan.actions import ProveNetwork
from kdeploy.steps.context import Context
from kdeploy.steps.peer_pods import Pair, PeerPods
from kdeploy.steps.pod_trial import SWITCH
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError, TransientError

# So many nodes call each other, and between them every other node.
_CALLERS = 16
_MOST_PAIRS_FOR_PODS = 32
# A first packet is lost if it is sent just before its route is there, so the first tries are short.
_PATIENCE = (0.3, 0.7, 2.0)
_KUBELET_SECONDS = 3


class NetworkProof:
    """The proof on some Ready nodes, given their Node objects. Those that have `changed` are among the callers."""

    def __init__(self, context: Context, live: Mapping[str, Json], changed: Collection[str] = ()) -> None:
        self._context, self._changed, config = context, changed, context.config
        is_wanted = config.upgrade_strategy.pod_trial and config.network.is_installed
        # An etcd host runs no pod that others call.
        self._addresses = {
            record.name: tunnel_address(config, live[record.name])
            for record in context.state.nodes
            if is_wanted
            and record.roles != {Role.ETCD}
            and record.name in context.hosts
            and record.name in live
            and not _awaits_cloud_provider(live[record.name])
        }
        self._nodes = sorted(self._addresses, key=lambda name: (name not in changed, name))
        self._callers = self._nodes[:_CALLERS]
        self._kubelet_port = port_of(config.services.kubelet, "port", layout.KUBELET_PORT)
        self._doubtful_pairs: set[Pair] = set()

    def run(self, seconds: float | None = None) -> None:
        """Raise an error if nodes cannot reach each other. One that may not reach Services is left as `untried`."""
        parallel.together(
            lambda: parallel.each(partial(self._require_kubelet, seconds=seconds), self._callers),
            lambda: parallel.each(self._try_from, self._callers, self._context.config.concurrency),
        )
        if pairs := self._pairs_for_pods():
            PeerPods(self._context, pairs).run(seconds)

    def _pairs_for_pods(self) -> list[Pair]:
        """Choose doubtful pairs so that each node in doubt is in one, those that have changed first."""
        chosen: list[Pair] = []
        covered: set[str] = set()
        for pair in sorted(
            self._doubtful_pairs, key=lambda pair: (not any(n in self._changed for n in pair), pair)
        ):
            if len(self._doubtful_pairs) <= _MOST_PAIRS_FOR_PODS or not covered.issuperset(pair):
                chosen.append(pair)
                covered.update(pair)
        return chosen[:_MOST_PAIRS_FOR_PODS]

    def _try_from(self, node: str) -> None:
        """Have a host try its peers and the cluster's Services, and note each doubt."""
        own_share = self._nodes[self._nodes.index(node) :: len(self._callers)]
        peers = {peer: self._addresses[peer] for peer in (*self._callers, *own_share) if peer != node}
        tunnels = {address: peer for peer, address in peers.items() if address}
        services, api_address = self._services()
        for patience in _PATIENCE:
            outcomes = self._context.control.retry(
                partial(
                    try_from_host, self._context.host(node), tunnels, self._kubelet_port, services, patience
                )
            )
            # A refusal has made the way there and back. Only the API is sure to have a server behind it.
            tunnels = {address: peer for address, peer in tunnels.items() if outcomes[address] == "failed"}
            services = {
                address: port
                for address, port in services.items()
                if outcomes[address] == "failed" or (address, outcomes[address]) == (api_address, "refused")
            }
            if not (tunnels or services):
                break
        unknown = [peer for peer, address in peers.items() if not address and node in self._changed]
        self._doubtful_pairs |= {(min(node, peer), max(node, peer)) for peer in (*tunnels.values(), *unknown)}
        if services:
            self._context.untried.add(node)

    def _services(self) -> tuple[dict[str, int], str]:
        """Return the port of each Service to try, by its address, and the API's address."""
        config = self._context.config
        api_address = ClusterInputs(config, self._context.state, ()).api_service_ip
        dns = {} if config.dns.provider == "none" else {config.services.kubelet.cluster_dns_server: 53}
        return {api_address: 443, **dns}, api_address

    def _require_kubelet(self, node: str, seconds: float | None) -> None:
        """Wait until the API reaches a node's kubelet, as `kubectl logs` and `exec` need it to."""
        api = self._context.api

        def check() -> str | None:
            with suppress(TransientError):
                path = f"{NODES}/{node}/proxy/healthz"
                reply = api.preferred_server.request("GET", path, timeout=_KUBELET_SECONDS)
                return None if reply.status == 200 else reply.text.strip()[:300]
            api.get("/version")  # this turns to another server, if the fault is that one's
            return "the kubelet does not answer"

        try:
            self._context.control.wait(
                "the API server to reach its kubelet",
                check,
                node,
                limit="trial",
                seconds=seconds,
                insist=True,
            )
        except KdeployError as error:
            if error.code == "timeout":
                error.code = "kubelet_unreachable"
                error.remedy = (
                    f"Open port {self._kubelet_port}/tcp on this node for the control-plane hosts. To skip "
                    f"this check and the test pods, set `{SWITCH}: false`."
                )
            raise


def prove_network(context: Context, _: str, action: ProveNetwork) -> None:
    """Check that those of the nodes that are Ready reach each other."""
    live = context.control.obtain(
        "the API to list Nodes", partial(context.api.named, NODES, set(action.nodes), len(context.host_ids))
    )
    ready = {name: node for name, node in live.items() if not not_ready(node)}
    NetworkProof(context, ready, changed=ready).run()


def _awaits_cloud_provider(live: Json) -> bool:
    return any(taint["key"] == node_object.CLOUD_TAINT["key"] for taint in live["spec"].get("taints", ()))
