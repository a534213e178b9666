"""Plans for etcd that is full or damaged, for snapshots on hosts that leave, and for trials."""

from dataclasses import replace

import pytest

from kdeploy.desired import layout
from kdeploy.desired.setups.host import PEERS_FILE
from kdeploy.model.observed import CORRUPT, FULL, Alarm
from kdeploy.observe.etcd_damage import damage_in
from kdeploy.plan import actions
from tests.unit.plan import world as model
from tests.unit.plan.test_properties import ancestors
from tests.unit.plan.test_restraint import observing, refusal
from tests.unit.plan.world import World, config_for, desiring, make_plan

THREE = {"n1": "ecw", "n2": "ecw", "n3": "ecw"}
WORKERS = {"n1": "ec", "n2": "w", "n3": "w", "n4": "w"}


@pytest.fixture
def input_for(monkeypatch):
    def given(before, after=None, **settings):
        world = World()
        world.converge(config_for(before))
        with monkeypatch.context() as patch:
            patch.setattr(model, "make_plan", lambda given: given)
            return world.plan(config_for(after or before, **settings))

    return given


def on(given, *names, **changes):
    hosts = given.observed.hosts
    return observing(given, hosts=hosts | {name: replace(hosts[name], **changes) for name in names})


def titles(plan):
    return [(step.node, step.action.title) for step in plan.steps]


def find(plan, node, title):
    [step] = [step for step in plan.steps if (step.node, step.action.title) == (node, title)]
    return step


@pytest.mark.parametrize("ruin", [{"has_etcd_data": False}, {"etcd_damage": "invalid database"}])
def test_a_ruined_member_that_still_runs_leaves_and_joins_after_a_snapshot_of_another(input_for, ruin):
    plan = make_plan(on(input_for(THREE), "n1", **ruin))
    assert titles(plan) == [
        ("n2", "snapshot etcd"),
        ("n1", "leave etcd"),
        ("n2", "snapshot etcd"),
        ("n1", "join etcd"),
    ]


def test_the_last_members_that_run_are_never_taken_out_for_their_data(input_for):
    assert refusal(make_plan, on(input_for(THREE), *THREE, has_etcd_data=False)).code == "etcd_damaged"
    given = on(input_for(THREE), "n1", has_etcd_data=False)
    first, second, third = given.observed.members
    error = refusal(make_plan, observing(given, members=(first, replace(second, healthy=False), third)))
    assert (error.code, error.node) == ("etcd_damaged", "n1")


def test_without_any_data_the_advice_is_a_restore(input_for):
    error = refusal(make_plan, observing(on(input_for(THREE), *THREE, has_etcd_data=False), members=()))
    assert "snapshot-restore" in error.remedy and "etcd recover" not in error.remedy


def test_an_alarm_ends_after_the_new_quota_and_before_anything_that_writes(input_for):
    services = {name: {"extra_args": {"a": "b"}} for name in ("etcd", "kubelet")}
    services["etcd"]["snapshot"] = False
    given = input_for(THREE, THREE | {"n4": "w"}, services=services)
    plan = make_plan(observing(given, alarms=(Alarm("0", FULL),)))
    before, clearing = ancestors(plan), find(plan, None, "clear etcd alarms")
    assert all(find(plan, name, "replace etcd") in before[clearing] for name in THREE)
    assert clearing in before[find(plan, "n1", "replace kubelet")] & before[find(plan, "n4", "update node")]


def test_only_the_member_that_etcd_calls_corrupt_is_replaced(input_for):
    given = input_for(THREE)
    plan = make_plan(observing(given, alarms=(Alarm(given.observed.members[2].id, CORRUPT),)))
    assert [title for title in titles(plan) if title[1] != "snapshot etcd"] == [
        ("n3", "leave etcd"),
        ("n3", "join etcd"),
        (None, "clear etcd alarms"),
    ]


@pytest.mark.parametrize(
    ("log", "is_damage"),
    [
        ('{"level":"panic","msg":"failed to open database","error":"invalid database"}', True),
        (
            '{"level":"fatal","msg":"failed to read WAL, cannot be repaired","error":"walpb: crc mismatch"}',
            True,
        ),
        ("panic: runtime error: index out of range\n\ngoroutine 1:\ngo.etcd.io/bbolt.(*DB).page()", True),
        (
            "panic: invalid database\nready to serve client requests",
            False,
        ),
        ('{"level":"fatal","msg":"failed to open WAL","error":"no space left on device"}', False),
        ("panic: cannot use none as id\n\ngo.etcd.io/etcd/raft.newRaft(0x1)", True),
        ("panic: broken\n\nmain.main()", False),
        ("fatal error: runtime: out of memory\ngo.etcd.io/bbolt.(*DB).page()", False),
        ('{"level":"fatal","msg":"discovery failed","error":"bind: address already in use"}', False),
        ('{"level":"warn","msg":"slow","error":"wal: sync took long"}', False),
    ],
)
def test_only_a_death_over_its_data_counts_as_damage(log, is_damage):
    assert bool(damage_in(log)) == is_damage


@pytest.mark.parametrize(("left", "last"), [({}, "clean host"), ({"n3": "w"}, "remove etcd")])
def test_snapshots_move_before_their_host_is_given_up(input_for, left, last):
    plan = make_plan(on(input_for(THREE, {"n1": "ecw", "n2": "ecw"} | left), "n3", has_snapshots=True))
    move = find(plan, "n3", "move snapshots")
    assert move.action.target == "n1"
    assert find(plan, "n3", "leave etcd") in ancestors(plan)[move] and move in find(plan, "n3", last).needs


def test_a_change_is_tried_and_a_repair_is_not(input_for):
    changed = input_for(
        THREE, services={"etcd": {"snapshot": False}, "kubeproxy": {"extra_args": {"v": "1"}}}
    )
    assert [step.action.trial for step in make_plan(changed).steps if "replace" in repr(step)] == [True] * 3
    given = input_for(THREE)
    files = {path: mark for path, mark in given.observed.hosts["n1"].files.items() if "/kubelet/" not in path}
    assert not find(make_plan(on(given, "n1", files=files)), "n1", "replace kubelet").action.trial


def test_no_batch_of_workers_starts_before_one_node_has_proved_the_change(input_for):
    given = desiring(input_for(WORKERS), worker_batch=3)
    for name in ("n2", "n3", "n4"):
        containers = given.observed.hosts[name].containers
        old = {layout.KUBELET: replace(containers[layout.KUBELET], spec="old")}
        given = on(given, name, containers=containers | old)
    plan = make_plan(given)
    first, second, third = (find(plan, name, "replace kubelet") for name in ("n2", "n3", "n4"))
    before = ancestors(plan)
    assert first in before[second] & before[third] and second not in before[third]


@pytest.mark.parametrize("after", [WORKERS, {"n1": "ec", "n2": "w"}, {"n1": "ec", "n2": "w", "n5": "w"}])
def test_a_new_static_network_goes_to_one_node_first(input_for, after):
    plan = make_plan(input_for(WORKERS, after, network={"plugin": "static", "mtu": 1400}))
    steps = [step for step in plan.steps if step.action.title == "configure host" and step.node != "n5"]
    assert [step.action.trial for step in steps] == [True] + [False] * (len(steps) - 1)
    assert all(steps[0] in ancestors(plan)[step] for step in steps[1:])


def test_two_members_restart_only_once_the_dead_third_has_been_removed():
    world = World()
    world.converge(config_for(THREE))
    world.machines["n3"].up = False
    config = config_for({"n1": "ecw", "n2": "ecw"}, services={"etcd": {"extra_args": {"log-level": "warn"}}})
    assert world.plan(config).held == ("restarting etcd on n1", "restarting etcd on n2")
    world.converge(config)
    plan = world.plan(config)
    assert not plan.held and [s.node for s in plan.steps if s.action.title == "replace etcd"] == ["n1", "n2"]


def test_a_new_peer_rewrites_only_the_list_of_peers(input_for):
    plan = make_plan(input_for(WORKERS, WORKERS | {"n5": "w"}))
    settings = {step.node: step.action for step in plan.steps if step.action.title == "configure host"}
    assert not settings.pop("n5").intact and settings.keys() == WORKERS.keys()
    for action in settings.values():
        assert {file.path for file in action.setup.files} - set(action.intact) == {PEERS_FILE}


def test_a_new_peer_is_no_change_of_the_network(input_for):
    plan = make_plan(input_for(WORKERS, WORKERS | {"n5": "w"}))
    assert not any(step.action.trial for step in plan.steps if isinstance(step.action, actions.ApplySetup))
