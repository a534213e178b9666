"""An image of the real Traefik, from conda-forge, for the lab's registry."""

from kdeploy.image_reference import ImageReference
from kdeploy.lab import conda, images, layers, network, store

VERSION = "3.7.1"
IMAGE = f"{network.REGISTRY}/library/traefik:v{VERSION}"


def fetch():
    """scripts/test calls this before the tests lose their network."""
    return conda._programs(f"traefik-{VERSION}", [f"traefik=={VERSION}"], print) / "traefik"


def publish():
    build = images.build(images.choose_version(None), lambda _: None)
    if not (
        build.store / f"docker/registry/v2/repositories/library/traefik/_manifests/tags/v{VERSION}"
    ).exists():
        program = fetch()
        parts = [layers.libraries(build.programs, [program]), layers.Layer({"/traefik": program})]
        store.publish(
            build.store, store.Image(ImageReference.parse(IMAGE), parts, {"Entrypoint": ["/traefik"]})
        )
    return IMAGE
