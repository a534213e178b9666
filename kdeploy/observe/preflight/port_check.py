"""The `ports-open` check: each real peer tries the ports that it will need."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from kdeploy.clients.host import Host
from kdeploy.config import ClusterConfig, Role
from kdeploy.desired.model import Port
from kdeploy.model.findings import Finding
from kdeploy.observe.preflight import ports, reach
from kdeploy.observe.preflight.fitness import Peer
from kdeploy.observe.preflight.ports import Flow
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError, some

_CHECK = "ports-open"
_FIRST_UNPRIVILEGED = 1024
_REMEDY = "Open the port in the host's firewall and in any firewall between the hosts."


class PortCheck:
    """Tests the connections between hosts, with temporary listeners where no component runs yet."""

    def __init__(self, config: ClusterConfig, hosts: Mapping[str, Host], fitness: Mapping[str, Peer]) -> None:
        self._config, self._hosts, self._fitness = config, hosts, fitness
        self._listeners: dict[str, reach.Listeners] = {}

    def run(self, flows: Sequence[Flow], subjects: Collection[str]) -> list[Finding]:
        """Test the flows, and return a finding for each port that is blocked or could not be tested.

        Control-plane nodes among `subjects` also test their connection to an external etcd.
        """
        usable = {name for name, host in self._fitness.items() if host.facts.device}
        flows = [flow for flow in flows if flow.source in usable and flow.target in usable]
        served = [flow for flow in flows if self._is_served(flow)]
        unserved = [flow for flow in flows if self._can_listen_temporarily(flow)]
        try:
            findings = self._start_listeners(unserved)
            tried = served + [flow for flow in unserved if flow.target in self._listeners]
            return [*findings, *self._probe(tried, usable & set(subjects)), *self._check_datagrams(tried)]
        finally:
            parallel.each(reach.Listeners.close, self._listeners.values(), self._config.concurrency)

    def _is_served(self, flow: Flow) -> bool:
        """Return whether the target is a node that already listens on the flow's TCP port."""
        host, port = self._fitness[flow.target], flow.port
        return host.is_ours and port.protocol == "tcp" and host.serves(port.number)

    def _can_listen_temporarily(self, flow: Flow) -> bool:
        """Return whether a temporary listener may take the flow's port.

        It never may on an existing node, where a component that is restarting needs its port.
        """
        host, port = self._fitness[flow.target], flow.port
        is_free = host.listener(port.protocol, port.number) is None
        return not host.is_ours and is_free and port.number >= _FIRST_UNPRIVILEGED

    def _start_listeners(self, flows: Sequence[Flow]) -> list[Finding]:
        """Start the temporary listeners, and return a warning for each host where that failed."""
        wanted: dict[str, set[Port]] = defaultdict(set)
        for flow in flows:
            wanted[flow.target].add(flow.port)
        lifetime = 60 + len(self._fitness)

        def start(name: str) -> None:
            ip = self._fitness[name].ip
            self._listeners[name] = reach.Listeners(self._hosts[name], ip, wanted[name], lifetime)

        outcomes = parallel.outcomes(start, wanted, self._config.concurrency)
        return [_untested_warning(name, outcome.message) for name, outcome in outcomes if outcome]

    def _probe(self, flows: Sequence[Flow], subjects: Collection[str]) -> Iterator[Finding]:
        """Open the TCP connections and send the UDP datagrams, and yield a finding for each failed
        connection.
        """
        external = ports.external_etcd(self._config)
        callers = {n.name for n in self._config.nodes if Role.CONTROLPLANE in n.roles and n.name in subjects}
        by_source: dict[str, list[Flow]] = defaultdict(list, {name: [] for name in callers if external})
        for flow in flows:
            by_source[flow.source].append(flow)

        def probe_from(name: str) -> dict[tuple[str, int], str]:
            connections = [self._destination(flow) for flow in by_source[name] if flow.port.protocol == "tcp"]
            datagrams = [
                (*self._destination(f), _token(f)) for f in by_source[name] if f.port.protocol == "udp"
            ]
            return reach.probe(self._hosts[name], connections + external * (name in callers), datagrams)

        blocked: dict[tuple[str, Port, str], list[str]] = defaultdict(list)
        for source, outcome in parallel.outcomes(probe_from, by_source, self._config.concurrency):
            if isinstance(outcome, KdeployError):
                yield _untested_warning(source, outcome.message)
                continue
            connections = [flow for flow in by_source[source] if flow.port.protocol == "tcp"]
            if connections and not outcome:
                yield _untested_warning(source, "the host has no bash")
                continue
            for flow in connections:
                if (result := outcome.get(self._destination(flow), "no result")) != reach.OPEN:
                    blocked[flow.target, flow.port, result].append(source)
            down = [place for place in external if outcome.get(place, reach.OPEN) != reach.OPEN]
            for address, number in down:
                yield Finding(
                    _CHECK,
                    source,
                    "error" if len(down) == len(external) else "warning",
                    f"the host cannot reach the external etcd at {address}:{number}: {outcome[address, number]}",
                    "Check that `services.etcd.external_urls` is correct, that etcd is running, and that "
                    "no firewall blocks the port.",
                )
        for (target, port, result), sources in blocked.items():
            message = f"port {port} cannot be reached from {some(sorted(sources))}: {result}"
            yield Finding(_CHECK, target, "error", message, _REMEDY)

    def _check_datagrams(self, flows: Sequence[Flow]) -> Iterator[Finding]:
        """Yield a warning for each UDP port of a host that did not receive all the datagrams sent to it."""
        sent: dict[str, dict[str, Flow]] = defaultdict(dict)
        for flow in flows:
            if flow.port.protocol == "udp":
                sent[flow.target][_token(flow)] = flow
        outcomes = parallel.outcomes(
            lambda name: self._listeners[name].unheard(sent[name]), sent, self._config.concurrency
        )
        for name, outcome in outcomes:
            if isinstance(outcome, KdeployError):
                yield _untested_warning(name, outcome.message)
                continue
            lost = [flow for token, flow in sent[name].items() if token in outcome]
            for port in dict.fromkeys(flow.port for flow in lost):
                sources = some(sorted(flow.source for flow in lost if flow.port == port))
                message = f"nothing from {sources} arrived on port {port}, so it may be blocked"
                yield Finding(_CHECK, name, "warning", message, _REMEDY)

    def _destination(self, flow: Flow) -> tuple[str, int]:
        return self._fitness[flow.target].ip, flow.port.number


def _token(flow: Flow) -> str:
    """Return the text of a flow's UDP datagram. It names the port too, as a host's listeners share one output."""
    return f"<kdeploy from {flow.source} to port {flow.port.number}>"


def _untested_warning(node: str, cause: str) -> Finding:
    return Finding(_CHECK, node, "warning", f"some ports were not checked: {cause}", "Check them by hand.")
