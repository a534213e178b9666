"""What the commands that work on a cluster have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import typer

from kdeploy.api.cluster import Cluster
from kdeploy.cli.options import DEFAULT_CONFIG, AgentAuth, ConfigPath, LockTimeout, StatePath, Strict
from kdeploy.cli.plan_display import as_markdown, as_text
from kdeploy.cli.progress import planned_keys, progress, step_keys
from kdeploy.cli.reporting import Report, on_terminal
from kdeploy.model.events import Event, Listener
from kdeploy.model.results import Result, Status
from kdeploy.support.errors import KdeployError, counted

AnyResult = TypeVar("AnyResult", bound=Result)


@dataclass
class Run(Report):
    config: ConfigPath = DEFAULT_CONFIG
    state: StatePath = None
    strict: Strict = False
    agent: AgentAuth = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._progress = progress()
        self.listeners: list[Listener] = [self._progress]
        self.may_ask = on_terminal()

    @cached_property
    def cluster(self) -> Cluster:
        return Cluster(
            self.config,
            state=self.state,
            on_event=self._tell,
            confirm=_ask if self.may_ask else None,
            strict=self.strict,
            ssh_agent_auth=self.agent,
            lock_timeout=self.lock_timeout if isinstance(self, LockingRun) else 0,
        )

    def steps(
        self, operation: Callable[[], AnyResult], *, ran: bool = True, markdown: bool = False
    ) -> AnyResult:
        """Run an operation, and put its steps in the report whether it succeeds or not."""
        result = Result()
        try:
            with self._progress:
                result = returned = operation()
        except KdeployError as error:
            result = error.result or Result(failed_nodes=(error.node,) if error.node else ())
            raise
        finally:
            self.add(
                steps=[step_keys(step, ran=True) if ran else planned_keys(step) for step in result.steps]
            )
            self.add(left=[step_keys(step, ran=False) for step in result.left])
            if ran:
                self.add(changed=result.changed, kubeconfig=result.kubeconfig)
                self.add(failed_nodes=result.failed_nodes, pending=result.pending)
            elif result.steps:
                self.say(as_markdown(result.steps, result.left) if markdown else as_text(result.steps))
        return returned

    def _tell(self, event: Event) -> None:
        for listener in self.listeners:
            listener(event)


@dataclass
class LockingRun(Run):
    lock_timeout: LockTimeout = 0


def count_done(result: Result) -> str:
    done = sum(step.status is Status.DONE for step in result.steps)
    return f"{counted(done, 'step')} done" if done else "nothing changed"


def _ask(question: str) -> bool:
    return typer.confirm(question, err=True)
