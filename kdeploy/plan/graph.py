"""Steps and what they wait for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter

from kdeploy.model.results import StepReport
from kdeploy.plan.actions import Action, SnapshotEtcd
from kdeploy.plan.scope import EVERYTHING, Scope


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    node: str | None
    action: Action | None
    """None for a milestone, which only joins other steps and is never shown."""
    reason: str
    needs: Sequence["Step"] = field(default_factory=list)
    isolated: bool = False
    """Its failure stops the steps that need it, and no others."""

    def after(self, *others: "Step | None") -> "Step":
        assert isinstance(self.needs, list), "nothing edits a finished plan"
        self.needs.extend(other for other in others if other)
        return self

    def report(self) -> StepReport:
        assert self.action
        return StepReport(
            self.node, self.action.title, self.reason, impact=self.action.impact(self.node or "")
        )

    def __repr__(self) -> str:
        return f"<{self.node} {self.action.title if self.action else self.reason}>"


@dataclass(frozen=True)
class Plan:
    graph: tuple[Step, ...]
    """Every step stands after those that it needs."""
    held: tuple[str, ...] = ()
    """Changes that are wanted but not safe now."""
    left: tuple[Step, ...] = ()
    """Changes that are wanted, and that the user has asked to leave."""

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(step for step in self.graph if step.action)

    @property
    def reports(self) -> tuple[StepReport, ...]:
        return tuple(step.report() for step in self.steps)


class Graph:
    def __init__(self, scope: Scope = EVERYTHING) -> None:
        self._scope = scope
        self.steps: list[Step] = []
        self.held: list[str] = []
        self.left: list[Step] = []

    def add(
        self, node: str | None, action: Action, reason: str, *needs: Step | None, isolated: bool = False
    ) -> Step:
        if node and not self._scope.covers(node) and not isinstance(action, SnapshotEtcd):
            return self.leave(node, action, reason, *needs)
        self.steps.append(Step(node, action, reason, isolated=isolated).after(*needs))
        return self.steps[-1]

    def leave(self, node: str | None, action: Action, reason: str, *needs: Step | None) -> Step:
        """A milestone takes the step's place, so that the others keep their order."""
        self.left.append(Step(node, action, reason))
        return self.milestone("left for a later run", *needs)

    def milestone(self, name: str, *needs: Step | None) -> Step:
        self.steps.append(Step(None, None, name).after(*needs))
        return self.steps[-1]

    def finish(self) -> Plan:
        order = TopologicalSorter({step: step.needs for step in self.steps}).static_order()
        for step in self.steps:
            object.__setattr__(step, "needs", tuple(step.needs))
        return Plan(tuple(order), tuple(self.held), tuple(self.left))
