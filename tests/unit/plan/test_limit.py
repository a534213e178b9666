"""A limit touches its nodes alone, or is refused."""

from dataclasses import replace
from random import Random

import pytest

from kdeploy import catalogue
from kdeploy.plan import actions
from kdeploy.plan.scope import Scope
from kdeploy.plan.upgrade import RecordUpgrade
from kdeploy.support.errors import RefusedError
from tests.unit.plan.world import World, config_for, make_plan

ROLES = {"n1": "ecw", "n2": "ecw", "n3": "ecw", "n4": "w", "n5": "w"}
NEXT_MINOR = f"1.{catalogue.default_version().minor + 1}"
CANAL = {"network": {"plugin": "canal"}}


def built(**settings):
    world = World()
    world.converge(config_for(ROLES, **settings))
    return world


def limited(world, config, *nodes):
    return make_plan(replace(world.given(config), asked=Scope(only=frozenset(nodes))))


@pytest.mark.parametrize("seed", range(8))
def test_limited_runs_add_up_to_a_full_one(seed):
    random, world = Random(seed), built()
    services = random.sample(["etcd", "kube-api", "scheduler", "kubelet", "kubeproxy"], 3)
    config = config_for(
        ROLES,
        services={
            name: {"extra_args": {"v": "2"}, **({"snapshot": False} if name == "etcd" else {})}
            for name in services
        },
    )
    for node in random.sample(sorted(ROLES), len(ROLES)):
        plan = limited(world, config, node)
        assert {s.node for s in plan.steps if not isinstance(s.action, actions.SnapshotEtcd)} <= {node}
        for step in world.shuffled(plan, random):
            world.perform(step)
        rest = {
            (step.node, step.action.title)
            for step in world.plan(config).steps
            if not isinstance(step.action, actions.SnapshotEtcd | actions.Commit)
        }
        assert rest == {(step.node, step.action.title) for step in plan.left}
    assert world.plan(config).steps == ()


@pytest.mark.parametrize(
    ("roles", "settings", "nodes", "cause"),
    [
        (ROLES | {"n6": "w"}, {}, ["n6"], "static network"),
        (ROLES | {"n6": "ec"}, {}, ["n6"], "etcd or control-plane nodes change"),
        ({name: roles for name, roles in ROLES.items() if name != "n5"}, {}, ["n4"], "a node is removed"),
        (ROLES, {"network": {"plugin": "static", "mtu": 1300}}, ["n4"], "static network"),
        (ROLES, {"kubernetes_version": NEXT_MINOR}, ["n1", "n2"], "every API server must be upgraded before"),
    ],
)
def test_unsafe_limits(roles, settings, nodes, cause):
    with pytest.raises(RefusedError, match=cause) as refusal:
        limited(built(), config_for(roles, **settings), *nodes)
    assert refusal.value.code == "unsafe_limit"


def test_a_new_cluster_takes_no_limit():
    with pytest.raises(RefusedError, match="no API"):
        limited(World(), config_for(ROLES), "n1")


def test_a_worker_joins_alone_where_the_network_finds_it_itself():
    plan = limited(built(**CANAL), config_for(ROLES | {"n6": "w"}, **CANAL), "n6")
    assert {step.node for step in plan.steps} == {None, "n6"} and plan.left == ()


def test_an_upgrade_that_leaves_workers_is_not_recorded_as_over():
    plan = limited(built(), config_for(ROLES, kubernetes_version=NEXT_MINOR), "n1", "n2", "n3")
    assert [step.action.upgrade is None for step in plan.steps if isinstance(step.action, RecordUpgrade)] == [
        False
    ]
    assert {step.node for step in plan.left} == {"n4", "n5"}
