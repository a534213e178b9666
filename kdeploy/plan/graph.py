"""Steps, and the steps that each waits for."""

from collections.abc import Mapping
from dataclasses import dataclass

from kdeploy.model.results import StepReport
from kdeploy.plan.actions import Action
from kdeploy.plan.scope import EVERYTHING, Scope


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    """An action on a node, or on the cluster. It can only need steps that were made before it."""

    node: str | None
    action: Action | None
    """None for a milestone, which only joins other steps and is never shown."""
    reason: str
    needs: tuple["Step", ...] = ()
    isolated: bool = False
    """Its failure stops the steps that need it, and no others."""

    def report(self) -> StepReport:
        assert self.action
        return StepReport(
            self.node, self.action.title, self.reason, impact=self.action.impact(self.node or "")
        )

    def __repr__(self) -> str:
        return f"<{self.node} {self.action.title if self.action else self.reason}>"


ByNode = Mapping[str, Step]
"""A step for each node, after which that node has come as far as a phase takes it."""


@dataclass(frozen=True)
class Plan:
    """What a command will do."""

    graph: tuple[Step, ...]
    """Every step stands after those that it needs."""
    held: tuple[str, ...] = ()
    """Changes that are wanted but not safe now."""
    left: tuple[Step, ...] = ()
    """Changes that are wanted, and that the user has asked to leave."""

    @property
    def steps(self) -> tuple[Step, ...]:
        """The graph without its milestones."""
        return tuple(step for step in self.graph if step.action)

    @property
    def reports(self) -> tuple[StepReport, ...]:
        return tuple(step.report() for step in self.steps)


class Graph:
    """Collects a plan's steps in order. A step that has been added never changes."""

    def __init__(self, scope: Scope = EVERYTHING) -> None:
        self._scope = scope
        self.steps: list[Step] = []
        self.held: list[str] = []
        self.left: list[Step] = []

    def covers(self, node: str) -> bool:
        """Whether the plan may have steps for a node."""
        return self._scope.covers(node)

    def add(
        self, node: str | None, action: Action, reason: str, *needs: Step | None, isolated: bool = False
    ) -> Step:
        """Add a step, or leave it for a later run if its node is outside the scope."""
        if node and not self.covers(node) and not action.ignores_limit:
            return self.leave(node, action, reason, *needs)
        self.steps.append(Step(node, action, reason, tuple(filter(None, needs)), isolated))
        return self.steps[-1]

    def leave(self, node: str | None, action: Action, reason: str, *needs: Step | None) -> Step:
        """Note a step that this run leaves out. A milestone takes its place, so that the others keep their order."""
        self.left.append(Step(node, action, reason))
        return self.milestone("left for a later run", *needs)

    def milestone(self, name: str, *needs: Step | None) -> Step:
        """Add a step that does nothing, and is done once all of `needs` are."""
        self.steps.append(Step(None, None, name, tuple(filter(None, needs))))
        return self.steps[-1]

    def everything_so_far(self) -> Step:
        """Add a milestone that needs every step."""
        return self.milestone("everything so far", *self.steps)

    def finish(self) -> Plan:
        return Plan(tuple(self.steps), tuple(self.held), tuple(self.left))
