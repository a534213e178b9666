"""What an operation reports while it runs."""

from collections.abc import Callable
from dataclasses import dataclass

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
class StepFinished:
    """A step has ended. Its report says how."""

    step: StepReport


Event = Notice | Planned | StepStarted | Waiting | StepFinished
Listener = Callable[[Event], None]
