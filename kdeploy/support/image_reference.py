"""Container image names, spelled out the way Docker and containerd read them."""

from collections.abc import Container
from dataclasses import dataclass, replace

DOCKER_HUB = "docker.io"


@dataclass(frozen=True)
class ImageReference:
    """An image's name, split into registry, repository, tag and digest."""

    registry: str
    repository: str
    tag: str = ""
    digest: str = ""

    @classmethod
    def parse(cls, text: str) -> "ImageReference":
        """Parse an image's name, and fill in Docker's defaults: Docker Hub, `library/` and `latest`."""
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
        """The registry and repository, without tag or digest."""
        return f"{self.registry}/{self.repository}"

    def __str__(self) -> str:
        return self.name + (f":{self.tag}" if self.tag else "") + (f"@{self.digest}" if self.digest else "")

    def moved_to(self, location: str) -> "ImageReference":
        """Return the same image under another registry, given as `host[:port][/path]`."""
        registry, _, prefix = location.strip("/").partition("/")
        repository = f"{prefix}/{self.repository}" if prefix else self.repository
        return ImageReference(registry, repository, self.tag, self.digest)


def is_listed(reference: str, listed: Container[str]) -> bool:
    """Return whether an image is among an image store's full names. Stores list a digest without its tag."""
    image = ImageReference.parse(reference)
    return str(image) in listed or (bool(image.digest) and str(replace(image, tag="")) in listed)
