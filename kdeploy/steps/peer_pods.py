"""Settles with real pods whether pairs of nodes reach each other."""

from collections.abc import Collection
from contextlib import suppress

from kdeploy.clients.pod_exec import execute
from kdeploy.desired.inputs import images_for
from kdeploy.desired.model import digest
from kdeploy.desired.objects import placement
from kdeploy.model.observed import Json
from kdeploy.observe import rollout
from kdeploy.observe.api import SYSTEM_PODS
from kdeploy.observe.pod_network import PEER_PORT, PodNetworkOutput
from kdeploy.observe.preflight import ports
from kdeploy.steps.context import Context
from kdeploy.steps.control import StoppedError
from kdeploy.steps.images import offer_to_pods
from kdeploy.steps.pod_trial import SWITCH
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError, TransientError

Pair = tuple[str, str]


class PodNetworkError(KdeployError):
    """Pods on two nodes cannot exchange full-size packets."""

    default_code = "pod_network"


class PeerPods:
    """A short-lived pod on each node of some pairs. The first node of a pair calls the second."""

    def __init__(self, context: Context, pairs: Collection[Pair]) -> None:
        self._context, self._api = context, context.api
        self._nodes = sorted({node for pair in pairs for node in pair})
        self._image = images_for(context.config, context.version)["helper"]
        self._unproven = set(pairs)
        self._faults: dict[Pair, str] = {}
        self._created: dict[str, Json] = {}

    def run(self, seconds: float | None = None) -> None:
        """Raise PodNetworkError unless each pair's pods reach each other in time."""
        hosts, limit = map(self._context.hosts.get, self._nodes), self._context.config.concurrency
        parallel.each(lambda host: offer_to_pods(host, self._image), hosts, limit)
        try:
            self._context.control.wait(
                "pods on different nodes to reach each other",
                self._check,
                limit="trial",
                seconds=seconds,
                insist=True,
            )
        except KdeployError as error:
            if error.code == "timeout" and self._faults:
                raise self._verdict() from None
            error.message = (
                f"the pod network may be broken, and the test pods could not check it: {error.message}"
            )
            error.remedy = (
                f"{error.remedy or 'Fix the cause.'} "
                f"To skip this check and the test pods, set `{SWITCH}: false`."
            )
            raise
        finally:
            with suppress(KdeployError, StoppedError):
                parallel.each(self._delete, list(self._created.values()))

    def _check(self) -> str | None:
        pods = dict(zip(self._nodes, parallel.each(self._pod_on, self._nodes), strict=True))
        if problem := next(filter(None, map(rollout.pod_problem, pods.values())), None):
            return problem
        parallel.each(lambda node: self._call_peers(node, pods), {source for source, _ in self._unproven})
        return f"pod traffic does not get from {' to '.join(min(self._unproven))}" if self._unproven else None

    def _pod_on(self, node: str) -> Json:
        """Return a node's pod as it is now. Start one if there is none, or it has ended."""
        live = self._api.get(rollout.pod_path(self._created[node])) if node in self._created else None
        if live and not rollout.has_ended(live):
            return live
        [pod] = placement.from_template(
            "peer",
            name=f"kdeploy-trial-{digest(node, self._context.writer.command == 'status')[:10]}",
            node=node,
            image=self._image,
            port=PEER_PORT,
            deadline=int(self._context.config.timeouts.trial) + 60,
        )
        self._delete(pod)
        self._created[node] = self._api.create(SYSTEM_PODS, pod)
        return self._created[node]

    def _call_peers(self, node: str, pods: dict[str, Json]) -> None:
        peers = {
            pods[peer]["status"]["podIP"]: peer for source, peer in set(self._unproven) if source == node
        }
        script = PodNetworkOutput.script(port=PEER_PORT, addresses=peers)
        done = execute(self._api, rollout.pod_path(pods[node]), ["sh", "-c", script])
        if not done.succeeded:
            raise TransientError(f"the test pod on {node} could not run its check: {done.errors}")
        output = PodNetworkOutput.parse(done.output, node, done.errors)
        faults = dict(output.faults)
        for address, peer in peers.items():
            if address in faults:
                self._faults[node, peer] = output.describe(faults[address])
            else:
                self._faults.pop((node, peer), None)
                self._unproven.discard((node, peer))

    def _delete(self, pod: Json) -> None:
        self._api.delete(rollout.pod_path(pod), {"gracePeriodSeconds": 0})

    def _verdict(self) -> PodNetworkError:
        """Return the error that names each pair, and what must pass between their hosts."""
        lines = [f"{one} and {other}: {fault}" for (one, other), fault in sorted(self._faults.items())]
        shared = set.intersection(*map(set, self._faults))
        return PodNetworkError(
            "\n".join(lines),
            node=shared.pop() if len(shared) == 1 else None,
            remedy=f"Let {ports.pod_traffic(self._context.config)} pass between these hosts at full size, "
            "in their firewalls and in any between them. Each host must also forward pod traffic.",
        )
