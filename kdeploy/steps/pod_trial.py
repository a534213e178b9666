"""Proves a node with a new pod, which has to start there and reach a Service."""

from collections.abc import Collection
from contextlib import suppress

from kdeploy.clients.kubernetes import ApiError
from kdeploy.clients.watch import Watch, of_object
from kdeploy.desired import layout
from kdeploy.desired.inputs import images_for
from kdeploy.desired.model import PodTest, digest
from kdeploy.desired.objects import placement
from kdeploy.model.observed import Json
from kdeploy.observe import rollout
from kdeploy.observe.api import NODES, SYSTEM_PODS, nodes_with_stuck_pods, not_ready
from kdeploy.steps import health
from kdeploy.steps.context import Context
from kdeploy.steps.control import StoppedError
from kdeploy.steps.drain import pods_on
from kdeploy.steps.images import offer_to_pods
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError, TransientError

SWITCH = "upgrade_strategy.pod_trial"
_SERVICES = "/api/v1/namespaces/kube-system/services"
_SLICES = "/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices"
_NODE_TEST = PodTest("the node")


class PodTrialError(KdeployError):
    """A new pod did not start on a node, or could not reach a Service or resolve a name."""

    default_code = "pod_trial"
    default_remedy = (
        "Fix the cause shown above; `docker logs kubelet` on the host may say more. If the host is only "
        "slow, raise `timeouts.trial`."
    )


class PodTrial:
    """A short-lived pod on one node, which reaches a Service and resolves a name."""

    def __init__(self, context: Context, node: str, test: PodTest = _NODE_TEST) -> None:
        self._context, self._api, self._node, self._test = context, context.api, node, test
        self._name = f"kdeploy-trial-{digest(node, test.suspect)[:10]}"
        self._image = images_for(context.config, context.version)["helper"]
        self._pod: Json | None = None

    @classmethod
    def before_change(cls, context: Context, node: str, test: PodTest | None) -> "PodTrial | None":
        """Return the trial to run after a change, or None if there is no test or it could not judge the change."""
        trial = cls(context, node, test) if test else None
        return trial if trial and trial.can_judge_a_change() else None

    def can_judge_a_change(self) -> bool:
        """Whether a pod can run before the change. A node that is not Ready by then is tried at the end of the run."""
        if not self._context.config.upgrade_strategy.pod_trial:
            return False
        with suppress(KdeployError):
            if not not_ready(self._api.get(f"{NODES}/{self._node}")):
                return self.is_possible()
        self._context.untried.add(self._node)
        return False

    def is_possible(self) -> bool:
        """Whether the API and the node would take the pod. If not, warn."""
        if obstacle := self._obstacle():
            self._context.control.warn(
                f"the node was not checked with a test pod, because {obstacle}", self._node
            )
        return not obstacle

    def run(self, seconds: float | None = None) -> None:
        """Run the pod, and raise PodTrialError if it fails. Any other error says nothing about the node."""
        offer_to_pods(self._context.clients.hosts.get(self._node), self._image)
        # A kube-proxy that is set to update rarely may still take up its first new Service at once.
        for _ in range(2 if self._test.needs_new_service else 1):
            self._run_once(seconds)

    def _run_once(self, seconds: float | None) -> None:
        """Run one pod until it passes or the time is up, and then delete it."""
        self._pod, answered = None, False
        # A kubelet may answer its probe and crash a moment later. The pod would then only be pending.
        is_reachable = self._node in self._context.clients.hosts
        crashes = health.CrashWatch(self._context, [(self._node, layout.KUBELET)] if is_reachable else [])

        def check() -> str | None:
            nonlocal answered
            answered = False
            if problem := self._pod_problem():
                crashes.look()
            answered = True
            return problem

        try:
            with Watch(self._api, [of_object(SYSTEM_PODS, self._name)]) as watch:
                self._context.control.wait(
                    "a new pod to work",
                    check,
                    self._node,
                    limit="trial",
                    seconds=seconds,
                    insist=True,
                    watch=watch,
                )
        except KdeployError as error:
            if error.code != "timeout" or not (answered and self._pod):
                raise
            lines = [error.message, *rollout.events(self._api, self._pod)]
            raise PodTrialError("\n".join(lines), node=self._node) from None
        finally:
            with suppress(KdeployError, StoppedError):
                self._clean_up()

    def blame(self, error: KdeployError) -> None:
        """Try again once the change is rolled back, and add to the error whether the change was its cause."""
        if not isinstance(error, PodTrialError):
            return
        try:
            self.run()
        except PodTrialError:
            error.message += "\nA new pod fails there without the change too."
            error.remedy = f"{error.remedy} To apply the change without a test pod, set `{SWITCH}: false`."
        except KdeployError:
            return
        else:
            error.message += "\nWithout the change, a new pod works there."
            error.remedy = f"Correct {self._test.suspect}, then run the command again."

    def _obstacle(self) -> str | None:
        """Say why the node or the API would not take the pod, or return None."""
        allowed = (self._api.get(f"{NODES}/{self._node}") or {}).get("status", {}).get("allocatable", {})
        others = [
            pod
            for pod in pods_on(self._api, self._node)
            if not rollout.has_ended(pod) and pod["metadata"]["name"] != self._name
        ]
        if str(allowed.get("pods")).isdecimal() and len(others) >= int(allowed["pods"]):
            return f"it is at its limit of {allowed['pods']} pods"
        body = self._manifest({"service": "true"})
        body["metadata"]["name"] += "-dry"
        try:
            self._api.apply(body, dry_run=True)
        except ApiError as error:
            return error.message
        return None

    def _pod_problem(self) -> str | None:
        """Say why the pod has not passed yet, or return None. Start one if it is missing or has failed."""
        live = self._api.get(rollout.pod_path(self._pod)) if self._pod else None
        if not live:
            self._start()
            return "the pod was just created"
        if live["status"].get("phase") == "Failed":
            # The kubelet turned it away, perhaps over a condition that passes.
            self._start()
            return f"{live['status'].get('reason')}: {live['status'].get('message')}"
        states = {entry["name"]: entry["state"] for entry in live["status"].get("containerStatuses", ())}
        for name, failure in (("service", "reach a Service"), ("dns", "resolve a Service's name")):
            state = states.get(name, {})
            if "running" in state:
                return f"it runs, but cannot {failure}"
            if (state or name == "service") and state.get("terminated", {}).get("exitCode") != 0:
                return rollout.pod_problem(live) or f"it could not {failure}"
        return None

    def _start(self) -> None:
        """Create the pod, in the place of any earlier one."""
        self._clean_up()
        api, address = self._api, self._service()["spec"]["clusterIP"]
        # Any answer in HTTP will do, and a TLS server sends one to a plain request.
        tests = {"service": f"timeout 1 wget -O /dev/null http://{address}:443/ 2>&1 | grep -q HTTP/1"}
        if self._expects_dns():
            name = f"kubernetes.default.svc.{self._context.config.services.kubelet.cluster_domain}."
            tests["dns"] = f"timeout 2 nslookup -type=a {name} | grep -q ^Name:"
        self._pod = api.create(SYSTEM_PODS, self._manifest(tests))

    def _manifest(self, tests: dict[str, str]) -> Json:
        """Return the pod's manifest, with a container for each test."""
        deadline = int(self._context.config.timeouts.trial) + 60
        [pod] = placement.from_template(
            "trial", name=self._name, node=self._node, image=self._image, tests=tests, deadline=deadline
        )
        return pod

    def _service(self) -> Json:
        """Return the Service to reach. The API servers stand behind it, so it needs no other pod or controller."""
        api = self._api
        service = api.get("/api/v1/namespaces/default/services/kubernetes")
        servers = api.get(f"{_SLICES.format('default')}/kubernetes")
        if not (service and servers and servers.get("endpoints")):
            raise TransientError("the Service `kubernetes` has no endpoints")
        if not self._test.needs_new_service:
            return service
        # The old kube-proxy's rules stay in the kernel, so only a new Service proves the new one.
        ports = [{"name": "https", "port": 443}]
        service = api.create(_SERVICES, {"metadata": {"name": self._name}, "spec": {"ports": ports}})
        metadata = {"name": self._name, "labels": {"kubernetes.io/service-name": self._name}}
        copied = {key: servers[key] for key in ("addressType", "endpoints", "ports")}
        api.create(_SLICES.format("kube-system"), {"metadata": metadata, **copied})
        return service

    def _expects_dns(self) -> bool:
        """Whether the pod should be able to resolve a name."""
        if not self._test.resolves_names or self._context.config.dns.provider == "none":
            return False
        selector = "labelSelector=kubernetes.io/service-name%3Dkube-dns"
        slices = self._api.items(f"{_SLICES.format('kube-system')}?{selector}")
        # A drain empties the node, and endpoints there may be about to go.
        drains = self._context.config.upgrade_strategy.drain
        return any(
            endpoint.get("conditions", {}).get("ready")
            and endpoint.get("nodeName") in self._context.clients.hosts
            and not (drains and endpoint.get("nodeName") == self._node)
            for entry in slices
            for endpoint in entry.get("endpoints") or ()
        )

    def _clean_up(self) -> None:
        """Delete the pod, and the Service that was made for it."""
        self._api.delete(f"{SYSTEM_PODS}/{self._name}", {"gracePeriodSeconds": 0})
        if self._test.needs_new_service:
            self._api.delete(f"{_SLICES.format('kube-system')}/{self._name}")
            self._api.delete(f"{_SERVICES}/{self._name}")


def try_doubtful_nodes(
    context: Context, nodes: Collection[str], seconds: float | None = None
) -> list[KdeployError]:
    """Try a pod on those of `nodes` that have stuck pods, or that are among the run's `untried` ones.

    The caller has found them Ready, but that report may be older than the fault.
    """
    if not context.config.upgrade_strategy.pod_trial:
        return []
    api, retry = context.api, context.control.retry
    doubtful = (context.untried | retry(lambda: nodes_with_stuck_pods(api))) & set(nodes)

    def attempt(node: str) -> None:
        trial = PodTrial(context, node)
        has_network = context.config.network.is_installed or not not_ready(
            retry(lambda: api.get(f"{NODES}/{node}"))
        )
        if has_network and retry(trial.is_possible):
            trial.run(seconds)

    outcomes = parallel.attempt_each(attempt, sorted(doubtful), context.config.concurrency)
    return [error for error in outcomes if error]
