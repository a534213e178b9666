"""Random edits of files, pools, set-ups, containers, encryption and charts, with a kill at any step.

A good edit converges. A bad one ends, after one more run, on no host.
"""

from collections import Counter
from dataclasses import replace
from functools import cache
from random import Random

import pytest

from kdeploy.desired.model import Addon, File
from kdeploy.model.charts import HelmRelease, Package
from kdeploy.plan import actions
from kdeploy.support.errors import RefusedError
from tests.unit.plan.test_encryption import with_encryption_stages
from tests.unit.plan.test_healing import find
from tests.unit.plan.test_properties import ancestors
from tests.unit.plan.transactional_world import BAD, TransactionalWorld
from tests.unit.plan.world import config_for, desiring, make_plan

SEEDS = range(100)
SAME_ROLES = ({"n1": "ecw"}, {"n1": "ecw", "n2": "ecw", "n3": "ecw", "n4": "w", "n5": "w", "n6": "w"})
SPLIT_ROLES = {"n1": "e", "n2": "e", "n3": "ec", "n4": "c", "n5": "w", "n6": "w"}
API_FILE, KUBELET_FILE = "/etc/kubernetes/mine/api.yaml", "/etc/kubernetes/mine-too/kubelet.yaml"
# Every node that has etcd or a control plane reads or runs these first, so their failure precedes every commit.
SETTINGS = ("api_file", "kubelet_file", "etcd", "kube-api", "scheduler", "kubelet", "kubeproxy")
OF_THE_POOL = ("pool_flag", "handler")
OLD = dict.fromkeys((*SETTINGS, *OF_THE_POOL), "old") | {"encrypted": False, "chart": "old"}


def configured(roles, values, **more):
    services = {name: {"extra_args": {"v": values[name]}} for name in SETTINGS if "file" not in name}
    services["etcd"]["snapshot"] = False
    services["kube-api"]["extra_args"]["audit-webhook-config-file"] = API_FILE
    services["kube-api"]["secrets_encryption_config"] = {"enabled": values["encrypted"]}
    services["kubelet"]["extra_args"]["image-credential-provider-config"] = KUBELET_FILE
    files = [
        {"path": API_FILE, "content": values["api_file"]},
        {"path": KUBELET_FILE, "content": values["kubelet_file"]},
    ]
    pool = {
        "kubelet": {"extra_args": {"pool-flag": values["pool_flag"]}},
        "runtime_handlers": [{"name": "other", "binary": f"/usr/bin/{values['handler']}"}],
    }
    in_pool = {name: "special" for name in roles if name in ("n5", "n6")}
    return config_for(roles, in_pool, services=services, files=files, pools={"special": pool}, **more)


def plan_for(world, roles, values, **more):
    config = configured(roles, values, **more)
    given = with_encryption_stages(world.given(config), config)
    api = given.observed.api and replace(given.observed.api, releases=world.releases)
    chart = HelmRelease("default", values["chart"], Package("shop", "1.0.0", {"chart.tgz": b""}), {}, (), 1)
    given = replace(given, observed=replace(given.observed, api=api))
    return make_plan(desiring(given, charts=(chart,), helm_image="helm", worker_batch=2))


def built(roles, **more):
    world = TransactionalWorld()
    assert world.run(plan_for(world, roles, OLD, **more), Random(0))
    return world


def has_bad_setting(world):
    marks = {mark for machine in world.machines.values() for mark in machine.files.values()}
    running = [(name, c) for name, machine in world.machines.items() for c in machine.containers.values()]
    return File("", BAD).fingerprint in marks or any(world.is_broken(*pair) for pair in running)


def run_killed(world, roles, values, random):
    """Run an edit with up to two kills, and then once to its end. Return that run's outcome, and if one was open."""
    for _ in range(random.choice((0, 1, 1, 2, 2))):
        plan = plan_for(world, roles, values)
        world.run(plan, random, kill_at=random.randrange(min(len(plan.steps), random.choice((6, 99))) or 1))
    was_open = any(world.copies.values())
    return world.run(plan_for(world, roles, values), random), was_open


@cache
def bad_edit(seed):
    """Break one setting and change others. Return which one broke, and whether a kill left a transaction open."""
    random = Random(seed)
    roles = random.choice((*SAME_ROLES, SAME_ROLES[1], SPLIT_ROLES))
    world, culprit = built(roles), random.choice((*SETTINGS, *(OF_THE_POOL if "n5" in roles else ())))
    others = random.sample([*SETTINGS, *OF_THE_POOL], random.randint(0, 3))
    edit = OLD | dict.fromkeys(others, "new") | {culprit: BAD}
    before = world.settings()

    succeeded, was_open = run_killed(world, roles, edit, random)

    assert succeeded is False
    assert not any(world.copies.values())
    assert world.has_quorum() and world.has_api()
    # A file that only some nodes have proven stays bad on none.
    assert not has_bad_setting(world)
    if (roles in SAME_ROLES and culprit in SETTINGS) or not set(others) - {culprit}:
        assert world.settings() == before
    assert world.run(plan_for(world, roles, OLD), random) and world.settings() == before
    return culprit, was_open


@pytest.mark.parametrize("seed", SEEDS)
def test_a_bad_edit_ends_on_no_host(seed):
    assert bad_edit(seed)


def test_the_bad_edits_break_every_setting_and_many_are_killed_inside_a_transaction():
    outcomes = [bad_edit(seed) for seed in SEEDS]
    assert {culprit for culprit, _ in outcomes} == {*SETTINGS, *OF_THE_POOL}
    assert Counter(was_open for _, was_open in outcomes)[True] > len(SEEDS) // 5


@pytest.mark.parametrize("seed", range(25))
def test_a_good_edit_converges_and_leaves_no_copy(seed):
    random = Random(seed)
    roles = random.choice((*SAME_ROLES, SPLIT_ROLES))
    world, changed = built(roles), random.sample([*SETTINGS, *OF_THE_POOL, "chart"], random.randint(1, 5))
    edit = OLD | dict.fromkeys(changed, "new") | {"encrypted": random.random() < 0.5}

    assert run_killed(world, roles, edit, random)[0]

    assert plan_for(world, roles, edit).steps == ()
    assert not any(world.copies.values())
    assert list(world.releases) == [("default", edit["chart"])]


def test_a_nodes_files_etcd_and_api_server_change_in_one_transaction():
    roles = SAME_ROLES[1]
    plan = plan_for(built(roles), roles, OLD | {"api_file": "new", "etcd": "new"})
    first = [step for step in plan.steps if step.node == "n1" and "snapshot" not in step.action.title]
    assert [step.action.title for step in first] == [
        "configure files",
        "replace etcd",
        "replace kube-apiserver",
        "commit",
    ]
    elsewhere = [step for step in plan.steps if step.node not in (None, "n1")]
    assert elsewhere and all(first[-1] in ancestors(plan)[step] for step in elsewhere)


def test_a_file_is_dropped_before_the_container_that_may_still_name_it_restarts():
    roles = SAME_ROLES[0]
    world = built(roles)
    before = world.settings()
    config = configured(roles, OLD).model_copy(update={"files": ()})
    assert world.run(world.plan(config), Random(0)) is False
    assert world.settings() == before


def test_a_file_waits_while_its_readers_restart_is_held_back():
    roles = SAME_ROLES[1]
    world = built(roles)
    world.machines["n3"].up = False
    plan = plan_for(world, roles, OLD | {"api_file": "new"})
    assert "changing your files on n1" in plan.held
    assert not any(isinstance(step.action, actions.PlaceFiles) for step in plan.steps)


def test_an_upgrade_is_refused_if_it_would_split_the_readers_of_changed_files():
    roles = SAME_ROLES[0]
    world = built(roles, kubernetes_version="1.33")
    with pytest.raises(RefusedError, match="cannot restart kube-apiserver and kubelet together") as refusal:
        plan_for(world, roles, OLD | {"api_file": "new"}, kubernetes_version="1.34")
    assert refusal.value.code == "mixed_change"
    assert plan_for(world, roles, OLD, kubernetes_version="1.34").steps


@pytest.mark.parametrize(
    "edit", [{"api_file": "new", "kubelet_file": BAD}, {"kube-api": "new", "kubelet": BAD}]
)
def test_a_transaction_that_left_its_node_not_ready_is_resumed_whole(edit):
    roles = SAME_ROLES[1]
    world = built(roles)
    before = world.settings()
    world.run_until(plan_for(world, roles, OLD | edit), "replace kubelet")
    assert plan_for(world, roles, OLD).steps
    assert world.run(plan_for(world, roles, OLD | edit), Random(0)) is False
    assert world.settings() == before


def test_the_network_does_not_wait_for_a_kubelet_that_waits_for_it():
    world, canal = TransactionalWorld(), {"network": {"plugin": "canal"}}
    world.run_until(world.plan(config_for(SAME_ROLES[0], **canal)), "start kube-apiserver")
    given = world.given(config_for(SAME_ROLES[0], services={"kube-api": {"extra_args": {"v": "3"}}}, **canal))
    api = replace(given.observed.api, addon_changes={"canal": "new"})
    given = replace(given, observed=replace(given.observed, api=api))
    plan = make_plan(desiring(given, addons=(Addon("canal", ({"kind": "DaemonSet"},)),)))
    awaited = {repr(need) for need in ancestors(plan)[find(plan, None, "apply canal")]}
    assert "<n1 replace kube-apiserver>" in awaited
    assert find(plan, "n1", "start kubelet") not in ancestors(plan)[find(plan, None, "apply canal")]


def test_a_node_that_joins_etcd_has_its_files_first():
    world, path = TransactionalWorld(), "/etc/kubernetes/crl.pem"
    world.run(world.plan(config_for({"n1": "ecw", "n2": "w"})), Random(0))
    plan = world.plan(config_for({"n1": "ecw", "n2": "ew"}, files=[{"path": path, "content": "x"}]))
    assert find(plan, "n2", "configure files") in ancestors(plan)[find(plan, "n2", "join etcd")]


def test_no_api_server_can_be_rolled_back_once_the_new_version_is_recorded():
    roles = SAME_ROLES[1]
    world = built(roles, kubernetes_version="1.33")
    world.run_until(plan_for(world, roles, OLD, kubernetes_version="1.34"), "replace kube-apiserver")
    del world.machines["n1"].containers["kube-apiserver"]
    plan = plan_for(world, roles, OLD, kubernetes_version="1.34")
    recorded = next(step for step in plan.steps if step.action.title == "record version")
    commits = [s for s in plan.steps if s.action.title == "commit" and "kube-apiserver" in s.action.parts]
    assert len(commits) == 3 and ancestors(plan)[recorded].issuperset(commits)
