"""The pinned releases in releases.toml, and where a cluster gets their images."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from kdeploy.config import ClusterConfig
from kdeploy.config.addons import AddonSource
from kdeploy.image_reference import ImageReference


@cache
def _data() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def upstream_images() -> dict[str, str]:
    return dict(_data()["images"])


def has_manifest(plugin: str) -> bool:
    return plugin in _data()["manifests"]


def network_source(config: ClusterConfig) -> AddonSource | None:
    if not (pinned := _data()["manifests"].get(config.network.plugin)):
        return None
    return config.network.manifest or AddonSource(url=pinned["url"], sha256=pinned["sha256"])


def network_image_keys(plugin: str) -> list[str]:
    return list(_data()["manifests"][plugin]["images"])


def image(config: ClusterConfig, key: str, upstream: str | None = None) -> str:
    """An image under `system_images` is taken as written; the others move to the default registry."""
    if written := config.system_images.overrides().get(key):
        return str(ImageReference.parse(written))
    reference = ImageReference.parse(upstream or _data()["images"][key])
    default = next((registry.url for registry in config.private_registries if registry.is_default), None)
    return str(reference.moved_to(default) if default else reference)
