"""Starts or replaces a container. The old one comes back if its successor is not healthy."""

import re
from contextlib import suppress
from functools import partial

from kdeploy.clients.docker_errors import DockerConflictError, DockerNotFoundError
from kdeploy.clients.host import Host
from kdeploy.desired import layout
from kdeploy.desired.model import Container
from kdeploy.plan.actions import RunContainer
from kdeploy.steps import containers, drain, flag_trial, health, reservations, user_files, vip
from kdeploy.steps.context import Context
from kdeploy.steps.pod_trial import PodTrial
from kdeploy.support.errors import KdeployError, TransientError

_BACK = "The previous container is back and healthy."
_RISEN = re.compile(r'"updated cluster version".*"to":"(\d+)\.(\d+)')


def run_container(context: Context, node: str, action: RunContainer) -> None:
    control = context.control
    if not action.replaces:
        flag_trial.try_kubelet_config(context, node, action.container)
    try:
        if action.cordon:
            control.obtain("the API to cordon it", partial(drain.cordon, context.api, node), node)
        _replace(context, node, action)
    except KdeployError as error:
        if (
            action.container.name == layout.KUBELET
            and action.replaces
            and not isinstance(error, TransientError)
        ):
            drain.try_to_uncordon(context, node)
        raise
    if action.cordon:
        control.wait("the API to uncordon it", partial(drain.uncordon, context.api, node), node, insist=True)


def _replace(context: Context, node: str, action: RunContainer) -> None:
    host, spec = context.host(node), action.container
    if spec.name == layout.KUBELET and action.replaces:
        spec = reservations.fitted_to_pods(context, node, spec)
    trial = PodTrial(context, node, spec.name) if action.trial else None
    if trial and not trial.can_judge_a_change():
        trial = None
    fallback = _set_aside(context, node, action)
    try:
        containers.launch(context, node, spec)
        if fallback and spec.name == layout.API_PROXY:
            _hand_over_port(context, node)
        _wait_working(context, node, spec, insist=fallback)
        if spec.name == layout.KUBELET and action.replaces:
            health.wait_pods_adopted(context, node, insist=fallback)
        if trial:
            trial.run()
    except KdeployError as error:
        # A passing fault is retried, and the retry finds the old container where it was put.
        if fallback and not isinstance(error, TransientError):
            outcome = _roll_back(context, node, spec)
            error.message += f"\n{outcome}"
            if trial and outcome == _BACK:
                trial.blame(error)
        raise
    if fallback:
        containers.remove(host, layout.previous(spec.name))
        host.root.run(f"rm -rf {layout.directory(layout.previous(spec.name))}")


def _set_aside(context: Context, node: str, action: RunContainer) -> bool:
    """Frees the container's name. True if there is an old container to fall back on."""
    host, spec = context.host(node), action.container
    name, previous = spec.name, layout.previous(spec.name)
    if not action.replaces and (node, name) in context.vacant:
        context.vacant.remove((node, name))  # a second try has to look
        return False
    present, has_previous = containers.inspect(host, name), containers.inspect(host, previous) is not None
    if not (present or has_previous):
        return False
    running = containers.is_running(present)
    # Its own probe is not asked: one late answer must not cost the wait for its peers, or the way back.
    if running:
        for peer in action.peers:
            health.wait_healthy(context, peer, spec)
        if name == layout.API_SERVER:
            vip.move_away(context, node)
    if has_previous or not running:
        if name == layout.API_PROXY:
            _stop_proxy(host, name)
        else:
            containers.stop(host, previous)
        containers.remove(host, name)
        return has_previous
    files, copy = layout.directory(name), layout.directory(previous)
    host.root.run(f"rm -rf {copy}; mkdir -p {files}; cp -a {files} {copy}")
    if name != layout.API_PROXY:
        containers.stop(host, name)
    containers.rename(host, name, previous, restart="no")
    return True


def _hand_over_port(context: Context, node: str) -> None:
    """Two haproxies can share a port, so the old one stops only once the new one listens."""
    host, name = context.host(node), layout.API_PROXY

    def listening() -> str | None:
        with suppress(DockerConflictError):  # it is restarting
            # The second process is the worker that takes connections.
            if len(host.docker.call(lambda client: client.top(name))["Processes"] or ()) > 1:
                return None
        return "it has no worker"

    health.wait_watching(context, f"{name} to listen", listening, [(node, name)], node, insist=True)
    _stop_proxy(host, layout.previous(name))


def _stop_proxy(host: Host, name: str) -> None:
    """A stopping haproxy waits for its connections, and watches never end."""
    containers.stop(host, name, 2)


def _wait_working(context: Context, node: str, spec: Container, *, insist: bool) -> None:
    health.wait_healthy(context, node, spec, insist=insist)
    if spec.name == layout.KUBELET:
        health.wait_node_ready(context, node, insist=insist, after_charts=False)


def _roll_back(context: Context, node: str, spec: Container) -> str:
    host, previous = context.host(node), layout.previous(spec.name)
    files, copy = layout.directory(spec.name), layout.directory(previous)
    try:
        if spec.name == layout.ETCD and _etcd_has_moved_on(context, node):
            containers.remove(host, previous)
            return "The previous container was not put back: etcd's cluster version has risen past it."
        containers.remove(host, spec.name)
        host.root.run(f"if [ -d {copy} ]; then rm -rf {files}; mv {copy} {files}; fi")
        user_files.put_back(context, node)
        containers.rename(host, previous, spec.name, restart="always")
        containers.start(host, spec.name)
        _wait_working(context, node, spec, insist=True)
    except KdeployError as error:
        return f"Putting the previous container back failed too: {error.message.splitlines()[0]}"
    return _BACK


def _etcd_has_moved_on(context: Context, node: str) -> bool:
    """etcd raises its cluster version once every member runs a new minor. An older etcd cannot follow."""
    host = context.host(node)
    details = containers.inspect(host, layout.previous(layout.ETCD))
    old = flag_trial.etcd_version(host, details["Image"]) if details else None
    reached = [version[:2] for version in context.clients.etcd_versions(key="etcdcluster")]
    with suppress(DockerNotFoundError):
        # A sole member that crashes cannot be asked.
        log = host.docker.call(lambda client: client.logs(layout.ETCD)).decode(errors="replace")
        reached += [(int(major), int(minor)) for major, minor in _RISEN.findall(log)]
    return old is not None and any(version > old[:2] for version in reached)
