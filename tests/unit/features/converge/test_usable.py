"""What stands between the last step and exit 0, and between a bad change and the next node."""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import MagicMock, Mock

import pytest

from kdeploy.catalogue import resolve
from kdeploy.desired import layout
from kdeploy.features.converge import usable
from kdeploy.plan import actions
from kdeploy.plan.graph import Plan, Step
from kdeploy.steps import drain
from kdeploy.steps.control import Control
from kdeploy.steps.pod_trial import PodTrial, PodTrialError
from kdeploy.steps.readiness import JustSeen
from kdeploy.support.errors import KdeployError, TransientError
from tests.unit.plan.world import World, config_for

ONE = {"n1": "ecw"}


@pytest.fixture
def checks(monkeypatch):
    checks = Mock()
    checks.wait_addons.return_value = checks.try_doubtful_nodes.return_value = []
    checks.due.return_value = [checks.a_proof]
    for name in ("readiness", "etcd_alarms", "pod_trial", "proofs", "time"):
        monkeypatch.setattr(usable, name, checks)
    checks.monotonic.return_value, checks.JustSeen = 0, JustSeen
    return checks


def wait_usable(context=None):
    spec = Mock(containers={layout.API_SERVER: None})
    given = Mock(specs={"n1": spec}, scope=Mock(membership_only=False), desired=Mock(addons=()))
    given.observed.hosts = {}
    return usable.wait(
        context or Mock(), given, Plan((Step(None, actions.ClearEtcdAlarms(), ""),)), set(), ()
    )


@pytest.mark.parametrize(
    ("answers", "has_steps", "healthy"),
    [
        ({10248: 200, 10256: 200, 6443: 400}, False, {"kubelet", "kube-proxy", "api-proxy"}),
        ({10248: 200, 10256: 200, 6443: 400}, True, set()),
        ({10248: 500, 10256: 503, 6443: 200}, False, set()),
        ({10256: 200}, False, {"kube-proxy"}),
    ],
)
def test_what_a_host_said_of_its_health_counts_only_if_nothing_was_done(checks, answers, has_steps, healthy):
    world, config = World(), config_for(ONE | {"n2": "w"})
    world.converge(config)
    given = world.given(config)
    hosts = given.observed.hosts | {"n2": replace(given.observed.hosts["n2"], answers=answers)}
    plan = Plan((Step(None, actions.ClearEtcdAlarms(), ""),) * has_steps)
    usable.wait(Mock(), replace(given, observed=replace(given.observed, hosts=hosts)), plan, set(), ())
    seen = JustSeen({("n2", name) for name in healthy}, given.observed.api.nodes)
    assert checks.wait_components.call_args.args[-1] == (None if has_steps else seen)


@pytest.mark.parametrize(
    "name", ["wait_components", "require_writable", "wait_controllers", "wait_addons", "a_proof"]
)
def test_any_condition_that_fails_fails_the_run(checks, name):
    assert wait_usable() == ()
    getattr(checks, name).side_effect = KdeployError(name)
    with pytest.raises(KdeployError, match=name):
        wait_usable()


def test_add_ons_are_asked_only_once_components_and_controllers_work(checks):
    assert wait_usable() == ()
    waits = [name for name, _, _ in checks.mock_calls if name.startswith("wait_")]
    assert (sorted(waits[:2]), waits[2:]) == (["wait_components", "wait_controllers"], ["wait_addons"])


def test_a_component_that_dies_during_a_long_wait_is_noticed(checks):
    checks.monotonic.side_effect = [0, 20]
    checks.wait_components.side_effect = [None, KdeployError("etcd has stopped")]
    with pytest.raises(KdeployError, match="etcd has stopped"):
        wait_usable()


def trial_with(look):
    config = config_for(ONE, timeouts={"trial": 0.2})
    trial = PodTrial(MagicMock(config=config, control=Control(config, Mock()), version=resolve("1.34")), "n1")

    def looking():
        trial._pod = {"metadata": {"namespace": "kube-system", "uid": "1"}}
        return look()

    trial._pod_problem = looking
    return trial


def test_an_api_that_does_not_answer_is_no_verdict_on_a_node():
    with pytest.raises(PodTrialError):
        trial_with(lambda: "ContainerCreating").run()
    with pytest.raises(KdeployError) as caught:
        trial_with(Mock(side_effect=TransientError("no answer"))).run()
    assert caught.value.code == "timeout"


def test_a_node_without_ssh_is_not_dead_while_it_renews_its_lease(monkeypatch):
    renewals = iter(range(100))
    monkeypatch.setattr(drain, "renewed", lambda _: next(renewals))
    context = SimpleNamespace(api=Mock(), control=Control(config_for(ONE), Mock()))
    for is_held in (True, False):
        monkeypatch.setattr(drain, "is_held", lambda *_, answer=is_held: answer)
        assert drain._is_kubelet_alive(context, "n1") == is_held
