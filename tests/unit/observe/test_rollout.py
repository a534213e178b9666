from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from kdeploy.observe import rollout
from kdeploy.support.errors import KdeployError

SPEC = {"containers": [{"name": "main", "image": "new"}], "nodeName": "n1"}


def deployment(spec=SPEC, **status):
    counts = {"observedGeneration": 2, "replicas": 2, "updatedReplicas": 2, "availableReplicas": 2}
    return {
        "kind": "Deployment",
        "metadata": {"name": "web", "namespace": "default", "generation": 2},
        "spec": {"replicas": 2, "selector": {"matchLabels": {"a": "b"}}, "template": {"spec": spec}},
        "status": counts | status,
    }


def pod(reason, message="", image="new", restarts=0):
    state = {"waiting": {"reason": reason, "message": message}}
    status = {"name": "main", "ready": False, "restartCount": restarts, "state": state}
    return {
        "metadata": {"name": "web-1", "namespace": "default", "uid": "1"},
        "spec": SPEC | {"containers": [{"name": "main", "image": image}]},
        "status": {"phase": "Pending", "containerStatuses": [status]},
    }


@pytest.fixture
def watch(monkeypatch):
    """Call it with the time and the pods of each look."""
    world = SimpleNamespace(now=0, pods=[], deleted=[])
    monkeypatch.setattr(rollout, "time", SimpleNamespace(monotonic=lambda: 100 + world.now))
    api = SimpleNamespace(
        items=lambda path: world.pods if "/pods" in path else [],
        text=lambda _: "fatal: no database",
        delete=world.deleted.append,
    )
    pods = rollout.PodWatch(api)

    def look(now, *found):
        world.now, world.pods = now, list(found)
        return pods.look(deployment())

    look.deleted = world.deleted
    return look


@pytest.mark.parametrize(
    "status", [{"observedGeneration": 1}, {"replicas": 3}, {"updatedReplicas": 1}, {"availableReplicas": 1}]
)
def test_a_rollout_ends_only_when_every_pod_is_new_and_available(status):
    assert rollout.not_rolled_out(deployment(), 2) is None
    assert rollout.not_rolled_out(deployment(**status), 2)


def test_a_replica_that_needs_a_second_node_is_not_waited_for_while_there_is_none():
    spread = deployment(SPEC | {"topologySpreadConstraints": [{"minDomains": 2}]}, availableReplicas=1)
    assert rollout.not_rolled_out(spread, 1) is None
    assert rollout.not_rolled_out(spread, 2)


def test_a_registry_that_does_not_answer_gets_a_few_tries(watch):
    stuck = pod("ErrImagePull", "dial tcp: i/o timeout")
    watch(0)
    assert "i/o timeout" in watch(2, stuck)
    with pytest.raises(KdeployError, match="cannot pull new: dial tcp"):
        watch(3 + rollout.PULL_PATIENCE, stuck)


def test_an_earlier_runs_failure_is_tried_again_and_an_old_image_is_not_blamed(watch):
    watch(0, pod("ImagePullBackOff", "not found"))
    assert watch.deleted == ["/api/v1/namespaces/default/pods/web-1"]
    assert watch(2, pod("ErrImagePull", "not found", image="old"))
    with pytest.raises(KdeployError, match="cannot pull new"):
        watch(4, pod("ErrImagePull", "not found"))


def test_a_crash_loop_ends_the_wait_with_the_log_and_earlier_restarts_do_not(watch):
    assert watch(0, pod("CrashLoopBackOff", restarts=9))
    with pytest.raises(KdeployError, match=r"(?s)keeps crashing.*fatal: no database"):
        watch(70, pod("CrashLoopBackOff", restarts=9 + rollout.CRASHES))


def test_with_the_users_own_network_addons_are_pending_only_until_the_nodes_are_ready():
    def node(ready):
        return {"spec": {}, "status": {"conditions": [{"type": "Ready", "status": ready}]}}

    assert rollout.obstacle("none", [node("True"), node("False")], whole=True)
    assert rollout.obstacle("none", [node("True")], whole=True) is None


@pytest.mark.parametrize(
    ("cause", "deleted"), [("existing pods anti-affinity rules", 1), ("Insufficient cpu", 0)]
)
def test_a_pod_that_an_old_one_repelled_is_scheduled_afresh(watch, cause, deleted):
    status = {
        "phase": "Pending",
        "conditions": [{"type": "PodScheduled", "status": "False", "message": cause}],
    }
    repelled = pod("") | {"spec": {"containers": []}, "status": status}
    watch(0, repelled)
    assert not watch.deleted
    watch(1 + rollout.SCHEDULING_PATIENCE, repelled)
    assert len(watch.deleted) == deleted


NOW = datetime(2026, 1, 1, tzinfo=UTC)


def running(age, restarts=0, lasted=None, probed=False):
    def ago(seconds):
        return (NOW - timedelta(seconds=seconds)).isoformat()

    status = {
        "name": "main",
        "ready": True,
        "restartCount": restarts,
        "state": {"running": {"startedAt": ago(age)}},
    }
    if lasted is not None:
        status["lastState"] = {"terminated": {"startedAt": ago(100 + lasted), "finishedAt": ago(100)}}
    container = {"name": "main"} | ({"readinessProbe": {}} if probed else {})
    ready = [{"type": "Ready", "status": "True"}]
    found = pod("") | {
        "spec": {"containers": [container]},
        "status": {"phase": "Running", "containerStatuses": [status], "conditions": ready},
    }
    return SimpleNamespace(
        server_time=NOW,
        items=lambda path: [found] if "/pods" in path else [],
        text=lambda path: "no such link" if "previous" in path else "starting",
    )


@pytest.mark.parametrize(
    ("api", "steady"),
    [
        (running(1), False),
        (running(6), True),
        (running(1, probed=True), True),
        (running(1, restarts=1, probed=True), False),
        (running(15, restarts=3, lasted=20), False),
        (running(26, restarts=3, lasted=20), True),
        (running(6, restarts=1, lasted=86400), True),
    ],
)
def test_a_ready_container_counts_once_it_has_lasted(api, steady):
    assert (rollout.unsteady(api, deployment()) is None) == steady


def test_the_container_that_restarted_is_quoted_though_it_is_ready_now():
    assert "main's log:\n  no such link" in rollout.explain(running(1, restarts=2), deployment())


def test_a_log_that_the_kubelet_has_cleared_away_gives_way_to_the_newer_one():
    api = running(1, restarts=2)
    gone = "unable to retrieve container logs for containerd://04a7"
    api.text = lambda path: gone if "previous" in path else "no such link"
    assert "main's log:\n  no such link" in rollout.explain(api, deployment())


def test_a_rate_limit_is_left_to_the_kubelets_own_tries(watch):
    limited = pod("ErrImagePull", "429 Too Many Requests - Server message: toomanyrequests: rate limit")
    watch(0)
    watch(2, limited)
    assert "toomanyrequests" in watch(3 + rollout.PULL_PATIENCE, limited)
