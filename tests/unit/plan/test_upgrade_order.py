"""Upgrades of random clusters, killed at random, keep Kubernetes' rules on version skew."""

from random import Random

import pytest

from kdeploy.desired import layout
from kdeploy.plan import actions
from kdeploy.plan.upgrade import RecordUpgrade
from kdeploy.support.errors import RefusedError
from tests.unit.plan import world as model
from tests.unit.plan.world import World, config_for, desiring, make_plan

OLD, NEW = "1.33.4", "1.34.3"
ROLES = {"n1": "ecw", "n2": "ecw", "n3": "ec", "n4": "w", "n5": "w"}
FOLLOWERS = (layout.CONTROLLER_MANAGER, layout.SCHEDULER, layout.KUBELET, layout.KUBE_PROXY)


class VersionedWorld(World):
    def perform(self, step, halfway=False):
        super().perform(step, halfway)
        if isinstance(step.action, RecordUpgrade) and not halfway:
            self.state = self.state.but(upgrade=step.action.upgrade)

    def versions(self, *names):
        found = (machine.containers.get(name) for machine in self.machines.values() for name in names)
        return {container.image.rpartition(":v")[2] for container in found if container}


@pytest.fixture
def world():
    world = VersionedWorld()
    world.converge(config_for(ROLES, kubernetes_version=OLD))
    return world


def planning_with(monkeypatch, **changes):
    monkeypatch.setattr(model, "make_plan", lambda given: make_plan(desiring(given, **changes)))


@pytest.mark.parametrize("seed", range(12))
def test_nothing_is_ever_newer_than_an_api_server(world, seed, monkeypatch):
    random = Random(seed)
    planning_with(monkeypatch, drain_for_restarts=seed % 2 == 0)
    world.machines[random.choice(("n1", "n2", "n4"))].containers.pop(random.choice(FOLLOWERS), None)
    edited = random.choice(
        (ROLES | {"n6": "w"}, ROLES | {"n6": "ecw"}, ROLES | {"n2": "ew"}, ROLES | {"n2": "ec", "n6": "w"})
    )
    config = config_for(edited, kubernetes_version=NEW)
    for kill in (True, True, False):
        steps = list(world.shuffled(world.plan(config), random))
        for step in steps[: random.randrange(len(steps))] if kill else steps:
            world.perform(step)
            assert NEW not in world.versions(*FOLLOWERS) or world.versions(layout.API_SERVER) == {NEW}
    world.finish_run()
    assert world.versions(layout.API_SERVER, *FOLLOWERS) == {NEW}
    assert world.state.upgrade is None and world.plan(config).steps == ()


def test_the_snapshot_precedes_every_restart(world):
    for seed in range(5):
        titles = [
            s.action.title
            for s in world.shuffled(world.plan(config_for(ROLES, kubernetes_version=NEW)), Random(seed))
        ]
        assert titles.count("snapshot etcd") == 1
        assert not any(title.startswith("replace") for title in titles[: titles.index("snapshot etcd")])


def test_a_half_upgraded_control_plane_can_go_back(world):
    for step in world.plan(config_for(ROLES, kubernetes_version=NEW)).steps:
        world.perform(step)
        if NEW in world.versions(layout.API_SERVER):
            break
    world.converge(config_for(ROLES, kubernetes_version="1.33"))
    assert world.versions(layout.API_SERVER, *FOLLOWERS) == {OLD}


def test_a_worker_that_is_down_keeps_the_next_minor_away(world):
    world.machines["n5"].up = False
    world.converge(config_for(ROLES, kubernetes_version=NEW))
    with pytest.raises(RefusedError, match="part of the cluster runs"):
        world.plan(config_for(ROLES, kubernetes_version="1.35"))
    world.machines["n5"].up = True
    world.converge(config_for(ROLES, kubernetes_version=NEW))
    assert world.plan(config_for(ROLES, kubernetes_version="1.35")).steps


def test_no_upgrade_starts_while_a_control_plane_host_is_down(world):
    world.machines["n3"].up = False
    with pytest.raises(RefusedError, match="while n3 is down"):
        world.plan(config_for(ROLES, kubernetes_version=NEW))


def test_swapping_nodes_is_not_mixed_with_an_upgrade(world):
    swapped = {name: roles for name, roles in ROLES.items() if name != "n5"} | {"n6": "w"}
    with pytest.raises(RefusedError, match="one run cannot"):
        world.plan(config_for(swapped, kubernetes_version=NEW))


@pytest.mark.parametrize("batch", [1, 2])
def test_workers_are_drained_no_more_than_a_batch_at_a_time(world, monkeypatch, batch):
    planning_with(monkeypatch, drain_for_restarts=True, worker_batch=batch)
    plan = world.plan(config_for(ROLES, kubernetes_version=NEW))
    most = 0
    for seed in range(20):
        empty = set()
        for step in world.shuffled(plan, Random(seed)):
            if isinstance(step.action, actions.Vacate):
                empty.add(step.node)
            elif isinstance(step.action, actions.Uncordon):
                empty.remove(step.node)
            elif step.action.title == "replace kubelet":
                assert (step.node in empty) == ("w" in ROLES[step.node])
            most = max(most, len(empty))
        assert not empty
    assert most == batch
