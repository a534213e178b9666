"""A stand-in for rclone's image, which uploads recurring snapshots. Few labs need it, so no disk is pre-loaded."""

from dataclasses import replace
from pathlib import Path

from kdeploy import catalogue
from kdeploy.image_reference import ImageReference
from kdeploy.lab import cache, debian
from kdeploy.lab.images import Build
from kdeploy.lab.layers import Layer, libraries
from kdeploy.lab.machine import Progress
from kdeploy.lab.network import REGISTRY
from kdeploy.lab.store import Image, publish

KEY = "rclone"
_PROGRAM = "/usr/local/bin/rclone"


def added_to(build: Build, progress: Progress) -> Build:
    tree = debian.unpacked(KEY, "rclone", "rclone", progress)
    upstream = ImageReference.parse(catalogue.images(build.version)[KEY])
    reference = replace(upstream.moved_to(REGISTRY), tag=debian.package_version(tree, "rclone"))

    def build_image(_: Path) -> None:
        program = tree / "usr/bin/rclone"
        layers = [libraries(tree, [program]), Layer({_PROGRAM: program}, directories={"/tmp": 0o1777})]
        publish(build.store, Image(reference, layers, {"Entrypoint": ["rclone"]}))

    cache.cached(
        "rclone-image", [build.store.name, tree.name, reference, Path(__file__).read_text()], build_image
    )
    return replace(build, images={**build.images, KEY: str(reference)})
