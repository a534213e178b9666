import pytest

from kdeploy.model.observed import Identity
from kdeploy.support.errors import RefusedError
from tests.unit.plan.world import World, config_for

THREE = {"n1": "ecw", "n2": "ecw", "n3": "ecw"}


@pytest.fixture
def world():
    world = World()
    world.converge(config_for(THREE | {"n4": "w"}))
    return world


def titles(plan, *words):
    return [
        (step.node, step.action.title)
        for step in plan.steps
        if any(word in step.action.title for word in words)
    ]


def test_removing_a_worker_touches_only_routes_elsewhere(world):
    elsewhere = {
        step.action.title for step in world.plan(config_for(THREE)).steps if step.node not in (None, "n4")
    }
    assert elsewhere == {"configure host"}


def test_dead_members_leave_before_new_ones_join_and_live_ones_after(world):
    world.machines["n1"].up = False
    plan = world.plan(config_for({"n3": "ecw", "n4": "w", "n5": "ecw", "n6": "ecw"}))
    assert titles(plan, "join", "leave") == [
        ("n1", "leave etcd"),
        ("n5", "join etcd"),
        ("n6", "join etcd"),
        ("n2", "leave etcd"),
    ]
    assert len(titles(plan, "snapshot")) >= 4


def test_losing_quorum_is_refused_and_names_the_way_out(world):
    world.machines["n1"].up = False
    with pytest.raises(RefusedError, match="etcd recover") as refusal:
        world.plan(config_for({"n1": "ecw", "n2": "ecw", "n4": "w"}))
    assert refusal.value.code == "quorum"


def test_a_dead_control_plane_host_holds_restarts_but_not_additions(world):
    world.machines["n1"].up = False
    plan = world.plan(
        config_for(THREE | {"n4": "w", "n5": "w"}, services={"kubelet": {"extra_args": {"v": "2"}}})
    )
    assert titles(plan, "start kubelet", "replace") == [("n5", "start kubelet")]
    assert "restarting kubelet on n2" in plan.held


def test_nothing_is_removed_while_a_new_entry_does_not_answer(world):
    world.machines["n9"].up = False
    assert world.plan(config_for(THREE | {"n9": "w"})).steps == ()


def test_restarting_a_lone_member_is_called_an_outage():
    world = World()
    world.converge(config_for({"n1": "ecw"}))
    plan = world.plan(
        config_for({"n1": "ecw"}, services={"etcd": {"snapshot": False, "extra_args": {"x": "1"}}})
    )
    assert "the API will be down" in next(
        step.reason for step in plan.steps if step.action.title == "replace etcd"
    )


def test_a_leaving_nodes_address_that_another_machine_has_taken_is_not_cleaned(world):
    world.machines["n4"].identity = Identity("another cluster", "another host")
    assert titles(world.plan(config_for(THREE)), "clean", "forget") == [("n4", "forget node")]
