"""Images of packaged programs that few labs need: rclone, which uploads snapshots, Helm and Traefik."""

from dataclasses import replace
from pathlib import Path

from kdeploy import catalogue
from kdeploy.lab import cache, conda, debian
from kdeploy.lab.images import Build
from kdeploy.lab.layers import Layer, libraries
from kdeploy.lab.machine import Progress
from kdeploy.lab.network import REGISTRY
from kdeploy.lab.store import Image, publish
from kdeploy.support.image_reference import ImageReference


def with_rclone(build: Build, progress: Progress) -> Build:
    """Return the build with an image of rclone added."""
    tree = debian.unpacked("rclone", "rclone", "rclone", progress)
    return _with_program(
        build, "rclone", debian.package_version(tree, "rclone"), tree / "usr/bin/rclone", tree
    )


def with_traefik(build: Build, progress: Progress) -> Build:
    """Return the build with an image of Traefik added."""
    return _with_program(
        build, "traefik", f"v{conda.TRAEFIK_VERSION}", conda.traefik(progress), build.programs
    )


def with_helm(build: Build, progress: Progress) -> Build:
    """Return the build with an image of Helm added."""
    return _with_program(build, "helm", conda.HELM_VERSION, conda.helm(progress), build.programs, "/usr/bin")


def _with_program(
    build: Build, key: str, tag: str, program: Path, tree: Path, folder: str = "/usr/local/bin"
) -> Build:
    """Publish an image of one program, and return the build with it.

    `tree` has the libraries that the program loads.
    """
    upstream = ImageReference.parse(catalogue.images(build.version)[key])
    reference = replace(upstream.moved_to(REGISTRY), tag=tag)

    def build_image(_: Path) -> None:
        files = Layer({f"{folder}/{key}": program}, directories={"/tmp": 0o1777})
        publish(build.store, Image(reference, [libraries(tree, [program]), files], {"Entrypoint": [key]}))

    recipe = [build.store.name, program, reference, Path(__file__).read_text()]
    cache.cached(f"{key}-image", recipe, build_image)
    return replace(build, images={**build.images, key: str(reference)})
