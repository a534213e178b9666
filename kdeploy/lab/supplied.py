"""Serves a folder of the user's image archives, in place of the lab's own images of the same names."""

import tarfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kdeploy import catalogue
from kdeploy.lab import archives, cache, store
from kdeploy.lab.images import Build
from kdeploy.lab.machine import Progress
from kdeploy.lab.network import REGISTRY
from kdeploy.support.errors import InputError
from kdeploy.support.image_reference import ImageReference

# What a cluster file that names only nodes runs in pods, by `system_images` key.
DEFAULT_ADDONS = (
    *("canal_node", "canal_cni", "canal_controllers", "canal_flannel"),
    *("coredns", "metrics_server", "traefik"),
)


def archives_in(folder: Path) -> list[Path]:
    """Return the image archives in a folder."""
    if not folder.is_dir():
        raise InputError(
            f"{folder} is not a folder", remedy="Give --images the folder that holds the archives."
        )
    return sorted(path for path in folder.glob("[!.]*") if path.is_file() and _is_archive(path))


def images_in(folder: Path, progress: Progress) -> list[ImageReference]:
    """Return the tagged images in a folder's archives, named as the lab's registry serves them."""
    return _as_served([archives.unpack(path, progress) for path in archives_in(folder)])


def _as_served(unpacked: Sequence[archives.Unpacked]) -> list[ImageReference]:
    return [image.moved_to(REGISTRY) for archive in unpacked for image in archive.images if image.tag]


def added_to(build: Build, folder: Path, progress: Progress) -> Build:
    """Return a build that also serves a folder's images, and prefers them to the lab's own."""
    unpacked = [archives.unpack(path, progress) for path in archives_in(folder)]
    stores = [build.store, *(archive.store for archive in unpacked)]
    served = cache.cached("served", stores, lambda _: None)
    with cache.lock("served"):
        store.merge(stores, served)  # each time, because the lab's own store grows
    offered = _as_served(unpacked)
    chosen = {key: _choose(key, pin, offered) for key, pin in catalogue.images(build.version).items()}
    manifests = [*folder.glob("*.yaml"), *folder.glob("*.yml")]
    return replace(
        build,
        store=served,
        images={**build.images, **{key: str(image) for key, image in chosen.items() if image}},
        manifests=(*manifests, *(path for archive in unpacked for path in archive.manifests)),
    )


def require_defaults(build: Build) -> None:
    """Raise InputError unless the build has the images of all default add-ons."""
    pinned = catalogue.images(build.version)
    if missing := [pinned[key] for key in DEFAULT_ADDONS if key not in build.images]:
        raise InputError(
            "--defaults needs images that the lab lacks:" + "".join(f"\n  {image}" for image in missing),
            code="images_missing",
            remedy="Save them with `docker save` or `kdeploy images save`, and name their folder with --images.",
        )


def _is_archive(path: Path) -> bool:
    """Return whether a file is an archive.

    One that is named like an archive counts even if it is damaged, so that the damage is reported.
    """
    return path.name.endswith((".tar", ".tgz", ".tar.gz", ".tar.zst")) or tarfile.is_tarfile(path)


def _choose(key: str, pin: str, offered: Sequence[ImageReference]) -> ImageReference | None:
    """Return the offered image with the pinned tag, or else the newest, or None.

    Kubernetes' own programs follow `kubernetes_version` alone, so they need the pinned tag.
    """
    wanted = ImageReference.parse(pin).moved_to(REGISTRY)
    tags = {image.tag for image in offered if image.repository == wanted.repository}
    if wanted.tag in tags:
        return wanted
    if not tags or (key.startswith("kube") and key != "kube_vip"):
        return None
    return replace(wanted, tag=max(sorted(tags), key=lambda tag: catalogue.version_in(tag) or ()))
