import threading
from contextlib import nullcontext
from itertools import pairwise

import pytest

from kdeploy.engine.graph_run import GraphRun
from kdeploy.model.events import StepFinished
from kdeploy.model.results import Result
from kdeploy.plan.actions import ClaimHost
from kdeploy.plan.graph import Graph
from kdeploy.steps.control import Control
from kdeploy.support.errors import KdeployError, RateLimitedError, TransientError, combine
from tests.unit.plan.world import config_for

ACTION = ClaimHost("id")


@pytest.fixture
def control():
    return Control(config_for({"n1": "ecw"}), lambda event: None)


def statuses(graph, perform, control, limit=8):
    outcome = GraphRun(graph.finish(), perform, control, limit, ()).run()
    return {step.reason: step.status for step in outcome.steps}, outcome.errors


def test_a_step_starts_once_its_own_needs_are_met(control):
    graph, second_ran = Graph(), threading.Event()
    graph.add("a", ACTION, "slow")
    graph.add("b", ACTION, "second", graph.milestone("between", graph.add("b", ACTION, "first")))

    def perform(step):
        if step.reason == "slow":
            assert second_ran.wait(30)
        elif step.reason == "second":
            second_ran.set()

    assert statuses(graph, perform, control) == (dict.fromkeys(("slow", "first", "second"), "done"), ())


@pytest.mark.parametrize(("isolated", "unrelated"), [(True, "done"), (False, "skipped")])
def test_a_failure_stops_its_dependants_and_unless_isolated_the_rest(control, isolated, unrelated):
    graph = Graph()
    graph.add("a", ACTION, "dependant", graph.add("a", ACTION, "fails", isolated=isolated))
    graph.add("b", ACTION, "unrelated")

    def perform(step):
        if step.reason == "fails":
            raise KdeployError("no")

    seen, (error,) = statuses(graph, perform, control, limit=1)
    assert seen == {"fails": "failed", "dependant": "skipped", "unrelated": unrelated}
    assert (error.node, error.step) == ("a", "claim host")


@pytest.mark.parametrize(("kind", "tries"), [(TransientError, 2), (KdeployError, 1)])
def test_only_what_can_pass_is_retried(control, kind, tries):
    graph, calls = Graph(), []
    graph.add("a", ACTION, "step")

    def perform(step):
        calls.append(step)
        if len(calls) == 1:
            raise kind("once")

    statuses(graph, perform, control)
    assert len(calls) == tries


def test_a_wait_that_runs_out_names_its_condition_status_and_setting(control):
    with pytest.raises(KdeployError, match="for the tide: still out") as caught:
        control.wait("the tide", lambda: "still out", "n1", limit="node", seconds=0)
    assert (caught.value.node, caught.value.code) == ("n1", "timeout")
    assert "timeouts.node" in caught.value.remedy


def test_one_fault_on_many_nodes_is_one_error():
    error = combine([KdeployError("403", code="image_pull", node=name) for name in ("a", "b", "c")])
    assert (error.node, error.message) == ("a", "403\nThe same happened on b, c.")


def test_the_critical_path_follows_the_need_that_was_met_last():
    graph, quick_ended = Graph(), threading.Event()
    first = graph.add("a", ACTION, "first")
    quick, slow = graph.add("a", ACTION, "quick", first), graph.add("b", ACTION, "slow", first)
    graph.add("a", ACTION, "last", graph.milestone("both", slow, quick))

    def listen(event):
        if isinstance(event, StepFinished) and event.step.reason == "quick":
            quick_ended.set()

    def perform(step):
        assert step is not slow or quick_ended.wait(30)

    outcome = GraphRun(graph.finish(), perform, Control(config_for({"n1": "ecw"}), listen), 8, ()).run()
    path = Result(outcome.steps).critical_path
    assert [step.reason for step in path] == ["first", "slow", "last"]
    assert all(one.started + one.seconds <= following.started for one, following in pairwise(path))


def test_waiting_for_room_is_on_the_critical_path(control):
    graph = Graph()
    for node in "abc":
        graph.add(node, ACTION, node)
    outcome = GraphRun(graph.finish(), lambda step: None, control, 1, ()).run()
    assert [step.node for step in Result(outcome.steps).critical_path] == ["a", "b", "c"]


@pytest.mark.parametrize(("kind", "succeeds"), [(RateLimitedError, True), (TransientError, False)])
def test_only_a_rate_limit_outlasts_the_usual_tries(control, monkeypatch, kind, succeeds):
    pauses = []
    monkeypatch.setattr(control.stopping, "wait", pauses.append)

    def pull():
        if len(pauses) < 9:
            raise kind("later")

    with nullcontext() if succeeds else pytest.raises(kind):
        control.retry(pull)
    least = [0.5, 1, 2, 4, 8, 16, 32, 32, 32][: 9 if succeeds else 3]
    assert all(1 <= pause / shortest <= 1.5 for pause, shortest in zip(pauses, least, strict=True))
