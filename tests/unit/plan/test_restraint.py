"""What kdeploy leaves alone when it is unsure, or was asked to do less."""

from contextlib import nullcontext
from dataclasses import FrozenInstanceError, replace
from itertools import product
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from kdeploy.desired import layout
from kdeploy.features.backups import recover_etcd
from kdeploy.features.converge.consent import Consent
from kdeploy.model.observed import Facts, HostSeen, Observed
from kdeploy.observe.etcd import EtcdUnknownError, read_etcd
from kdeploy.plan import actions, planner
from kdeploy.plan.encryption import RecordEncryption
from kdeploy.plan.graph import Plan
from kdeploy.plan.scope import Scope
from kdeploy.plan.upgrade import RecordUpgrade
from kdeploy.support.errors import InputError, RefusedError, TransientError
from tests.unit.plan import world as model
from tests.unit.plan.test_properties import ancestors
from tests.unit.plan.world import World, config_for, make_plan

THREE = {"n1": "ecw", "n2": "ecw", "n3": "ecw"}
DOUBT = EtcdUnknownError("the certificate is not trusted", node="n1", remedy="Check the clock.")


@pytest.fixture
def world():
    world = World()
    world.converge(config_for(THREE))
    return world


@pytest.fixture
def input_for(world, monkeypatch):
    monkeypatch.setattr(model, "make_plan", lambda given: given)
    return lambda roles, **settings: world.plan(config_for(roles, **settings))


def observing(given, **changes):
    return replace(given, observed=replace(given.observed, **changes))


def refusal(work, *args):
    with pytest.raises(RefusedError) as caught:
        work(*args)
    return caught.value


@pytest.mark.parametrize(
    ("code", "answer"),
    [
        *((code, "etcd_unknown") for code in ("tls", "bad_response", "ssh_unreachable", "connection_failed")),
        *((code, "unavailable") for code in ("timeout", "connection_refused")),
    ],
)
def test_a_failure_to_ask_etcd_is_no_answer_about_its_quorum(code, answer):
    members = {
        "n1": Mock(has_quorum=lambda: False),
        "n2": Mock(has_quorum=Mock(side_effect=TransientError("the cause", code=code))),
    }
    with pytest.raises(TransientError) as caught:
        read_etcd(SimpleNamespace(etcd=members.get), "1", members)
    assert caught.value.code == answer
    assert ("the cause" in caught.value.message) == (answer == "etcd_unknown")


def test_recovery_is_not_advised_in_doubt(input_for):
    silent = observing(input_for({"n1": "ecw", "n2": "ecw"}), members=())
    assert "etcd recover" in refusal(make_plan, silent).remedy
    error = refusal(make_plan, observing(silent, etcd_doubt=DOUBT))
    assert (error.code, error.message, error.remedy) == (DOUBT.code, DOUBT.message, DOUBT.remedy)


def test_recovery_runs_neither_in_doubt_nor_under_a_ready_api_server():
    host = HostSeen(Facts("192.0.2.1"))
    check = recover_etcd._require_lost_quorum
    check(Observed({"n1": host}))
    assert refusal(check, Observed({"n1": host}, etcd_doubt=DOUBT)).code == "etcd_unknown"
    assert refusal(check, Observed({"n1": replace(host, api_ready=True)})).code == "has_quorum"


def test_a_member_that_runs_but_missed_a_probe_waits_for_its_peers(input_for):
    given = input_for(THREE, services={"etcd": {"snapshot": False, "extra_args": {"log-level": "warn"}}})
    first, *others = given.observed.members
    plan = make_plan(observing(given, members=(replace(first, healthy=False), *others)))
    [step] = [step for step in plan.steps if (step.node, step.action.title) == ("n1", "replace etcd")]
    assert step.action.peers == ("n2", "n3")


@pytest.mark.parametrize("record", [RecordEncryption("writing", ()), RecordUpgrade(None)])
def test_update_only_never_records_a_stage_whose_restarts_it_leaves_out(world, input_for, record):
    given = input_for(THREE, services={"kube-api": {"extra_args": {"v": "2"}}})
    sparing = Scope(spares_control_plane=True)
    with pytest.raises(InputError, match="--update-only"):
        planner.plan(given.desired, given.observed, sparing, lambda graph, *_: graph.add(None, record, ""))
    plan = planner.plan(given.desired, given.observed, sparing)
    assert plan.steps == ()
    assert [(step.node, step.action.title) for step in plan.left] == [
        (name, "replace kube-apiserver") for name in THREE
    ]


def test_update_only_restarts_what_is_no_control_plane_and_starts_what_has_stopped(world, input_for):
    del world.machines["n2"].containers[layout.SCHEDULER]
    arguments = {"extra_args": {"v": "2"}}
    given = input_for(
        THREE, services={"scheduler": arguments, "kubeproxy": arguments, "etcd": {"snapshot": False}}
    )
    plan = planner.plan(given.desired, given.observed, Scope(spares_control_plane=True))
    expected = {("n2", "start kube-scheduler"), *product(THREE, ("replace kube-proxy", "commit"))}
    assert {(step.node, step.action) for step in plan.reports} == expected


def test_no_phase_can_edit_a_step(input_for):
    *_, last = make_plan(input_for(THREE | {"n4": "w"})).steps
    assert isinstance(last.needs, tuple)
    with pytest.raises(FrozenInstanceError):
        last.action = None


@pytest.mark.parametrize("left", ["c", "ec", "w"])
def test_no_remove_keeps_roles_too(world, input_for, left):
    membership = input_for(THREE | {"n3": left}).membership
    error = refusal(Consent(remove=False).require_for_roles, world.state, membership)
    assert (error.code, error.node) == ("removal_declined", "n3")
    Consent().require_for_roles(world.state, membership)
    Consent(remove=False).require_for_roles(world.state, input_for(THREE | {"n4": "w"}).membership)


def test_a_second_plan_in_one_run_removes_no_node_that_the_first_kept(input_for):
    kept, dropped = input_for(THREE), input_for({"n1": "ecw", "n2": "ecw"})
    error = refusal(Consent(yes=True).require_nothing_more, kept.membership, dropped, Plan(()))
    assert error.code == "removal_declined" and "n3" in error.message
    Consent(yes=True).require_nothing_more(dropped.membership, dropped, Plan(()))


@pytest.mark.parametrize("answer", [True, False])
def test_a_role_is_taken_away_only_after_a_yes(world, input_for, answer):
    confirm, membership = Mock(return_value=answer), input_for(THREE | {"n3": "w"}).membership
    with nullcontext() if answer else pytest.raises(RefusedError, match="n3 keeps its roles"):
        Consent(confirm=confirm).require_for_roles(world.state, membership)
    confirm.assert_called_once_with("Take controlplane and etcd away from n3?")


def test_runtimes_whose_package_was_upgraded_restart_one_after_another(world):
    given = world.given(config_for(THREE))
    hosts = {
        name: replace(seen, outdated_setups={layout.RUNTIME}) for name, seen in given.observed.hosts.items()
    }
    plan = make_plan(replace(given, observed=replace(given.observed, hosts=hosts)))
    steps = [step for step in plan.graph if isinstance(step.action, actions.ApplySetup)]
    assert [(step.node, step.action.title, step.action.trial) for step in steps] == [
        (name, "configure runtime", True) for name in THREE
    ]
    assert steps[0] in ancestors(plan)[steps[1]] and steps[1] in ancestors(plan)[steps[2]]
