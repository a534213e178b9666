"""Unpacks an image archive into a store: an OCI layout, the output of `docker save`, or a kdeploy bundle."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kdeploy.lab import cache
from kdeploy.lab.layers import digest
from kdeploy.lab.machine import Progress, run
from kdeploy.lab.store import Repository
from kdeploy.support.errors import InputError, KdeployError
from kdeploy.support.image_reference import ImageReference

_BUNDLE = "kdeploy-bundle.json"
_NAME_ANNOTATIONS = ("io.containerd.image.name", "org.opencontainers.image.ref.name")
# Both become paths in the store.
_REPOSITORY = re.compile(r"[a-z0-9][a-z0-9._-]*(/[a-z0-9][a-z0-9._-]*)*")
_TAG = re.compile(r"(\w[\w.-]*)?", re.ASCII)


@dataclass(frozen=True)
class Unpacked:
    """The store that an archive was unpacked into, and the images in it."""

    store: Path
    images: list[ImageReference]
    manifests: list[Path]
    """The add-ons' manifests that a bundle carries."""


def unpack(archive: Path, progress: Progress) -> Unpacked:
    """Unpack an archive into a store in the cache, unless that has been done.

    Raises InputError for a bad one.
    """

    def build(target: Path) -> None:
        progress(f"Reading {archive}")
        (tree := target / "tree").mkdir()
        try:
            run("tar", "--extract", "--no-same-owner", "--file", archive, "--directory", tree)
            names = [str(image) for image in _Reader(tree, target).images()]
        except KdeployError as error:
            raise _unusable(archive, "it is cut short, or no tar file") from error
        except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError) as error:
            cause = f"it lacks {Path(error.filename).name}" if isinstance(error, OSError) else str(error)
            raise _unusable(archive, cause) from error
        if not names:
            raise _unusable(archive, "no image in it has a name")
        cache.delete(tree)
        (target / "images.json").write_text(json.dumps(names))

    details = archive.stat()
    recipe = [archive, details.st_size, details.st_mtime_ns, Path(__file__).read_text()]
    store = cache.cached("archive", recipe, build)
    names = json.loads((store / "images.json").read_text())
    return Unpacked(store, list(map(ImageReference.parse, names)), sorted(store.glob("*.yaml")))


def _unusable(archive: Path, cause: str) -> InputError:
    return InputError(
        f"{archive} is not a usable image archive: {cause}",
        code="bad_bundle",
        remedy="Make it again with `docker save NAME:TAG` or `kdeploy images save`, or move it out of the folder.",
    )


class _Reader:
    """Copies the images of an extracted archive into a store."""

    def __init__(self, tree: Path, store: Path) -> None:
        self._tree, self._store = tree, store

    def images(self) -> Iterator[ImageReference]:
        """Tell the archive's format, copy each named image into the store, and yield its name."""
        if (self._tree / _BUNDLE).exists():
            return self._from_bundle()
        return (
            self._from_docker_save() if (self._tree / "manifest.json").exists() else self._from_oci_layout()
        )

    def _from_bundle(self) -> Iterator[ImageReference]:
        contents = self._json(_BUNDLE)
        for number, name in enumerate(contents["manifests"]):
            (self._store / f"{number}.yaml").write_bytes(self._blob(name))
        for name, image in contents["images"].items():
            yield self._import_image(name, image["root"])

    def _from_oci_layout(self) -> Iterator[ImageReference]:
        for entry in self._json("index.json")["manifests"]:
            names = (entry.get("annotations", {}).get(key, "") for key in _NAME_ANNOTATIONS)
            # The second annotation may hold a tag alone.
            if name := next((name for name in names if "/" in name or ":" in name), None):
                yield self._import_image(name, entry["digest"])

    def _from_docker_save(self) -> Iterator[ImageReference]:
        for entry in self._json("manifest.json"):
            for name in entry.get("RepoTags") or ():
                image, repository = self._repository_for(name)
                manifest = repository.add_image(self._read(entry["Config"]), map(self._read, entry["Layers"]))
                repository.tag(image.tag, manifest["digest"])
                yield image

    def _import_image(self, name: str, root: str) -> ImageReference:
        """Copy an image and tag it.

        Every document stays as it is, so that the image is found by its digest too.
        """
        image, repository = self._repository_for(name)
        self._copy(repository, root)
        if image.tag:
            repository.tag(image.tag, root)
        return image

    def _copy(self, repository: Repository, manifest: str) -> None:
        """Copy a manifest with its blobs, or an index with each platform that the archive has."""
        document = json.loads(content := self._blob(manifest))
        for platform in document.get("manifests", ()):
            if (self._tree / _blob_name(platform["digest"])).exists():  # an archive has only some platforms
                self._copy(repository, platform["digest"])
        for part in (document["config"], *document["layers"]) if "layers" in document else ():
            repository.add_blob(self._blob(part["digest"]))
        repository.add_manifest(content)

    def _repository_for(self, name: str) -> tuple[ImageReference, Repository]:
        """Validate an image's name, and return it with its repository in the store."""
        image = ImageReference.parse(name)
        if not (_REPOSITORY.fullmatch(image.repository) and _TAG.fullmatch(image.tag)):
            raise ValueError(f"{name!r} is not an image's name")
        return image, Repository(self._store, image.repository)

    def _blob(self, name: str) -> bytes:
        """Read a blob, and verify its digest."""
        if digest(content := self._read(_blob_name(name))) != name:
            raise ValueError(f"{name} does not match its checksum")
        return content

    def _json(self, name: str) -> Any:
        return json.loads(self._read(name))

    def _read(self, name: str) -> bytes:
        """Read one of the archive's files. A name that leads outside the archive is refused."""
        if not (path := (self._tree / name).resolve()).is_relative_to(self._tree):
            raise ValueError(f"{name} lies outside it")
        return path.read_bytes()


def _blob_name(name: str) -> str:
    return f"blobs/{name.replace(':', '/')}"
