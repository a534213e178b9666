"""Converts one of RKE's nodes, and puts it back as RKE had it if that fails or is to be undone."""

from contextlib import suppress
from datetime import datetime
from functools import partial

from kdeploy.clients.docker_errors import DockerNotFoundError
from kdeploy.clients.host import Host
from kdeploy.desired import layout
from kdeploy.desired.components.declaration import Tier
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.desired.model import Container, NodeSpec
from kdeploy.desired.objects import placement
from kdeploy.desired.setups import runtime
from kdeploy.features.takeover import comeback, graceful_stop, workloads
from kdeploy.features.takeover.actions import ConvertNode, RevertNode
from kdeploy.model import rke
from kdeploy.model.observed import Json
from kdeploy.observe.api import LEADER_LEASES, renewed
from kdeploy.state.model import State
from kdeploy.steps import containers, drain, health
from kdeploy.steps.context import Context
from kdeploy.steps.control import StoppedError
from kdeploy.support.errors import KdeployError, TransientError
from kdeploy.support.templating import render

# RKE's own grace. Its API server would otherwise wait a minute for watches that never end.
_STOP_SECONDS = 5
# What the pods that stay get to stop, on the way back.
_LONGEST_GRACE = 30


def convert_node(context: Context, node: str, action: ConvertNode) -> None:
    """Replace RKE's containers on a node one by one, the kubelet last. If that fails, restore RKE's."""
    host, ours = context.host(node), action.replacements
    # Once it has begun, the cluster may be unable to answer until this node is whole again.
    if not any(_has_begun(host, spec.name) for spec in ours):
        _wait_for_peers(context, action.peers)
        _copy_images(context, node, drained=action.drain)
        _vacate(context, node, drained=action.drain)
    try:
        for spec in ours[:-1]:
            _switch(context, node, spec)
        _switch_runtime(context, node, ours[-1])
        context.control.obtain("the API to uncordon the node", partial(drain.uncordon, context, node), node)
        comeback.wait_for_owners(context, node)
    except KdeployError as error:
        # A passing fault is retried, and the retry goes on from here.
        if not isinstance(error, TransientError):
            error.message += f"\n{_roll_back(context, node, action.spec)}"
        raise
    context.control.obtain("the API to update the Node", partial(comeback.forget, context.api, node), node)
    context.writer.update(partial(_with_converted, node=node))


def revert_node(context: Context, node: str, action: RevertNode) -> None:
    """Give a node back to RKE. It counts as converted until its workloads are back, so that a rerun finishes it."""
    host, control, api = context.host(node), context.control, context.api
    found = [containers.inspect(host, name) for name in action.spec.containers]
    is_whole = all(
        details and containers.is_running(details) and not _is_rke_container(details) for details in found
    )
    if is_whole:
        _wait_for_peers(context, action.peers)
        _vacate(context, node, drained=action.drain)
    context.writer.update(partial(_with_converted, node=node))
    had_our_pods = found[-1] is not None and not _is_rke_container(found[-1])
    _restore_rke_containers(context, node, action.spec, _LONGEST_GRACE)
    comeback.wait_for_pods(context, node, [], restarted=had_our_pods)
    control.obtain("the API to uncordon the node", partial(drain.uncordon, context, node), node)
    comeback.wait_for_owners(context, node)
    control.obtain("the API to update the Node", partial(comeback.forget, api, node), node)
    context.writer.update(partial(_with_converted, node=node, is_converted=False))


def _with_converted(state: State, node: str, is_converted: bool = True) -> State:
    """Return the state with a node marked as converted, or as not converted."""
    assert state.rke
    others = set(state.rke.converted) - {node}
    return state.but(rke=state.rke.but(converted=tuple(sorted({*others, node} if is_converted else others))))


def _wait_for_peers(context: Context, peers: tuple[NodeSpec, ...]) -> None:
    for peer in peers:
        _wait_serving(context, peer, (layout.ETCD, layout.API_SERVER))


def _has_begun(host: Host, name: str) -> bool:
    """Return whether an earlier run has begun to replace RKE's container of a component."""
    details = containers.inspect(host, rke.counterparts(name)[-1])
    return (
        not _is_rke_container(details)
        or not details
        or details["HostConfig"]["RestartPolicy"]["Name"] == "no"
    )


def _is_rke_container(details: Json | None) -> bool:
    """Return whether a container exists and is not kdeploy's."""
    return details is not None and layout.SPEC_LABEL not in (details["Config"]["Labels"] or {})


def _wait_serving(context: Context, spec: NodeSpec, names: tuple[str, ...]) -> None:
    """Wait until the named components answer, whether they are RKE's containers or kdeploy's."""
    node = spec.record.name

    def check(name: str) -> str | None:
        if COMPONENTS[name].tier is Tier.DATASTORE:
            return (
                None
                if context.clients.etcd(node).is_healthy()
                else "the etcd member has no quorum, or is down"
            )
        return context.clients.probe(node, spec.containers[name].probe)

    for name in (name for name in names if name in spec.containers):
        context.control.wait(f"{name} to be healthy", partial(check, name), node, insist=True)


def _vacate(context: Context, node: str, *, drained: bool) -> None:
    """Cordon a node, and if `drained` is set, evict the pods that may move. After a failure, uncordon it."""
    control, api = context.control, context.api
    control.obtain("the API to update the Node", partial(comeback.remember, api, node), node)
    try:
        control.obtain("the API to cordon the node", partial(drain.cordon, api, node), node)
        if drained:
            _wait_for_leaders(context)
            remedy = (
                "Make room for these pods on other nodes, relax their PodDisruptionBudgets, or allow more time "
                "with --drain-timeout."
            )
            drain.wait_evicted(
                context, [node], seconds=context.drain.timeout, remedy=remedy, which=workloads.may_move
            )
    except (KdeployError, StoppedError):
        drain.try_to_uncordon(context, node)
        raise


def _copy_images(context: Context, node: str, *, drained: bool) -> None:
    """Copy the images of the pods that stay from Docker to the new pod runtime."""
    pods = context.control.obtain(
        "the API to list the node's pods", partial(drain.pods_on, context.api, node), node
    )
    staying = (pod for pod in pods if not (drained and workloads.may_move(pod)))
    images = sorted({c["image"] for pod in staying for c in placement.containers(pod["spec"])})
    script = render("host/rke-images.sh.j2", ctr=runtime.CTR, images=images)
    context.host(node).root.run(script, timeout=context.config.timeouts.pull * max(len(images), 1))


def _wait_for_leaders(context: Context) -> None:
    """Wait until the controllers renew their leases. Until then, no evicted pod is replaced."""
    first: dict[str, datetime | None] = {}

    def check() -> str | None:
        for name in (layout.CONTROLLER_MANAGER, layout.SCHEDULER):
            lease = context.api.get(f"{LEADER_LEASES}/{name}")
            if lease and first.setdefault(name, renewed(lease)) == renewed(lease):
                return f"the leader lease of {name} has not been renewed"
        return None

    context.control.wait("the controllers to have leaders", check)


def _switch(context: Context, node: str, spec: Container) -> None:
    """Replace RKE's container of a component with kdeploy's."""
    _set_aside(context.host(node), spec.name)
    _launch(context, node, spec)


def _set_aside(host: Host, name: str) -> None:
    """Stop and rename RKE's containers that a component replaces, so that they can be put back."""
    seconds = containers.STOP_SECONDS if COMPONENTS[name].tier is Tier.DATASTORE else _STOP_SECONDS
    for old in rke.counterparts(name):
        if _is_rke_container(containers.inspect(host, old)):
            containers.set_restart(host, old, "no")
            containers.stop(host, old, seconds)
            containers.rename(host, old, rke.aside(old), restart="no")


def _launch(context: Context, node: str, spec: Container) -> None:
    """Start kdeploy's container unless it runs already, and wait until it is healthy."""
    host = context.host(node)
    details = containers.inspect(host, spec.name)
    if not (
        details
        and containers.is_running(details)
        and details["Config"]["Labels"][layout.SPEC_LABEL] == spec.digest
    ):
        containers.remove(host, spec.name)
        containers.launch(context, node, spec)
    health.wait_healthy(context, node, spec, insist=True)


def _switch_runtime(context: Context, node: str, kubelet: Container) -> None:
    """Replace RKE's kubelet, which moves the node's pods from Docker to kdeploy's runtime."""
    host = context.host(node)
    pods = context.control.obtain(
        "the API to list the node's pods", partial(drain.pods_on, context.api, node), node
    )
    _set_aside(host, kubelet.name)
    if not containers.inspect(host, kubelet.name):
        graceful_stop.stop_pods(context, node, pods)
        _end_pods(context, node, ours=False)
    _launch(context, node, kubelet)
    health.wait_node_ready(context, node, insist=True)
    comeback.wait_for_pods(context, node, pods)


def _end_pods(context: Context, node: str, *, ours: bool, grace: int = 0) -> None:
    """Stop a node's pods: those in kdeploy's runtime if `ours`, or else those in Docker."""
    script = render(
        "host/rke-end-pods.sh.j2", ours=ours, grace=grace, ctr=runtime.CTR, layout=layout, paths=context.paths
    )
    context.host(node).root.run(script, timeout=context.config.timeouts.component + grace)


def _restore_rke_containers(context: Context, node: str, whole: NodeSpec, grace: int = 0) -> None:
    """Remove kdeploy's containers, start RKE's, and wait until the node is Ready."""
    host = context.host(node)
    for spec in reversed(list(whole.containers.values())):
        if not _is_rke_container(containers.inspect(host, spec.name)):
            containers.remove(host, spec.name)
            if COMPONENTS[spec.name].runs_pods:
                _end_pods(context, node, ours=True, grace=grace)
        host.root.run(f"rm -rf {layout.directory(spec.name)}")
        for old in rke.counterparts(spec.name):
            _revive(host, old)
    _wait_serving(context, whole, (layout.ETCD, layout.API_SERVER, layout.API_PROXY, layout.KUBELET))
    health.wait_node_ready(context, node, insist=True)


def _roll_back(context: Context, node: str, whole: NodeSpec) -> str:
    """Roll a failed conversion back, and return a sentence that says how that went."""
    try:
        _restore_rke_containers(context, node, whole)
    except KdeployError as error:
        return f"The rollback to RKE's containers failed too: {error.message.splitlines()[0]}"
    drain.try_to_uncordon(context, node)
    return "The conversion was rolled back, so the node is back as RKE had it."


def _revive(host: Host, name: str) -> None:
    """Give one of RKE's containers its name back, and start it."""
    if containers.inspect(host, rke.aside(name)):
        containers.rename(host, rke.aside(name), name, restart="no")
    with suppress(DockerNotFoundError):  # only some clusters have the snapshot container
        containers.start(host, name)
        containers.set_restart(host, name, "always")
