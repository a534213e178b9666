"""Writes images in the layout that docker-registry serves from disk."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

from kdeploy.lab.layers import Layer, digest
from kdeploy.lab.machine import SYSTEM_PATH, architecture
from kdeploy.support.image_reference import ImageReference

_MEDIA = "application/vnd.docker"
_GZIP = b"\x1f\x8b"

Descriptor = dict[str, object]


@dataclass(frozen=True)
class Image:
    """An image to publish: its name, its layers, and settings such as `Entrypoint`."""

    reference: ImageReference
    layers: Sequence[Layer]
    config: Mapping[str, object]


class Repository:
    """Writes one repository's blobs, manifests and tags into a store."""

    def __init__(self, store: Path, name: str) -> None:
        self._base = store / "docker/registry/v2"
        self._own = self._base / "repositories" / name

    def add_blob(self, content: bytes) -> str:
        """Store a layer or a configuration, and return its digest."""
        return self._add(content, "_layers")

    def add_manifest(self, content: bytes) -> str:
        """Store a manifest or an index, and return its digest."""
        return self._add(content, "_manifests/revisions")

    def add_image(self, config: bytes, layers: Iterable[bytes]) -> Descriptor:
        """Store an image's configuration, layers and manifest, and return the manifest's descriptor."""

        def described(content: bytes, media_type: str) -> Descriptor:
            return _descriptor(media_type, content, self.add_blob(content))

        return self.add_document(
            "distribution.manifest.v2+json",
            config=described(config, "container.image.v1+json"),
            layers=[
                described(layer, "image.rootfs.diff.tar" + (".gzip" if layer.startswith(_GZIP) else ""))
                for layer in layers
            ],
        )

    def add_document(self, media_type: str, **body: object) -> Descriptor:
        """Store a manifest or an index with this body, and return its descriptor."""
        content = json.dumps({"schemaVersion": 2, "mediaType": f"{_MEDIA}.{media_type}", **body}).encode()
        return _descriptor(media_type, content, self.add_manifest(content))

    def tag(self, tag: str, manifest: object) -> None:
        """Point a tag at a manifest's digest."""
        _write(self._own / "_manifests/tags" / tag / "current/link", str(manifest).encode())

    def _add(self, content: bytes, index: str) -> str:
        name = digest(content)
        value = name.removeprefix("sha256:")
        _write(self._base / "blobs/sha256" / value[:2] / value / "data", content)
        _write(self._own / index / "sha256" / value / "link", name.encode())
        return name


def publish(store: Path, image: Image) -> None:
    """Write an image into a store.

    As upstream's does, its tag names a list of platforms. The tag is written last.
    """
    repository = Repository(store, image.reference.repository)
    packed = [layer.pack() for layer in image.layers]
    platform = {"architecture": architecture(), "os": "linux"}
    config = {
        **platform,
        "config": {"Env": [f"PATH={SYSTEM_PATH}"], **image.config},
        "rootfs": {"type": "layers", "diff_ids": [plain for _, plain in packed]},
    }
    manifest = repository.add_image(json.dumps(config).encode(), (content for content, _ in packed))
    listing = repository.add_document(
        "distribution.manifest.list.v2+json", manifests=[manifest | {"platform": platform}]
    )
    repository.tag(image.reference.tag, listing["digest"])


def merge(stores: Sequence[Path], target: Path) -> None:
    """Hard-link the files of several stores into one. Where two have the same tag, the later one wins."""
    files = {
        path.relative_to(store): path
        for store in stores
        for path in store.glob("docker/**/*")
        if path.is_file()
    }
    for name, source in files.items():
        if not ((link := target / name).exists() and link.samefile(source)):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            os.link(source, link)


def _descriptor(media_type: str, content: bytes, name: str) -> Descriptor:
    return {"mediaType": f"{_MEDIA}.{media_type}", "size": len(content), "digest": name}


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(content)
    Path(file.name).replace(path)
