"""Where an image is looked for, and with which login."""

from collections.abc import Sequence

from kdeploy.config import ClusterConfig
from kdeploy.support.errors import KdeployError, TransientError
from kdeploy.support.image_reference import ImageReference


def sources(config: ClusterConfig, image: ImageReference) -> list[ImageReference]:
    """Return the references to try for an image: its mirrors in their order, then the registry itself."""
    return [*(image.moved_to(mirror) for mirror in config.registry_mirrors.get(image.registry, ())), image]


def login(config: ClusterConfig, image: ImageReference) -> tuple[str, str] | None:
    """Return the user and password of the most specific `private_registries` entry for an image, or None."""
    for registry in sorted(config.private_registries, key=lambda registry: -len(registry.url)):
        if registry.user and registry.password and f"{image.name}/".startswith(f"{registry.url}/"):
            return registry.user, registry.password.get_secret_value()
    return None


def every_source_failed(failures: Sequence[KdeployError]) -> KdeployError:
    """Combine the sources' failures into one error, which is transient if any of them is."""
    transient = [failure for failure in failures if isinstance(failure, TransientError)]
    first = (transient or failures)[0]
    message = "\n".join(failure.message for failure in failures)
    return type(first)(message, code=first.code, node=first.node, remedy=first.remedy)
