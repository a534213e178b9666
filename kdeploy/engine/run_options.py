"""What the caller of any command provides."""

from collections.abc import Callable
from dataclasses import dataclass

from kdeploy.config import ClusterConfig, Problem
from kdeploy.model.bundle import Bundle
from kdeploy.model.events import Listener
from kdeploy.model.files import ClusterFiles

Confirm = Callable[[str], bool]


@dataclass(frozen=True)
class RunOptions:
    """A command's configuration, files and callbacks."""

    config: ClusterConfig
    files: ClusterFiles
    listener: Listener
    passphrase: str | None = None
    lock_timeout: float = 0
    bundle: Bundle | None = None
    """Where images come from instead of their registries."""
    warnings: tuple[Problem, ...] = ()
    """What reading the cluster file found."""
