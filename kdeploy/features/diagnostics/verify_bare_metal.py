"""The checks of `verify` for a load balancer, storage, the Gateway API, runtime handlers and charts."""

import http.client
from collections.abc import Callable, Iterator
from contextlib import closing

from kdeploy.config import Role
from kdeploy.desired.addons import local_path
from kdeploy.desired.addons.ingress import listening_ports
from kdeploy.desired.inputs import ClusterInputs
from kdeploy.desired.objects import placement
from kdeploy.engine.host_observations import HostObservations
from kdeploy.model.observed import Json
from kdeploy.model.reports import Check, HealthProblem, Outcome
from kdeploy.observe import rollout, serving
from kdeploy.observe.releases import release_problems

Settled = Callable[[str, Callable[[str], str | None]], str | None]


class BareMetalTrial:
    def __init__(
        self,
        cluster: ClusterInputs,
        observations: HostObservations,
        namespace: str,
        port: int,
        settled: Settled,
    ) -> None:
        """`namespace` has pods that serve its name at `port`."""
        self._cluster, self._config, self._hosts = cluster, cluster.config, observations.hosts
        self._api, self._namespace, self._port, self._settled = (
            observations.clients.api,
            namespace,
            port,
            settled,
        )

    def run(self) -> Iterator[Check]:
        if self._config.load_balancer:
            yield self._load_balancer()
        if self._config.storage.provider != "none":
            detail = "a PersistentVolumeClaim is bound, and a pod writes to it"
            yield self._judged("storage", detail, self._storage)
        if self._config.ingress.gateway_api:
            yield self._judged("gateway", "an HTTPRoute is served through the Gateway", self._gateway)
        if self._handlers():
            yield self._judged("runtimes", "a pod runs under each runtime handler", self._runtimes)
        if self._config.charts:
            yield self._judged(
                "charts",
                "each release is deployed, has its objects, and its pods are available",
                self._charts,
            )

    def _judged(self, name: str, detail: str, test: Callable[[], str | None]) -> Check:
        problem = self._settled("", lambda _: test())
        return (
            Check(name, Outcome.FAILED, detail, (HealthProblem(problem),))
            if problem
            else Check(name, Outcome.PASSED, detail)
        )

    def _apply(self, *kinds: str) -> list[Json]:
        values = {
            "image": self._cluster.images["helper"],
            "storage_class": local_path.CLASS,
            "port": self._port,
        }
        objects = placement.of_kind(
            placement.from_template("verify-extras", namespace=self._namespace, **values), *kinds
        )
        return [self._api.apply(body) for body in objects]

    def _load_balancer(self) -> Check:
        name = "load-balancer"
        addresses: list[str] = []

        def assigned() -> str | None:
            [service] = self._apply("Service")
            addresses[:] = serving.addresses_of(self._api, service)
            return (
                None
                if addresses
                else f"a Service got no address: {serving.without_address(self._api, service)}"
            )

        if (check := self._judged(name, "a Service gets an address", assigned)).problems:
            is_used_up = "no available IPs" in check.problems[0].message
            return (
                Check(name, Outcome.SKIPPED, "every address of `load_balancer` is in use")
                if is_used_up
                else check
            )
        if self._config.bastion_host or self._config.ssh_proxy_command:
            return Check(
                name,
                Outcome.SKIPPED,
                f"a Service got {addresses[0]}, but this machine reaches the cluster only through an "
                "SSH bastion or proxy",
            )
        detail = f"a Service answers this machine at {addresses[0]}"
        return self._judged(name, detail, lambda: self._from_here(addresses[0]))

    def _from_here(self, address: str) -> str | None:
        """Try an address from this machine. A host would answer itself, whether or not the address is announced."""
        try:
            with closing(http.client.HTTPConnection(address, self._port, timeout=2)) as connection:
                connection.request("GET", "/")
                if self._namespace.encode() in connection.getresponse().read():
                    return None
            return f"something other than the test Service answers at {address}"
        except (OSError, http.client.HTTPException) as error:
            return f"this machine gets no answer from a Service at {address}: {error}"

    def _storage(self) -> str | None:
        claim, pod = self._apply("PersistentVolumeClaim", "Pod")
        if claim["status"].get("phase") != "Bound":
            return " ".join(
                [
                    "the test PersistentVolumeClaim is not bound",
                    *map(str.strip, rollout.events(self._api, claim)[-1:]),
                ]
            )
        return (
            None
            if pod["status"].get("phase") == "Succeeded"
            else rollout.pod_problem(pod) or "the test pod has not written to its volume"
        )

    def _gateway(self) -> str | None:
        self._apply("HTTPRoute")
        found = (
            w for w in rollout.live_workloads(self._api, ("DaemonSet",)) if rollout.addon_of(w) == "ingress"
        )
        pods = (
            pod
            for daemons in found
            for pod in rollout.pods_of(self._api, daemons)
            if not rollout.pod_problem(pod)
        )
        if not (pod := next((pod for pod in pods if pod["spec"]["nodeName"] in self._hosts), None)):
            return "Traefik has no ready pod"
        port, host = listening_ports(self._config.ingress)["http"], self._hosts[pod["spec"]["nodeName"]]
        headers = {"Host": f"gateway.{self._namespace}.invalid"}
        reply = host.http(port, None, pod["status"]["podIP"]).request("GET", "/", headers=headers, timeout=3)
        is_served = reply.status in (301, 302, 307, 308) or self._namespace in reply.text
        return None if is_served else f"the Gateway answered {reply.status}: {reply.text.strip()[:100]}"

    def _handlers(self) -> list[str]:
        pools = filter(None, (self._config.pool_of(n) for n in self._config.nodes if Role.WORKER in n.roles))
        return sorted({handler.name for pool in pools for handler in pool.runtime_handlers})

    def _runtimes(self) -> str | None:
        values = {"namespace": self._namespace, "image": self._cluster.images["helper"]}
        for pod in map(
            self._api.apply, placement.from_template("verify-runtimes", handlers=self._handlers(), **values)
        ):
            if pod["status"].get("phase") != "Succeeded":
                return " ".join(
                    [str(rollout.pod_problem(pod)), *map(str.strip, rollout.events(self._api, pod)[-1:])]
                )
        return None

    def _charts(self) -> str | None:
        problems = release_problems(self._api, self._config.charts)
        return "; ".join(f"{name}: {problem}" for name, problem in problems.items() if problem) or None
