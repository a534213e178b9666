"""kube-proxy's behaviour."""

from shlex import join

from kdeploy.desired import layout
from kdeploy.desired.components.kube_proxy import PROGRAM
from kdeploy.steps import containers
from kdeploy.steps.behaviour import Behaviour
from kdeploy.steps.context import Context


class KubeProxy(Behaviour):
    def before_removal(self, context: Context, node: str) -> None:
        """Take its rules out of the host's network, with its own `--cleanup`."""
        host = context.host(node)
        if details := containers.inspect(host, layout.KUBE_PROXY):
            containers.stop(host, layout.KUBE_PROXY)
            options = ["--rm", "--privileged", "--network=host", "--userns=host", f"--entrypoint={PROGRAM}"]
            # It may exit with an error over a kernel feature that it never used.
            host.root.run(f"docker run {join([*options, details['Image'], '--cleanup'])} || true")
