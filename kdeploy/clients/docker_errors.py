"""The Docker errors that callers act on. Importing them does not load the Docker SDK."""

from kdeploy.support.errors import KdeployError


class DockerNotFoundError(KdeployError):
    """No such container, image or path."""

    default_code = "docker_not_found"


class DockerConflictError(KdeployError):
    """A name is taken, or the container is in the wrong state for the call."""

    default_code = "docker_conflict"
