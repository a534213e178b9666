"""Writes images in the layout that docker-registry serves from disk."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

from kdeploy.image_reference import ImageReference
from kdeploy.lab.layers import Layer, digest
from kdeploy.lab.machine import SYSTEM_PATH, architecture

_MEDIA = "application/vnd.docker"


@dataclass(frozen=True)
class Image:
    reference: ImageReference
    layers: Sequence[Layer]
    config: Mapping[str, object]


def publish(store: Path, image: Image) -> None:
    """As upstream does, the tag names a list of platforms. It is written last."""
    base = store / "docker/registry/v2"
    repository = base / "repositories" / image.reference.repository

    def add(content: bytes, media_type: str, index: str) -> dict[str, object]:
        name = digest(content)
        value = name.removeprefix("sha256:")
        _write(base / "blobs/sha256" / value[:2] / value / "data", content)
        _write(repository / index / "sha256" / value / "link", name.encode())
        return {"mediaType": f"{_MEDIA}.{media_type}", "size": len(content), "digest": name}

    def add_manifest(media_type: str, **body: object) -> dict[str, object]:
        document = {"schemaVersion": 2, "mediaType": f"{_MEDIA}.{media_type}", **body}
        return add(json.dumps(document).encode(), media_type, "_manifests/revisions")

    packed = [layer.pack() for layer in image.layers]
    platform = {"architecture": architecture(), "os": "linux"}
    config = {
        **platform,
        "config": {"Env": [f"PATH={SYSTEM_PATH}"], **image.config},
        "rootfs": {"type": "layers", "diff_ids": [plain for _, plain in packed]},
    }
    manifest = add_manifest(
        "distribution.manifest.v2+json",
        config=add(json.dumps(config).encode(), "container.image.v1+json", "_layers"),
        layers=[add(content, "image.rootfs.diff.tar.gzip", "_layers") for content, _ in packed],
    )
    listing = add_manifest(
        "distribution.manifest.list.v2+json", manifests=[manifest | {"platform": platform}]
    )
    tag = repository / "_manifests/tags" / image.reference.tag
    _write(tag / "current/link", str(listing["digest"]).encode())


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(content)
    Path(file.name).replace(path)
