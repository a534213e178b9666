"""Random topologies, edits, dead hosts and kills: quorum is never given up, and planning again converges."""

from collections import Counter
from functools import cache
from itertools import pairwise
from random import Random

import pytest

from kdeploy.desired import layout
from kdeploy.plan import actions
from kdeploy.support.errors import RefusedError, TransientError
from tests.unit.plan.world import Machine, World, config_for

SEEDS = range(140)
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


def right_refusal(world, roles):
    """Why this edit has to be refused, worked out from the machines alone. None if it has to go ahead."""
    up = {name for name, machine in world.machines.items() if machine.up}
    etcd, control_plane = ({name for name, mix in roles.items() if role in mix} for role in "ec")
    members = set(world.members)
    recorded_etcd = {record.name for record in world.state.nodes if "etcd" in record.roles}
    working = {name for name in members & up if world.machines[name].etcd_member}
    if not control_plane & up:
        return "ssh_unreachable"
    if not etcd & up and (recorded_etcd - roles.keys() or not etcd & recorded_etcd):
        return "last_node"
    if 2 * len(working) <= len(members):
        return "quorum"
    # etcd takes no new member while it keeps one that is down. A node that is down keeps its former roles.
    stuck = (members & roles.keys()) - up
    critical = {r.name for r in world.state.nodes if r.is_critical and r.name in roles}
    if stuck and working - etcd and len(working & etcd) <= len(stuck):
        return "quorum"
    if working - etcd and critical - up and any(map(world.serves_api, control_plane)):
        return "host_down"
    return None


def converge(world, roles, config, random):
    plan = world.plan(config)
    for _ in range(random.randint(0, 3)):
        run(world, plan, random, kill=True)
        plan = world.plan(config)
    run(world, plan, random, kill=False)
    if plan.held and all(world.machines[name].up for name, mix in roles.items() if mix != "w"):
        run(world, world.plan(config), random, kill=False)
    assert world.plan(config).steps == ()
    if all(world.machines[name].up for name in roles):
        assert sorted(world.members) == sorted(name for name, mix in roles.items() if "e" in mix)
        assert sorted(world.nodes) == sorted(record.name for record in world.state.nodes) == sorted(roles)


@cache
def history(seed):
    """What became of each round's edit. After a refusal the fault is undone, and the same edit has to converge."""
    random, world, outcomes = Random(seed), World(), []
    roles = random_roles(random)
    converge(world, roles, config_for(roles), random)
    for round_ in range(3):
        victim = random.choice(sorted(roles))
        fate, intact = random.choice(("lives", "dies", "is wiped")), world.machines[victim]
        if fate == "dies":
            intact.up = False
        elif fate == "is wiped":
            world.machines[victim] = Machine()
        roles = random_roles(random, roles)
        arguments = {"extra_args": {"round": str(round_)}} if random.random() < 0.3 else {}
        config = config_for(roles, services={"etcd": {"snapshot": False, **arguments}, "kubelet": arguments})
        if refusal := right_refusal(world, roles):
            with pytest.raises((RefusedError, TransientError)) as caught:
                world.plan(config)
            assert caught.value.code == refusal
        else:
            converge(world, roles, config, random)
        outcomes.append(refusal or fate)
        if refusal:
            world.machines[victim] = intact
        world.machines[victim].up = True
        converge(world, roles, config, random)
    return outcomes


@pytest.mark.parametrize("seed", SEEDS)
def test_any_history_keeps_quorum_and_converges(seed):
    assert len(history(seed)) == 3


def test_the_histories_have_every_fate_and_refusal_and_most_edits_go_ahead():
    outcomes = Counter(outcome for seed in SEEDS for outcome in history(seed))
    assert outcomes.keys() >= {"lives", "dies", "is wiped", "quorum", "host_down", "last_node"}
    # About two in three do. Which ones depends on the plans, as their steps draw from the same random numbers.
    assert sum(outcomes[fate] for fate in ("lives", "dies", "is wiped")) > 0.6 * outcomes.total()
