"""`verify`: proves with a pod on every worker that the cluster can carry workloads."""

import secrets
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial

from kdeploy.clients.pod_exec import Execution, execute
from kdeploy.config import Role
from kdeploy.desired.inputs import ClusterInputs
from kdeploy.desired.objects import placement
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import Session, reading
from kdeploy.features.diagnostics.status import look_at_api
from kdeploy.features.diagnostics.verify_bare_metal import BareMetalTrial
from kdeploy.model.events import Notice
from kdeploy.model.observed import Json
from kdeploy.model.reports import Check, HealthProblem, Outcome, Verification
from kdeploy.observe import rollout, serving
from kdeploy.observe.api import NODES, not_ready
from kdeploy.observe.endpoint import endpoint_fault
from kdeploy.observe.pod_network import PEER_PORT, PodNetworkOutput
from kdeploy.steps.images import offer_to_pods
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError

# Each pod tries this many others, which is every pair in a cluster of up to 41 workers.
PEERS = 20
_AT_ONCE = 8


def verify(options: RunOptions, patience: float) -> Verification:
    with reading(options, "verify") as session:
        trial = _Trial(session, patience)
        return Verification((*trial.run(), *trial.endpoint()))


def peers_of(name: str, names: Collection[str]) -> list[str]:
    ring = sorted(names)
    after = ring.index(name) + 1
    return (ring[after:] + ring[: after - 1])[:PEERS]


class _Trial:
    def __init__(self, session: Session, patience: float) -> None:
        self._config, self._control, self._patience = session.config, session.control, patience
        self._observations, clients = look_at_api(session)
        self._clients, self._api = clients, clients.api
        self._cluster = ClusterInputs(session.config, self._observations.state, self._observations.staying)
        self._namespace = f"kdeploy-verify-{secrets.token_hex(4)}"
        self._has_policy = session.config.network.plugin in ("canal", "calico")
        self._pods: dict[str, Json] = {}
        self._guarded: dict[str, Json] = {}
        """A second pod on each worker, which the trial's NetworkPolicy selects."""

    def run(self) -> list[Check]:
        if not (workers := [record.name for record in self._cluster.by_role[Role.WORKER]]):
            return [
                _judged("pods", "a pod starts on every worker", [HealthProblem("the cluster has no worker")])
            ]
        provider, takeover = self._config.ingress.provider, self._cluster.state.rke
        if provider != "none" and takeover and "ingress" in takeover.kept_addons:
            provider = "nginx"  # RKE's, whatever the file's default is
        image = self._cluster.images["helper"]
        parallel.each(lambda name: offer_to_pods(self._clients.hosts.get(name), image), workers)
        objects = placement.from_template(
            "verify",
            namespace=self._namespace,
            image=image,
            port=PEER_PORT,
            apps=["probe", "guarded"] if self._has_policy else ["probe"],
            ingress_class=None if provider == "none" else provider,
        )
        self._control.emit(Notice(f"starting a pod on each worker, in the namespace {self._namespace}"))
        try:
            made = [self._apply(body) for body in objects]
            [service], daemon_sets = (placement.of_kind(made, kind) for kind in ("Service", "DaemonSet"))
            failures: list[HealthProblem] = []
            for daemons, pods in zip(daemon_sets, (self._pods, self._guarded), strict=False):
                failures += _on_each(workers, partial(self._start, daemons, pods))
                workers = list(pods)
            checks = [
                _judged(
                    "pods",
                    f"a pod starts on every worker ({len(self._cluster.by_role[Role.WORKER])})",
                    failures,
                )
            ]
            return checks + (self._with_pods(*service["spec"]["clusterIPs"]) if self._pods else [])
        finally:
            try:
                self._api.delete(f"/api/v1/namespaces/{self._namespace}")
            except KdeployError as error:
                self._control.warn(
                    f"the namespace {self._namespace} is left for you to delete: {error.message}"
                )

    def endpoint(self) -> list[Check]:
        if not self._config.api_endpoint:
            return []
        fault = endpoint_fault(self._config, self._clients, self._observations.state.trusted("cluster"))
        if fault and fault.is_only_here:
            return [Check("endpoint", Outcome.SKIPPED, fault.message)]
        detail = "the API answers at `api_endpoint`"
        return [_judged("endpoint", detail, [HealthProblem(fault.message)] if fault else [])]

    def _apply(self, body: Json) -> Json:
        return self._control.retry(lambda: self._api.apply(body))

    def _with_pods(self, service: str, ipv6_service: str | None = None) -> list[Check]:
        logs = self._check("logs", "each pod's log can be read", self._pods, self._read_log)
        runs = self._check("exec", "a command runs in each pod", self._pods, self._echo)
        usable = set(self._pods) - {name for problem in runs.problems for name in problem.nodes}

        def reaches(name: str) -> str | None:
            done = self._shell(name, f"timeout 2 wget -q -O - http://{service}:{PEER_PORT}/")
            return (
                None
                if self._namespace in done.output
                else f"the test pod cannot reach the Service at {service}"
            )

        def resolves(name: str) -> str | None:
            host = f"probe.{self._namespace}.svc.{self._observations.state.fixed['services.kubelet.cluster_domain']}"
            done = self._shell(name, f"timeout 3 nslookup -type=a {host}.")
            return None if service in done.output.split() else f"the test pod cannot resolve {host}"

        checks = [logs, runs, self._network(usable)]
        checks.append(self._check("service", "each pod reaches a Service", usable, reaches))
        if self._config.dns.provider == "none":
            checks.append(Check("dns", Outcome.SKIPPED, "`dns.provider` is none"))
        else:
            checks.append(self._check("dns", "each pod resolves the Service's name", usable, resolves))
        if self._config.services.is_dual_stack:
            detail = "each pod reaches the others and a Service over IPv6"
            checks.append(self._check("ipv6", detail, usable, partial(self._over_ipv6, ipv6_service)))
        extras = BareMetalTrial(self._cluster, self._observations, self._namespace, PEER_PORT, self._settled)
        return [*checks, self._ingress(), self._policy(usable), self._metrics(), *extras.run()]

    def _over_ipv6(self, service: str | None, name: str) -> str | None:
        targets = {"a Service": service}
        for peer in peers_of(name, self._pods):
            addresses = (entry["ip"] for entry in self._pods[peer]["status"]["podIPs"])
            targets[f"the pod on {peer}"] = next((address for address in addresses if ":" in address), None)
        for target, address in targets.items():
            if not address:
                return f"{target} has no IPv6 address"
            if not self._shell(
                name, f"timeout 3 wget -q -O /dev/null http://[{address}]:{PEER_PORT}/large"
            ).succeeded:
                return f"the test pod cannot reach {target} at {address}"
        return None

    def _start(self, daemons: Json, started: dict[str, Json], name: str) -> str | None:
        if cause := not_ready(self._api.get(f"{NODES}/{name}")):
            return f"not Ready: {cause}"
        watch = rollout.PodWatch(self._api, name)

        def check() -> str | None:
            pods = rollout.pods_of(self._api, daemons, name)
            if pods and not rollout.pod_problem(pods[0]) and pods[0]["status"].get("podIP"):
                started[name] = pods[0]
                return None
            return watch.look(daemons) or "the test pod is not running"

        try:
            self._control.wait("the test pod to start", check, name, limit="addons")
        except KdeployError as error:
            return error.message + (
                rollout.explain(self._api, daemons, name) if error.code == "timeout" else ""
            )
        return None

    def _read_log(self, name: str) -> str | None:
        reply = self._api.request("GET", f"{rollout.pod_path(self._pods[name])}/log")
        found = reply.status == 200 and self._namespace in reply.text
        return (
            None if found else f"reading the test pod's log returned HTTP {reply.status}: {reply.text[:300]}"
        )

    def _echo(self, name: str) -> str | None:
        done = self._shell(name, "cat /www/index.html")
        return None if done.succeeded and self._namespace in done.output else f"exec failed: {done.errors}"

    def _network(self, usable: Collection[str]) -> Check:
        if len(self._pods) < 2 or not usable:
            return Check(
                "network", Outcome.SKIPPED, "needs test pods on two workers, and a passed exec check"
            )
        mtus: set[str] = set()
        broken: dict[str, dict[str, str]] = {}

        def probe(name: str) -> str | None:
            peers = {self._pods[peer]["status"]["podIP"]: peer for peer in peers_of(name, self._pods)}
            done = self._shell(name, PodNetworkOutput.script(port=PEER_PORT, addresses=peers))
            if not done.succeeded:
                return f"the probe failed: {done.errors}"
            output = PodNetworkOutput.parse(done.output, name, done.errors)
            mtus.add(str(output.mtu))
            broken[name] = {peers[address]: output.describe(fault) for address, fault in output.faults}
            return f"cannot reach {', '.join(broken[name])}" if broken[name] else None

        failed = _on_each(usable, lambda name: self._settled(name, probe))
        pairs = {tuple(sorted((name, peer))): text for name in broken for peer, text in broken[name].items()}
        problems = [HealthProblem(text, pair) for pair, text in sorted(pairs.items())]
        problems += [finding for finding in failed if not broken.get(finding.nodes[0])]
        return _judged(
            "network", f"pods reach each other across nodes at MTU {', '.join(sorted(mtus))}", problems
        )

    def _ingress(self) -> Check:
        if self._config.ingress.provider == "none":
            return Check("ingress", Outcome.SKIPPED, "`ingress.provider` is none")
        detail = "a request passes through each ingress controller"
        found = [
            w for w in rollout.live_workloads(self._api, ("DaemonSet",)) if rollout.addon_of(w) == "ingress"
        ]
        pods = {
            p["spec"].get("nodeName"): p for daemons in found for p in rollout.pods_of(self._api, daemons)
        }
        if not (controllers := {name: pod for name, pod in pods.items() if name}):
            return _judged("ingress", detail, [HealthProblem("the ingress controller has no pods")])
        return self._check("ingress", detail, controllers, lambda name: self._request(name, controllers))

    def _request(self, name: str, controllers: Mapping[str, Json]) -> str | None:
        pod = controllers[name]
        if problem := rollout.pod_problem(pod):
            return problem
        if name not in self._observations.hosts:
            return "the host is not reachable over SSH, so its ingress port could not be tested"
        port = next(port for port in pod["spec"]["containers"][0]["ports"] if port.get("name") == "http")
        address = pod["status"]["hostIP" if "hostPort" in port else "podIP"]
        client = self._observations.hosts[name].http(
            port.get("hostPort", port["containerPort"]), None, address
        )
        reply = client.request("GET", "/", headers={"Host": f"{self._namespace}.invalid"}, timeout=3)
        # A controller may be set to send every request on to HTTPS.
        if reply.status in (301, 302, 307, 308) or (reply.status == 200 and self._namespace in reply.text):
            return None
        return f"the ingress at {address} answered {reply.status}: {reply.text.strip()[:100]}"

    def _policy(self, usable: Collection[str]) -> Check:
        if not self._has_policy:
            plugin = self._config.network.plugin
            return Check("policy", Outcome.SKIPPED, f"`network.plugin` is {plugin}")
        if not (nodes := self._guarded.keys() & set(usable)):
            return Check("policy", Outcome.SKIPPED, "needs a passed exec check")

        def enforced(denied: str, name: str) -> str | None:
            """Check that the policy blocks one direction. The other has to pass, or the network is merely broken."""
            own, peer = self._guarded[name], self._pods[next(iter(peers_of(name, nodes)), name)]
            for direction, (source, target) in {"Ingress": (peer, own), "Egress": (own, peer)}.items():
                script = f"timeout 2 wget -q -O - http://{target['status']['podIP']}:{PEER_PORT}/"
                passes = (
                    self._namespace
                    in execute(self._api, rollout.pod_path(source), ["sh", "-c", script]).output
                )
                if passes and direction == denied:
                    return f"a policy that denies its pod all {denied.lower()} is not enforced"
                if not passes and direction != denied:
                    return (
                        f"the test pod's {direction.lower()} is blocked, although no NetworkPolicy denies it"
                    )
            return None

        problems: list[HealthProblem] = []
        for denied in ("Ingress", "Egress"):
            self._apply(*placement.from_template("verify-policy", namespace=self._namespace, denied=denied))
            problems += self._check("policy", "", nodes, partial(enforced, denied)).problems
        return _judged("policy", "ingress and egress policies are enforced on each worker", problems)

    def _metrics(self) -> Check:
        monitoring = self._config.monitoring
        if monitoring.provider == "none":
            return Check("metrics", Outcome.SKIPPED, "`monitoring.provider` is none")
        nodes = [record.name for record in self._cluster.nodes]
        problem = self._settled("", lambda _: serving.missing_metrics(self._api, monitoring, nodes))
        return _judged("metrics", "nodes and pods have metrics", [HealthProblem(problem)] if problem else [])

    def _check(
        self, name: str, detail: str, nodes: Collection[str], test: Callable[[str], str | None]
    ) -> Check:
        if not nodes:
            return Check(name, Outcome.SKIPPED, "needs a passed exec check")
        return _judged(name, detail, _on_each(nodes, lambda node: self._settled(node, test)))

    def _settled(self, name: str, test: Callable[[str], str | None]) -> str | None:
        """Return what is still wrong once routes, endpoints and DNS have had time to follow the new pods."""
        last: str | None = None

        def check() -> str | None:
            nonlocal last
            try:
                last = test(name)
            except KdeployError as error:
                last = error.message
            return last

        with suppress(KdeployError):
            self._control.wait("a check to pass", check, name or None, limit="addons", seconds=self._patience)
        return last

    def _shell(self, name: str, script: str) -> Execution:
        return execute(self._api, rollout.pod_path(self._pods[name]), ["sh", "-c", script])


def _on_each(nodes: Collection[str], test: Callable[[str], str | None]) -> list[HealthProblem]:
    names = sorted(nodes)
    problems = parallel.each(test, names, _AT_ONCE)
    return [HealthProblem(problem, (name,)) for name, problem in zip(names, problems, strict=True) if problem]


def _judged(name: str, detail: str, problems: list[HealthProblem]) -> Check:
    return Check(name, Outcome.FAILED if problems else Outcome.PASSED, detail, tuple(problems))
