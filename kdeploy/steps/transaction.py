"""Ends a node's transaction: commits it, or rolls it back.

The rollback copies are on the host, so any later run can do either. A container's copy is the stopped container
NAME-previous with its folder. A set-up's is a folder with its files and a script that puts them back.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from kdeploy.clients.host import Host
from kdeploy.desired import layout
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.desired.model import Container, NodeSpec
from kdeploy.plan.actions import Commit
from kdeploy.steps import containers, drain, health
from kdeploy.steps.context import Context
from kdeploy.steps.pod_trial import PodTrial
from kdeploy.support.errors import KdeployError, TransientError
from kdeploy.support.templating import render


@dataclass
class Rollback:
    """What came of rolling a node back."""

    has_settings: bool = False
    """Set-ups, or the user's files, were put back."""
    containers: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @property
    def lines(self) -> list[str]:
        """Sentences for the user. There are none if the node had no open transaction."""
        lines = ["The previous settings are back."] if self.has_settings else []
        if len(self.containers) == 1:
            lines.append("The previous container is back and healthy.")
        elif self.containers:
            lines.append(f"The previous containers are back and healthy: {', '.join(self.containers)}.")
        return [*lines, *self.problems]


def commit(context: Context, node: str, action: Commit) -> None:
    """Delete the parts' rollback copies, which may hold secrets. One script does it, so that all go or none."""
    copies = [layout.previous(part) for part in action.parts]
    script = render(
        "host/commit.sh.j2",
        containers=[layout.previous(part) for part in action.parts if part in COMPONENTS],
        folders=[layout.directory(copy) for copy in copies],
    )
    context.host(node).root.run(script)


@contextmanager
def rolling_back_on_failure(
    context: Context, node: str, spec: NodeSpec | None, trial: PodTrial | None = None
) -> Iterator[None]:
    """Roll the node back if the block fails, and add the outcome to the error. Without a `spec`, do nothing.

    After a passing fault everything stays, as the step is tried again and finds the copies where they were put.
    """
    try:
        yield
    except KdeployError as error:
        if spec and not isinstance(error, TransientError):
            rollback = roll_back(context, node, spec)
            error.message = "\n".join((error.message, *rollback.lines))
            if trial and rollback.lines and not rollback.problems:
                trial.blame(error)
        raise


def roll_back(context: Context, node: str, spec: NodeSpec) -> Rollback:
    """Put back every part of a node that has a rollback copy, and lift kdeploy's cordon.

    Files and set-ups go first, as the old containers need them. A part that fails does not stop the others.
    """
    rollback, host = Rollback(), context.host(node)
    with context.rollback_lock(node):
        context.rolled_back.add(node)
        try:
            wanted = (spec.containers[name] for name in COMPONENTS if name in spec.containers)
            replaced = [c for c in wanted if containers.inspect(host, layout.previous(c.name))]
            staying = [c for c in replaced if _must_stay(context, node, c, rollback)]
        except KdeployError as error:
            return Rollback(problems=[f"The node could not be rolled back: {_cause(error)}"])
        _roll_back_setups(host, rollback, keep_files=any(container.reads for container in staying))
        for container in (container for container in replaced if container not in staying):
            try:
                _roll_back_container(context, node, container)
            except KdeployError as error:
                rollback.problems.append(
                    f"Rolling back to the previous {container.name} failed too: {_cause(error)}"
                )
            else:
                rollback.containers.append(container.name)
    drain.try_to_uncordon(context, node)
    return rollback


def _must_stay(context: Context, node: str, container: Container, rollback: Rollback) -> bool:
    """Whether a new container cannot be rolled back. The reason is added to `rollback`."""
    name, behaviour = container.name, context.behaviours[container.name]
    if reason := behaviour.why_no_rollback(context, node):
        containers.remove(context.host(node), layout.previous(name))
        context.host(node).root.run(f"rm -rf {layout.directory(layout.previous(name))}")
        rollback.problems.append(f"{name} was not rolled back: {reason}.")
        return True

    def works_on(other: str) -> bool:
        return other in context.hosts and context.clients.is_healthy(other, container.probe)

    # One that works is rolled back only over another part's failure, which must not cost the cluster its API.
    others = [other for other in behaviour.nodes_with_copies(context) if other != node]
    if others and works_on(node) and (down := next((other for other in others if not works_on(other)), None)):
        rollback.problems.append(
            f"The new {name} was not rolled back, because it works and the one on {down} does not."
        )
        return True
    return False


def _roll_back_setups(host: Host, rollback: Rollback, *, keep_files: bool) -> None:
    kept = layout.rollback_script(layout.FILES) if keep_files else ""
    script = render("host/roll-back-setups.sh.j2", scripts=layout.rollback_script("*"), kept=kept)
    try:
        rollback.has_settings = bool(host.root.run(script))
    except KdeployError as error:
        rollback.problems.append(f"Rolling back to the previous settings failed too: {_cause(error)}")


def _roll_back_container(context: Context, node: str, container: Container) -> None:
    host, name = context.host(node), container.name
    behaviour, previous = context.behaviours[name], layout.previous(name)
    files, copy = layout.directory(name), layout.directory(previous)
    with suppress(KdeployError):  # it may be past handing anything over
        behaviour.hand_over(context, node)
    with behaviour.while_stopping(context, node):
        containers.remove(host, name, behaviour.stop_seconds)
    host.root.run(f"if [ -d {copy} ]; then rm -rf {files}; mv {copy} {files}; fi")
    containers.rename(host, previous, name, restart="always")
    containers.start(host, name)
    health.wait_working(context, node, container, insist=True, after_charts=False)


def _cause(error: KdeployError) -> str:
    return error.message.splitlines()[0]
