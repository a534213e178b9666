"""Starts or replaces a container. The old one comes back if its successor is not healthy."""

from kdeploy.desired import layout
from kdeploy.desired.model import Container
from kdeploy.errors import KdeployError, TransientError
from kdeploy.plan.actions import RunContainer
from kdeploy.steps import containers, health
from kdeploy.steps.context import Context


def run_container(context: Context, node: str, action: RunContainer) -> None:
    host, spec = context.host(node), action.container
    fallback = _set_aside(context, node, action)
    try:
        containers.launch(context, node, spec)
        _wait_working(context, node, spec, insist=fallback)
    except KdeployError as error:
        # A passing fault is retried, and the retry finds the old container where it was put.
        if fallback and not isinstance(error, TransientError):
            error.message += f"\n{_roll_back(context, node, spec)}"
        raise
    if fallback:
        containers.remove(host, layout.previous(spec.name))
        host.root.run(f"rm -rf {layout.directory(layout.previous(spec.name))}")


def _set_aside(context: Context, node: str, action: RunContainer) -> bool:
    """Frees the container's name. True if there is an old container to fall back on."""
    host, spec = context.host(node), action.container
    name, previous = spec.name, layout.previous(spec.name)
    running = containers.is_running(containers.inspect(host, name))
    has_previous = containers.inspect(host, previous) is not None
    healthy = running and context.clients.is_healthy(node, spec.probe)
    if healthy:
        for peer in action.peers:
            health.wait_healthy(context, peer, spec)
    if has_previous or not healthy:
        containers.stop(host, previous)
        containers.remove(host, name)
        return has_previous
    files, copy = layout.directory(name), layout.directory(previous)
    host.root.run(f"rm -rf {copy}; mkdir -p {files}; cp -a {files} {copy}")
    containers.stop(host, name)
    containers.rename(host, name, previous, restart="no")
    return True


def _wait_working(context: Context, node: str, spec: Container, *, insist: bool) -> None:
    health.wait_healthy(context, node, spec, insist=insist)
    if spec.name == layout.KUBELET:
        health.wait_node_ready(context, node, insist=insist)


def _roll_back(context: Context, node: str, spec: Container) -> str:
    host, previous = context.host(node), layout.previous(spec.name)
    files, copy = layout.directory(spec.name), layout.directory(previous)
    try:
        containers.remove(host, spec.name)
        host.root.run(f"if [ -d {copy} ]; then rm -rf {files}; mv {copy} {files}; fi")
        containers.rename(host, previous, spec.name, restart="always")
        containers.start(host, spec.name)
        _wait_working(context, node, spec, insist=True)
    except KdeployError as error:
        return f"Putting the previous container back failed too: {error.message.splitlines()[0]}"
    return "The previous container is back and healthy."
