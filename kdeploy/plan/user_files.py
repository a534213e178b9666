"""Plans the user's files: on each node, just ahead of the components that start there."""

from collections import defaultdict

from kdeploy.desired import layout
from kdeploy.desired.model import Setup
from kdeploy.plan import actions, drift
from kdeploy.plan.graph import Graph, Step
from kdeploy.plan.inputs import PlanInput
from kdeploy.plan.stages import Stages


class PlaceFiles(actions.Action):
    setup: Setup | None
    """None once the node is to have no files."""

    @property
    def title(self) -> str:
        return "configure files" if self.setup else "remove files"


def plan_files(graph: Graph, stages: Stages, given: PlanInput) -> None:
    """Call it once every component is planned."""
    starts: dict[str | None, list[Step]] = defaultdict(list)
    for step in graph.steps:
        if isinstance(step.action, actions.StartsContainer):
            starts[step.node].append(step)
    for name, spec in given.specs.items():
        host, wanted = given.observed.hosts[name], spec.setups.get(layout.FILES)
        if wanted:
            reason = found.reason if (found := drift.of_setup(wanted, host)) else None
        else:
            reason = "they are no longer configured" if drift.installed(layout.FILES, host) else None
        if not reason or name in given.desired.unlisted or (given.scope.membership_only and not starts[name]):
            continue
        step = graph.add(name, PlaceFiles(wanted), reason, isolated=not spec.record.is_critical)
        # A file that breaks its reader then reaches no second node.
        step.after(*(starts[name][0].needs if _all_restart(starts[name], given) else _claim(stages, name)))
        for start in starts[name]:
            start.after(step)


def _all_restart(starts: list[Step], given: PlanInput) -> bool:
    return bool(starts) and all(
        isinstance(step.action, actions.RunContainer)
        and given.observed.hosts[step.node or ""].runs(step.action.container.name)
        for step in starts
    )


def _claim(stages: Stages, name: str) -> list[Step]:
    """In a new cluster, the stage of that name includes the start of etcd."""
    claimed = stages.claimed[name]
    return list(claimed.needs) if isinstance(claimed.action, actions.FoundEtcd) else [claimed]
