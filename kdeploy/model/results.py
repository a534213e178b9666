"""What operations return."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from kdeploy.support.errors import KdeployError


class Status(StrEnum):
    PLANNED = "planned"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class StepReport:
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


@dataclass(frozen=True)
class Result:
    """The steps of an operation. A failed operation carries its own on the error, as `result`."""

    steps: tuple[StepReport, ...] = ()
    failed_nodes: tuple[str, ...] = ()
    kubeconfig: Path | None = None
    pending: tuple[str, ...] = ()
    """Add-ons that are applied but cannot run yet."""

    @property
    def changed(self) -> bool:
        return any(step.status in (Status.DONE, Status.FAILED) for step in self.steps)

    @property
    def critical_path(self) -> tuple[StepReport, ...]:
        """The chain of steps, each waiting for the one before, that decided how long a plan took."""
        return tuple(sorted((step for step in self.steps if step.critical), key=lambda step: step.started))

    def failing(self, error: KdeployError) -> KdeployError:
        error.result = self
        return error

    @contextmanager
    def on_errors(self) -> Iterator[None]:
        """An error that is raised inside carries this result."""
        try:
            yield
        except KdeployError as error:
            error.result = self
            raise
