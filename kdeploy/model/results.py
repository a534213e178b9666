"""What operations return."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from kdeploy.support.errors import KdeployError


class Status(StrEnum):
    """How far a step has come."""

    PLANNED = "planned"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    SKIPPED = "skipped"


MASK = "(secret)"


@dataclass(frozen=True)
class Difference:
    """A value that a step changes. None stands for an absent one, and `(secret)` for a secret."""

    path: str
    old: str | None
    new: str | None


@dataclass(frozen=True)
class Impact:
    """What a step disrupts: what it restarts, what it drains, and whether the API pauses."""

    restarts: tuple[str, ...] = ()
    drains: tuple[str, ...] = ()
    pauses_api: bool = False


@dataclass(frozen=True)
class StepReport:
    """One step of an operation, as plans and results show it."""

    node: str | None
    """None for a step that concerns the whole cluster."""
    action: str
    reason: str
    status: Status = Status.PLANNED
    seconds: float = 0.0
    started: float = 0.0
    """Seconds after the steps of its plan began."""
    critical: bool = False
    """The last step waited for it, directly or through others. Known only once the plan has run."""
    changes: tuple[Difference, ...] = ()
    """Only `plan` reads them."""
    impact: Impact = Impact()


@dataclass(frozen=True)
class Result:
    """The steps of an operation. A failed operation carries its own on the error, as `result`."""

    steps: tuple[StepReport, ...] = ()
    failed_nodes: tuple[str, ...] = ()
    kubeconfig: Path | None = None
    pending: tuple[str, ...] = ()
    """Add-ons that are applied but cannot run yet."""
    left: tuple[StepReport, ...] = field(default=(), kw_only=True)
    """What a limit, or `update_only`, leaves for a later run."""

    @property
    def changed(self) -> bool:
        """Whether any step ran, even one that failed."""
        return any(step.status in (Status.DONE, Status.FAILED) for step in self.steps)

    @property
    def critical_path(self) -> tuple[StepReport, ...]:
        """The chain of steps, each waiting for the one before, that decided how long a plan took."""
        return tuple(sorted((step for step in self.steps if step.critical), key=lambda step: step.started))

    def failing(self, error: KdeployError) -> KdeployError:
        """Attach this result to an error, and return the error."""
        error.result = self
        return error

    @contextmanager
    def on_errors(self) -> Iterator[None]:
        """Attach this result to any KdeployError that is raised inside the block."""
        try:
            yield
        except KdeployError as error:
            error.result = self
            raise
