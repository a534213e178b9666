"""The api-proxy's behaviour."""

from contextlib import suppress

from kdeploy.clients.docker_errors import DockerConflictError
from kdeploy.desired import layout
from kdeploy.steps import health
from kdeploy.steps.behaviour import Behaviour
from kdeploy.steps.context import Context


class ApiProxy(Behaviour):
    # A stopping haproxy waits for its connections, and watches never end.
    stop_seconds = 2
    # Two haproxies can share a port, so the kubelet never finds it closed.
    overlaps = True

    def take_over(self, context: Context, node: str) -> None:
        host, name = context.host(node), layout.API_PROXY

        def listening() -> str | None:
            with suppress(DockerConflictError):  # it is restarting
                # The second process is the worker that takes connections.
                if len(host.docker.call(lambda client: client.top(name))["Processes"] or ()) > 1:
                    return None
            return "HAProxy has not started its worker process"

        health.wait_watching(context, f"{name} to listen", listening, [(node, name)], node, insist=True)
