"""What an operation reports while it runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from kdeploy.model.results import StepReport


@dataclass(frozen=True)
class Notice:
    """A message for the user, which may be a warning and may concern one node."""

    message: str
    node: str | None = None
    warning: bool = False


@dataclass(frozen=True)
class Planned:
    """A plan has been made, with these steps."""

    steps: tuple[StepReport, ...]


@dataclass(frozen=True)
class StepStarted:
    """A step has begun."""

    step: StepReport


@dataclass(frozen=True)
class Waiting:
    """A step has been waiting for a condition for a while. `status` says what was last seen."""

    node: str | None
    condition: str
    status: str


@dataclass(frozen=True)
class Pulling:
    """An image is on its way to a host. It comes at the start, at the end, and at most once a second between."""

    node: str
    image: str
    """The reference that is pulled, which may be a mirror's."""
    stage: Literal["downloading", "unpacking", "done", "failed"]
    received: int = 0
    """Compressed bytes so far, without the layers that the host had. A copy from a host tells only its end."""
    total: int | None = None
    """None until Docker has told the size of every layer."""

    @property
    def has_ended(self) -> bool:
        """Whether this is the pull's last event."""
        return self.stage in ("done", "failed")


@dataclass(frozen=True)
class StepFinished:
    """A step has ended. Its report says how."""

    step: StepReport


Event = Notice | Planned | StepStarted | Waiting | Pulling | StepFinished
Listener = Callable[[Event], None]
