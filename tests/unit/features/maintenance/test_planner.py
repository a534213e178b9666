"""The order of a round of reboots, and its record."""

from graphlib import TopologicalSorter

import pytest

from kdeploy.features.maintenance import planner
from kdeploy.features.maintenance.reboot_record import Round, with_node
from tests.unit.plan.world import World, config_for

ROLES = {"n1": "w", "n2": "ecw", "n3": "e", "n4": "ec", "n5": "w", "n6": "w", "n7": "w"}


@pytest.fixture(scope="module")
def given():
    return World().given(config_for(ROLES))


def waves(plan, title="reboot"):
    """The nodes that take such a step together, if every step takes as long as any other."""
    order, found = TopologicalSorter({step: step.needs for step in plan.graph}), []
    order.prepare()
    while ready := order.get_ready():
        found.append(sorted(step.node for step in ready if step.action and step.action.title == title))
        order.done(*ready)
    return [wave for wave in found if wave]


def reboots(given, nodes, begun=()):
    return planner.plan_reboots(given.specs, nodes, begun, planner.RebootRequest(command="true"), "run", 2)


def test_members_go_singly_and_workers_in_batches(given):
    assert waves(reboots(given, list(ROLES))) == [["n2"], ["n3"], ["n4"], ["n1", "n5"], ["n6", "n7"]]
    assert waves(reboots(given, ["n1", "n5", "n6"])) == [["n1"], ["n5", "n6"]]


def test_a_node_that_was_under_way_finishes_first_and_runs_no_command_twice(given):
    plan = reboots(given, ["n2", "n3"], begun=["n3"])
    assert [(step.node, step.action.title) for step in plan.steps][:4] == [
        ("n3", "reboot"),
        ("n3", "prove node"),
        ("n3", "uncordon"),
        ("n2", "drain"),
    ]


def test_the_record_ends_with_its_last_node_and_forgets_a_removed_one(given):
    state = with_node(Round.new("asked", ["n1", "n5"], None).recorded_in(given.state), "n1", "boot")
    assert Round.new("other", ["n6"], Round.of(state)).waiting == {"n6": "", "n1": "boot"}
    assert Round.of(state.but(nodes=state.nodes[1:])).waiting == {"n5": ""}
    assert with_node(with_node(state, "n1", None), "n5", None).intent is None


def test_runtimes_restart_in_the_order_of_a_reboot(given):
    plan = planner.plan_runtime_restarts(given.specs, list(ROLES), 2)
    assert waves(plan, "restart runtime") == waves(reboots(given, list(ROLES)))
