"""The local files that belong to one cluster."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kdeploy.support.errors import InputError

STANDARD_INPUT = Path("-")
_DESCRIPTOR_FOLDERS = (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))


@dataclass(frozen=True)
class ClusterFiles:
    config: Path
    named_state: Path | None = None
    """The state file, if the user has put it elsewhere."""
    is_given: bool = False
    """A script has passed the configuration itself, and `config` only says where the other files go."""

    @cached_property
    def is_piped(self) -> bool:
        """Whether `config` can be read only once, and has no folder in which to keep anything."""
        is_descriptor = self.config == STANDARD_INPUT or self.config.parent in _DESCRIPTOR_FOLDERS
        try:
            return is_descriptor or self.config.is_fifo()
        except OSError:  # reading it says why
            return False

    @property
    def has_file(self) -> bool:
        """Whether the configuration is in a file that the next run will read too."""
        return not (self.is_given or self.is_piped)

    @property
    def label(self) -> str:
        """What messages call the configuration."""
        if self.is_given:
            return "the given config"
        return "standard input" if self.config == STANDARD_INPUT else str(self.config)

    @property
    def folder(self) -> Path:
        """Where the configuration's relative paths start."""
        return Path() if self.is_piped else self.config.parent

    @property
    def state(self) -> Path:
        if not (path := self.named_state):
            return self._beside(".kdstate")
        if os.path.isdir(path) or path == STANDARD_INPUT or path.absolute() == self.config.absolute():  # noqa: PTH112
            raise InputError(
                f"{path} cannot be the state file",
                remedy="Give --state a file of its own, such as prod.kdstate.",
            )
        return path

    @property
    def applied(self) -> Path:
        """Where `state recover` offers the applied configuration, if the cluster file would undo it."""
        return self._beside(".applied.yml")

    @property
    def rke_state(self) -> Path:
        return self._beside(".rkestate")

    @property
    def certificates(self) -> Path:
        return self._beside("_certs")

    @property
    def kubeconfig(self) -> Path:
        return self.namesake.with_name(f"kube_config_{self.namesake.name}")

    @property
    def namesake(self) -> Path:
        """The path that the other files are named after: the cluster file, or for a pipe one beside the state."""
        if not self.is_piped:
            return self.config
        if not self.named_state:
            raise InputError(
                f"the configuration comes from a pipe ({self.label}), so there is no default location for "
                "the state file",
                remedy="Set the state file with --state FILE or KDEPLOY_STATE, and use the same file for "
                "every command.",
            )
        return self.state.with_name(f"{self.state.stem}.yml")

    def _beside(self, ending: str) -> Path:
        return self.namesake.with_name(self.namesake.stem + ending)
