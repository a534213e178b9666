"""Where a `Cluster` gets its configuration: a file, a pipe, or a script's mapping or model."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from kdeploy.model.files import STANDARD_INPUT, ClusterFiles
from kdeploy.support.text_files import UnreadableError, decode, read_limited, read_text_file

if TYPE_CHECKING:
    from kdeploy.config import ClusterConfig, Reading
    from kdeploy.config.reader import Check


@dataclass(frozen=True)
class ConfigSource:
    files: ClusterFiles
    given: "ClusterConfig | Mapping[str, Any] | None" = None
    strict: bool = False
    ssh_agent_auth: bool = False

    def read(self, also: "Check | None" = None) -> "Reading":
        """Read the configuration afresh. `also` adds a check."""
        from kdeploy.config import reader

        settings: dict[str, Any] = {
            "strict": self.strict,
            "ssh_agent_auth": self.ssh_agent_auth,
            "also": also,
        }
        if self.given is not None:
            return reader.read_given(self.given, self.files.folder, **settings)
        if not self.files.is_piped:
            return reader.read(self.files.config, **settings)
        try:
            return reader.read_text(self._piped_text, folder=self.files.folder, **settings)
        except UnreadableError as failure:
            return reader.unreadable(failure)

    @cached_property
    def _piped_text(self) -> str:
        """What the pipe held. It can be read only once."""
        if self.files.config != STANDARD_INPUT:
            text = read_text_file(self.files.config)
        elif sys.stdin and not sys.stdin.isatty():
            text = decode(read_limited(sys.stdin.buffer))
        else:
            raise UnreadableError("is not a pipe; run this as `COMMAND | kdeploy ... --config -`")
        if not text.strip():
            raise UnreadableError("is empty; the command that writes to the pipe may have failed")
        return text
