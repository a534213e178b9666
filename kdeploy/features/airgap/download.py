"""Copies images from their registries into a folder of blobs."""

import re
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from kdeploy.clients.registry import sources
from kdeploy.clients.registry.client import INDEXES, MANIFESTS, Repository
from kdeploy.config import ClusterConfig
from kdeploy.desired.setups.runtime import authorities
from kdeploy.model.bundle import BundledImage, Digest, Variant, digest_of
from kdeploy.support.errors import InputError, KdeployError, TransientError
from kdeploy.support.image_reference import ImageReference

DEFAULT_PLATFORM = "linux/amd64"


class _Platform(BaseModel):
    os: str = ""
    architecture: str = ""
    variant: str = ""


class _Descriptor(BaseModel):
    digest: Digest
    size: int
    platform: _Platform = _Platform()


class _Document(BaseModel):
    """An index or a manifest."""

    media_type: str = Field("", alias="mediaType")
    manifests: list[_Descriptor] = []
    config: _Descriptor | None = None
    layers: list[_Descriptor] = []


class Downloader:
    """Downloads images for some platforms into a folder, each blob once. Threads can share one instance."""

    def __init__(self, config: ClusterConfig, platforms: Sequence[str], folder: Path) -> None:
        self._config, self._folder = config, folder
        self._platforms = [_parse_platform(text) for text in platforms or [DEFAULT_PLATFORM]]
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._lock = threading.Lock()
        self._refusals: dict[ImageReference, KdeployError] = {}

    def path(self, digest: str) -> Path:
        """Return the file in which a blob is kept."""
        return self._folder / digest.removeprefix("sha256:")

    def keep(self, content: bytes) -> str:
        """Store content as a blob, and return its digest."""
        digest = digest_of(content)
        with self._lock_for(digest):
            self.path(digest).write_bytes(content)
        return digest

    def fetch(self, reference: str, *, for_pods: bool) -> BundledImage:
        """Download an image from the first of its mirrors, or its registry, that has it.

        A source that has failed for good is not asked for that image again.
        """
        config, failures = self._config, []
        for source in sources.sources(config, ImageReference.parse(reference)):
            if refusal := self._refusals.get(source):
                failures.append(refusal)
                continue
            login, ca_certificate = sources.login(config, source), authorities(config).get(source.registry)
            try:
                repository = Repository(
                    source, login, ca_certificate, config.timeouts.pull, partial(sources.login, config)
                )
                with closing(repository):
                    return self._fetch_from(repository, for_pods)
            except KdeployError as error:
                failures.append(error)
                if not isinstance(error, TransientError):
                    self._refusals[source] = error
        raise sources.every_source_failed(failures)

    def _fetch_from(self, repository: Repository, for_pods: bool) -> BundledImage:
        """Download an image's manifests, configuration and layers from one registry, for every platform."""
        content = repository.manifest()
        root, variants = _parse(repository, content), {}
        for wanted in self._platforms:
            platform_manifest = content
            if not root.config:
                entry = next((entry for entry in root.manifests if _suits(entry.platform, wanted)), None)
                if not entry:
                    raise _no_such_platform(repository, wanted)
                platform_manifest = repository.manifest(entry.digest)
            manifest = _parse(repository, platform_manifest)
            if not manifest.config:
                raise _no_such_platform(repository, wanted)
            self._download_blob(repository, manifest.config)
            if root.config and not _is_built_for(self.path(manifest.config.digest), wanted):
                raise _no_such_platform(repository, wanted)
            for layer in manifest.layers:
                self._download_blob(repository, layer)
            layers = tuple(layer.digest for layer in manifest.layers)
            variants[wanted.architecture] = Variant(
                manifest=self.keep(platform_manifest), config=manifest.config.digest, layers=layers
            )
        media_type = root.media_type or (MANIFESTS if root.config else INDEXES)[0]
        return BundledImage(
            root=self.keep(content), media_type=media_type, variants=variants, for_pods=for_pods
        )

    def _download_blob(self, repository: Repository, blob: _Descriptor) -> None:
        """Download a blob, unless it is there already."""
        path = self.path(blob.digest)
        with self._lock_for(blob.digest):
            if not path.exists():
                repository.download(blob.digest, blob.size, path.with_suffix(".part"))
                path.with_suffix(".part").rename(path)

    def _lock_for(self, digest: str) -> threading.Lock:
        with self._lock:
            return self._locks[digest]


def _parse_platform(text: str) -> _Platform:
    if not (found := re.fullmatch(r"linux/([a-z0-9]+)(?:/(v\d+))?", text)):
        raise InputError(f"{text!r} is not a platform", remedy="Write it as linux/amd64 or linux/arm64.")
    return _Platform(os="linux", architecture=found[1], variant=found[2] or "")


def _suits(offered: _Platform, wanted: _Platform) -> bool:
    """Return whether an image for the offered platform runs on the wanted one."""
    same = (offered.os, offered.architecture) == (wanted.os, wanted.architecture)
    if wanted.architecture == "arm":
        return same and offered.variant in ("", wanted.variant or "v7")
    return same and offered.variant in ("", "v1", "v8", wanted.variant)


def _is_built_for(config: Path, wanted: _Platform) -> bool:
    """Return whether an image's configuration file names the wanted platform."""
    try:
        return _suits(_Platform.model_validate_json(config.read_bytes()), wanted)
    except ValidationError:
        return False


def _parse(repository: Repository, content: bytes) -> _Document:
    try:
        return _Document.model_validate_json(content)
    except ValidationError:
        raise repository.failure(
            "the registry did not answer with an image manifest", "Check the registry and any proxy."
        ) from None


def _no_such_platform(repository: Repository, wanted: _Platform) -> KdeployError:
    remedy = "Check `--platform`, or name another image under `system_images`."
    return repository.failure(f"the image is not built for linux/{wanted.architecture}", remedy)
