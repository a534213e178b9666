"""Container image names, spelled out the way Docker and containerd read them."""

from collections.abc import Container
from dataclasses import dataclass, replace

DOCKER_HUB = "docker.io"


@dataclass(frozen=True)
class ImageReference:
    registry: str
    repository: str
    tag: str = ""
    digest: str = ""

    @classmethod
    def parse(cls, text: str) -> "ImageReference":
        name, _, digest = text.partition("@")
        first, slash, rest = name.partition("/")
        has_registry = bool(slash) and ("." in first or ":" in first or first == "localhost")
        registry, path = (first, rest) if has_registry else (DOCKER_HUB, name)
        repository, _, tag = path.partition(":")
        if registry == "index.docker.io":
            registry = DOCKER_HUB
        if registry == DOCKER_HUB and "/" not in repository:
            repository = f"library/{repository}"
        return cls(registry, repository, tag or ("" if digest else "latest"), digest)

    @property
    def name(self) -> str:
        return f"{self.registry}/{self.repository}"

    def __str__(self) -> str:
        return self.name + (f":{self.tag}" if self.tag else "") + (f"@{self.digest}" if self.digest else "")

    def moved_to(self, location: str) -> "ImageReference":
        """The same image under another registry, given as `host[:port][/path]`."""
        registry, _, prefix = location.strip("/").partition("/")
        repository = f"{prefix}/{self.repository}" if prefix else self.repository
        return ImageReference(registry, repository, self.tag, self.digest)


def is_listed(reference: str, listed: Container[str]) -> bool:
    """Whether an image is among a store's full names. Stores list a digest without the tag beside it."""
    image = ImageReference.parse(reference)
    return str(image) in listed or (bool(image.digest) and str(replace(image, tag="")) in listed)
