from types import SimpleNamespace

import pytest

from kdeploy.addons import rollout
from kdeploy.errors import KdeployError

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
