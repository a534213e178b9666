import pytest

from kdeploy.desired.components.etcd import seed_flags
from kdeploy.desired.layout import DataPaths
from kdeploy.model.observed import Identity
from kdeploy.plan import actions
from kdeploy.support.errors import RefusedError
from tests.unit.plan.test_properties import ancestors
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


def test_a_new_clusters_etcd_waits_for_each_image_once_and_not_for_every_worker():
    roles = {"n1": "ec", "n2": "w", "n3": "w", "n4": "w"}
    plan = World().plan(config_for(roles))

    def pulls_before(node, title):
        [step] = (step for step in plan.steps if (step.node, step.action.title) == (node, title))
        return [s for s in ancestors(plan)[step] if isinstance(s.action, actions.PullImages)]

    first = pulls_before("n1", "start etcd")
    assert {step.node for step in first} == {"n1", "n2"}
    assert {image for step in first for image in step.action.references} == {
        image for step in plan.steps for image in step.action.images
    }
    assert {step.node for step in pulls_before("n4", "claim host")} == {"n1", "n2", "n4"}


def test_the_images_that_workers_need_too_are_pulled_first():
    plan = World().plan(config_for({"n1": "ec", "n2": "w"}))
    pulls = {s.node: s.action.references for s in plan.steps if isinstance(s.action, actions.PullImages)}
    is_shared = [image in pulls["n2"] for image in pulls["n1"]]
    assert set(is_shared) == {True, False} and is_shared == sorted(is_shared, reverse=True)


def test_in_a_live_cluster_every_pull_comes_first(world):
    plan = world.plan(config_for(THREE | {"n5": "w", "n6": "w"}))
    [save] = (step for step in plan.steps if isinstance(step.action, actions.SaveState))
    assert {s.node for s in ancestors(plan)[save] if isinstance(s.action, actions.PullImages)} == {"n5", "n6"}


@pytest.mark.parametrize(
    ("etcd", "is_seeded"),
    [
        ({}, True),
        ({"extra_args": {"election-timeout": "5000"}, "extra_binds": ["/a:/var/lib/etcd-other"]}, True),
        ({"extra_args": {"wal-dir": "/wal"}}, False),
        ({"extra_args": {"data-dir": "/var/lib/etcd/data"}}, False),
        ({"extra_binds": ["/mnt/fast:/var/lib/etcd"]}, False),
        ({"extra_binds": ["/mnt/fast:/var/lib/etcd/member/wal:rw"]}, False),
        ({"extra_env": ["ETCD_WAL_DIR=/wal"]}, False),
    ],
)
def test_a_sole_members_data_is_made_beforehand_only_where_it_belongs(etcd, is_seeded):
    spec = World().given(config_for({"n1": "ecw"}, services={"etcd": etcd})).specs["n1"].containers["etcd"]
    assert bool(seed_flags(spec, DataPaths("/"), "etcd-n1", "https://192.0.2.1:2380")) == is_seeded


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
