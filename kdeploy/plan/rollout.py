"""The one order in which nodes are disturbed, for `up`, rotations, `restart`, `reboot` and a takeover."""

from collections.abc import Callable, Collection, Iterable

from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.plan.graph import Graph, Step
from kdeploy.state.model import NodeRecord

Turn = Callable[[str, Step | None], Step]
"""Adds the named node's steps after the given one, and returns the step that ends with the node proven."""
LEADER_NOTE = "; the current leader restarts too, so that this instance can be tested as leader"


def roll_out(
    graph: Graph,
    nodes: Iterable[NodeRecord],
    turn: Turn,
    after: Step | None = None,
    *,
    batch: int = 1,
    unfinished: Collection[str] = (),
) -> Step:
    """Give each node its turn, and return the step after the last.

    Nodes whose turn an earlier run left `unfinished` come first. Then etcd and control-plane nodes go one at a
    time, and then workers, up to `batch` at a time. The first node always goes alone, to prove the change.
    """
    ordered = sorted(nodes, key=lambda record: (record.name not in unfinished, not record.is_critical))
    workers: list[Step] = []
    for index, record in enumerate(ordered):
        if record.is_critical or index == 0:
            after = turn(record.name, graph.milestone("batch done", *workers) if workers else after)
            workers = []
        else:
            workers.append(turn(record.name, after if len(workers) < batch else workers[-batch]))
    return graph.milestone("rolled out", after, *workers)


def pauses_api(component: str, copies: int) -> bool:
    """Whether the API stops while one of a component's copies does."""
    return copies < COMPONENTS[component].copies_for_no_outage


def outage_note(component: str, copies: int) -> str:
    """Return the end of a step's reason that warns of an outage, or empty text if there is none."""
    note = f"; the API will be down for a few seconds, because too few nodes run {component}"
    return note if pauses_api(component, copies) else ""
