"""The bundle: one tar file of blobs that are named by their SHA-256, with a catalogue of what they make up."""

import hashlib
import json
import tarfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from kdeploy.support.errors import InputError
from kdeploy.support.tar_stream import Archive, Member

CATALOGUE = "kdeploy-bundle.json"
CHECKSUM = f"{CATALOGUE}.sha256"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm"}

Digest = Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]


class Variant(BaseModel, frozen=True, defer_build=True):
    """An image for one platform."""

    manifest: Digest
    config: Digest
    layers: tuple[Digest, ...]

    @property
    def contents(self) -> tuple[str, ...]:
        """The blobs that the manifest lists."""
        return (self.config, *self.layers)


class BundledImage(BaseModel, frozen=True, defer_build=True):
    """One image in a bundle, with its platforms."""

    root: Digest
    """What the reference names: an index, or the only manifest."""
    media_type: str
    variants: dict[str, Variant]
    """By architecture."""
    for_pods: bool


class Catalogue(BaseModel, frozen=True, defer_build=True):
    """A bundle's table of contents."""

    format: Literal[1] = 1
    kubernetes_version: str
    images: dict[str, BundledImage]
    manifests: tuple[Digest, ...] = ()
    """Add-ons' manifests."""
    charts: dict[Annotated[str, Field(pattern=r"^chart-[0-9a-f]+\.tgz$")], Digest] = {}
    """Archives, by their name in the cache."""

    @property
    def digests(self) -> list[str]:
        """The digest of every blob that the bundle must hold."""
        variants = [variant for image in self.images.values() for variant in image.variants.values()]
        parts = (digest for v in variants for digest in (v.manifest, v.config, *v.layers))
        return sorted(
            {*self.manifests, *self.charts.values(), *(image.root for image in self.images.values()), *parts}
        )


def digest_of(content: bytes) -> str:
    """Return a blob's digest, as `sha256:HEX`."""
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def architecture_of(machine: str) -> str:
    """Return the registries' name for the architecture that `uname -m` prints."""
    return _ARCHITECTURES.get(machine, machine)


def pack(catalogue: Catalogue, blobs: Mapping[str, Path]) -> Archive:
    """Make a bundle's archive from its catalogue and the file of each blob, by digest."""
    text = catalogue.model_dump_json(indent=2).encode()
    checksum = f"{hashlib.sha256(text).hexdigest()}  {CATALOGUE}\n"
    members = [
        _file_member(_blob_name(digest), path, 0, path.stat().st_size) for digest, path in blobs.items()
    ]
    return Archive([Member.of(CATALOGUE, text), Member.of(CHECKSUM, checksum.encode()), *members])


class Bundle:
    """Reads a bundle file. Each blob is verified before its first use, and threads can share one instance."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._verified: set[str] = set()
        self._lock = threading.Lock()
        try:
            with tarfile.open(path, "r:") as tar:
                self._spans = {info.name: (info.offset_data, info.size) for info in tar if info.isfile()}
        except OSError as error:
            raise self._unusable_error(f"cannot be read: {error.strerror}") from None
        except tarfile.TarError as error:
            raise self._unusable_error(f"is truncated, compressed or not a bundle ({error})") from None
        if not {CATALOGUE, CHECKSUM} <= self._spans.keys():
            raise self._unusable_error("is not a bundle")
        text, checksum = (b"".join(self._member(name).read()) for name in (CATALOGUE, CHECKSUM))
        if not checksum.startswith(hashlib.sha256(text).hexdigest().encode()):
            raise self._unusable_error("is damaged: its catalogue does not match its checksum")
        try:
            self.catalogue = Catalogue.model_validate_json(text)
        except ValidationError:
            raise self._unusable_error("was made by a release of kdeploy that this one cannot read") from None

    def __contains__(self, reference: str) -> bool:
        return reference in self.catalogue.images

    @property
    def pod_images(self) -> list[str]:
        """The references of the images that go to the pods' runtime."""
        return [reference for reference, image in self.catalogue.images.items() if image.for_pods]

    def manifests(self) -> list[bytes]:
        """Return the content of each add-on manifest."""
        return [b"".join(self._blob(digest).read()) for digest in self.catalogue.manifests]

    def charts(self) -> dict[str, bytes]:
        """Return each chart's archive, by its name in the cache."""
        return {name: b"".join(self._blob(digest).read()) for name, digest in self.catalogue.charts.items()}

    def verify(self, references: Iterable[str], architecture: str) -> None:
        """Raise an error if one of these images is damaged, or is not there for the architecture."""
        for variant in (self._variant(reference, architecture) for reference in references):
            for digest in variant.contents:
                self._blob(digest)

    def for_docker(self, references: Iterable[str], architecture: str) -> Archive:
        """Return an archive of these images that `docker load` reads."""
        entries = []
        digests: list[str] = []
        for reference in references:
            variant = self._variant(reference, architecture)
            layers = [_blob_name(layer) for layer in variant.layers]
            entries.append({"Config": _blob_name(variant.config), "RepoTags": [reference], "Layers": layers})
            digests += variant.contents
        return Archive([Member.of("manifest.json", json.dumps(entries).encode()), *map(self._blob, digests)])

    def for_containerd(self, references: Iterable[str], architecture: str) -> Archive:
        """Return an archive of these images in the OCI layout.

        It keeps each index as it was, so that an image is found by its digest too.
        """
        entries, digests = [], []
        for reference in references:
            image, variant = self.catalogue.images[reference], self._variant(reference, architecture)
            root = {"mediaType": image.media_type, "digest": image.root, "size": self._blob(image.root).size}
            entries.append(root | {"annotations": {"io.containerd.image.name": runtime_name(reference)}})
            digests += [image.root, variant.manifest, *variant.contents]
        layout = Member.of("oci-layout", b'{"imageLayoutVersion": "1.0.0"}')
        index = Member.of("index.json", json.dumps({"schemaVersion": 2, "manifests": entries}).encode())
        return Archive([layout, index, *map(self._blob, digests)])

    def _variant(self, reference: str, architecture: str) -> Variant:
        if not (variant := self.catalogue.images[reference].variants.get(architecture)):
            raise InputError(
                f"{self.path} has no {reference} for linux/{architecture}",
                code="bad_bundle",
                remedy="Create the bundle again with `kdeploy images save`, "
                f"adding `--platform linux/{architecture}`.",
            )
        return variant

    def _member(self, name: str) -> Member:
        return _file_member(name, self.path, *self._spans[name])

    def _blob(self, digest: str) -> Member:
        """Return a blob as an archive member, and verify it if this is its first use."""
        if _blob_name(digest) not in self._spans:
            raise self._unusable_error(f"is damaged: {digest} is missing")
        member = self._member(_blob_name(digest))
        with self._lock:
            if digest not in self._verified:
                hasher = hashlib.sha256()
                for chunk in member.read():
                    hasher.update(chunk)
                if f"sha256:{hasher.hexdigest()}" != digest:
                    raise self._unusable_error(f"is damaged: {digest} does not match its checksum")
                self._verified.add(digest)
        return member

    def _unusable_error(self, problem: str) -> InputError:
        remedy = "Copy the bundle again, or create a new one with `kdeploy images save`."
        return InputError(f"{self.path} {problem}", code="bad_bundle", remedy=remedy)


def runtime_name(reference: str) -> str:
    """Return the name under which the pods' runtime stores an image.

    It drops a tag that comes with a digest.
    """
    name, at, digest = reference.partition("@")
    folder, slash, last = name.rpartition("/")
    return f"{folder}{slash}{last.partition(':')[0]}@{digest}" if at else reference


def _blob_name(digest: str) -> str:
    return f"blobs/{digest.replace(':', '/')}"


def _file_member(name: str, path: Path, offset: int, size: int) -> Member:
    """Make an archive member from `size` bytes of a file, starting at `offset`."""

    def read() -> Iterator[bytes]:
        with path.open("rb") as file:
            file.seek(offset)
            left = size
            while chunk := file.read(min(left, 1 << 20)):
                left -= len(chunk)
                yield chunk

    return Member(name, size, read)
