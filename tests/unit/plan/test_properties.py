"""Random topologies, edits, dead hosts and kills: quorum is never given up, and planning again converges."""

from itertools import pairwise
from random import Random

import pytest

from kdeploy.desired import layout
from kdeploy.errors import RefusedError, TransientError
from kdeploy.observed import has_quorum
from kdeploy.plan import actions
from tests.unit.plan.world import Machine, World, config_for

MIXES = ("ecw", "ecw", "ec", "e", "c", "w", "ew", "cw")


def random_roles(random, start=None):
    while True:
        roles = {name: mix for name, mix in (start or {}).items() if random.random() < 0.75}
        for _ in range(random.randint(0, 3) if start else random.randint(1, 5)):
            roles[f"n{random.randint(1, 7)}"] = random.choice(MIXES)
        if {"e", "c"} <= set("".join(roles.values())):
            return roles


def disturbs_etcd(step):
    replaces = isinstance(step.action, actions.RunContainer) and step.action.container.name == layout.ETCD
    return isinstance(step.action, actions.JoinEtcd | actions.LeaveEtcd) or (
        replaces and bool(step.action.peers)
    )


def ancestors(plan):
    found = {}
    for step in plan.graph:
        found[step] = set(step.needs).union(*(found[need] for need in step.needs))
    return found


def run(world, plan, random, kill):
    before, steps = ancestors(plan), list(world.shuffled(plan, random))
    etcd_steps = list(filter(disturbs_etcd, steps))
    assert all(a in before[b] for a, b in pairwise(etcd_steps)), "two etcd changes at once"
    last = random.randrange(len(steps)) if kill and steps else None
    for index, step in enumerate(steps):
        had_quorum, had_api = world.has_quorum(), world.has_api()
        if disturbs_etcd(step) and isinstance(step.action, actions.RunContainer) and len(world.members) > 2:
            others = [m for m in world.member_list() if m.name != f"etcd-{step.node}"]
            assert sum(m.healthy for m in others) > len(world.members) // 2, "a restart would lose quorum"
        if index == last:
            world.perform(step, halfway=True)
            return
        world.perform(step)
        assert world.has_quorum() or not had_quorum, f"{step} lost quorum"
        assert world.has_api() or not had_api, f"{step} left no working API server"
    if world.state and not kill:
        world.finish_run()


def converge(world, roles, config, random):
    """False if the edit was refused."""
    try:
        plan = world.plan(config)
    except (RefusedError, TransientError):
        assert not all(machine.up for machine in world.machines.values()) or not has_quorum(
            world.member_list()
        )
        return False
    for _ in range(random.randint(0, 3)):
        run(world, plan, random, kill=True)
        plan = world.plan(config)
    run(world, plan, random, kill=False)
    if plan.held and all(world.machines[name].up for name in roles):
        run(world, world.plan(config), random, kill=False)
    assert world.plan(config).steps == ()
    if all(world.machines[name].up for name in roles):
        assert sorted(world.members) == sorted(name for name, mix in roles.items() if "e" in mix)
        assert sorted(world.nodes) == sorted(record.name for record in world.state.nodes) == sorted(roles)
    return True


@pytest.mark.parametrize("seed", range(120))
def test_any_history_keeps_quorum_and_converges(seed):
    random, world = Random(seed), World()
    roles = random_roles(random)
    assert converge(world, roles, config_for(roles), random)
    for round_ in range(3):
        victim = random.choice(sorted(roles))
        fate = random.choice(("lives", "lives", "dies", "is wiped"))
        if fate == "dies":
            world.machines[victim].up = False
        elif fate == "is wiped":
            world.machines[victim] = Machine()
        edited = random_roles(random, roles)
        arguments = {"extra_args": {"round": str(round_)}} if random.random() < 0.3 else {}
        services = {"etcd": {"snapshot": False, **arguments}, "kubelet": arguments}
        if not converge(world, edited, config_for(edited, services=services), random):
            return
        roles = edited
        world.machines[victim].up = True
