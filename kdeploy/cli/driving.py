"""What the commands that work on a cluster have in common."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

from kdeploy.cli.progress import CLUSTER, progress, step_keys
from kdeploy.cli.reporting import Report, table
from kdeploy.cluster import Cluster
from kdeploy.errors import KdeployError
from kdeploy.events import Event, Listener
from kdeploy.results import Result, Status


@contextmanager
def driving(
    config: Path,
    *,
    strict: bool = False,
    agent: bool = False,
    lock_timeout: float = 0,
    ask: bool = True,
    watcher: Listener | None = None,
) -> Iterator[Cluster]:
    """A cluster that shows its progress, and asks its questions only on a terminal."""
    confirm = _ask if ask and sys.stdin and sys.stdin.isatty() and sys.stderr.isatty() else None
    with progress() as show:

        def listener(event: Event) -> None:
            show(event)
            if watcher:
                watcher(event)

        yield Cluster(
            config,
            on_event=listener,
            confirm=confirm,
            strict=strict,
            ssh_agent_auth=agent,
            lock_timeout=lock_timeout,
        )


def report_steps(report: Report, operation: Callable[[], Result], *, ran: bool = True) -> Result:
    """Runs an operation, and puts its steps in the report whether it succeeds or not."""
    result = Result()
    try:
        result = operation()
    except KdeployError as error:
        result = error.result or Result(failed_nodes=(error.node,) if error.node else ())
        raise
    finally:
        report.add(steps=[step_keys(step, ran=ran) for step in result.steps])
        if ran:
            report.add(
                changed=result.changed,
                kubeconfig=result.kubeconfig,
                failed_nodes=result.failed_nodes,
                pending=result.pending,
            )
        elif result.steps:
            report.say(_table(result))
    return result


def count_done(result: Result) -> str:
    done = sum(step.status is Status.DONE for step in result.steps)
    return f"{done} step{'' if done == 1 else 's'} done" if done else "nothing changed"


def _table(result: Result) -> str:
    return table(
        [("NODE", "ACTION", "REASON"), *((s.node or CLUSTER, s.action, s.reason) for s in result.steps)]
    )


def _ask(question: str) -> bool:
    return typer.confirm(question, err=True)
