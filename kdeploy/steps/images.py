"""The one path by which an image reaches a host."""

from kdeploy.clients.host import Host
from kdeploy.config import ClusterConfig
from kdeploy.errors import KdeployError, TransientError
from kdeploy.image_reference import ImageReference
from kdeploy.plan.actions import PullImages
from kdeploy.runner.control import StoppedError
from kdeploy.steps.context import Context


def pull_images(context: Context, node: str, action: PullImages) -> None:
    for reference in action.references:
        if context.control.stopping.is_set():
            raise StoppedError
        fetch(context.host(node), reference, context.config)


def fetch(host: Host, reference: str, config: ClusterConfig) -> None:
    image = ImageReference.parse(reference)
    try:
        host.docker.pull(str(image), auth=_login(image, config), idle_timeout=config.timeouts.pull)
    except KdeployError as error:
        if not isinstance(error, TransientError) and not error.remedy:
            error.remedy = "Check `system_images`, `private_registries` and `kubernetes_version`."
        raise


def _login(image: ImageReference, config: ClusterConfig) -> dict[str, str] | None:
    for registry in sorted(config.private_registries, key=lambda registry: -len(registry.url)):
        if registry.user and registry.password and f"{image.name}/".startswith(f"{registry.url}/"):
            password = registry.password.get_secret_value()
            return {"username": registry.user, "password": password, "serveraddress": image.registry}
    return None
