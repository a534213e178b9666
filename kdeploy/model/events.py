"""What an operation reports while it runs."""

from collections.abc import Callable
from dataclasses import dataclass

from kdeploy.model.results import StepReport


@dataclass(frozen=True)
class Notice:
    message: str
    node: str | None = None
    warning: bool = False


@dataclass(frozen=True)
class Planned:
    steps: tuple[StepReport, ...]


@dataclass(frozen=True)
class StepStarted:
    step: StepReport


@dataclass(frozen=True)
class Waiting:
    """A condition has not held for a while; `status` says what was last seen."""

    node: str | None
    condition: str
    status: str


@dataclass(frozen=True)
class StepFinished:
    step: StepReport


Event = Notice | Planned | StepStarted | Waiting | StepFinished
Listener = Callable[[Event], None]
