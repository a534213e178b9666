from itertools import count
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from kdeploy.clients.https import Response
from kdeploy.steps import drain
from kdeploy.steps.control import Control
from kdeploy.support.errors import KdeployError, TransientError
from tests.unit.plan.world import config_for


class Node:
    """Pods end as soon as they are evicted. `arrivals` says whose pod follows the eviction of whose."""

    def __init__(self, owners, arrivals):
        self.numbers, self.arrivals, self.evicted = count(), arrivals, []
        self.pods = list(map(self.pod, owners))

    def pod(self, owner):
        name = f"{owner}{next(self.numbers)}"
        owners = [{"kind": "ReplicaSet", "uid": owner}]
        metadata = {"name": name, "namespace": "a", "uid": name, "ownerReferences": owners}
        return {"metadata": metadata, "spec": {"nodeName": "n1"}, "status": {}}

    def items(self, _):
        return list(self.pods)

    def request(self, _method, _path, eviction):
        name = eviction["metadata"]["name"]
        self.evicted.append(name)
        self.pods = [pod for pod in self.pods if pod["metadata"]["name"] != name]
        self.pods += map(self.pod, self.arrivals.get(name[0], ""))
        return SimpleNamespace(status=201)

    def drained(self, seconds=30):
        context = SimpleNamespace(api=self, control=Control(config_for({"n1": "ecw"}), lambda _: None))
        drain.wait_evicted(context, ["n1"], seconds=seconds, remedy="")
        return self.evicted


def test_a_replacement_that_tolerates_the_cordon_is_left():
    assert Node("aab", {"a": "a"}).drained() == ["a0", "a1", "b2"]


def test_another_workloads_late_pod_is_still_evicted():
    assert Node("a", {"a": "b"}).drained() == ["a0", "b1"]


def test_a_pod_that_the_api_fails_on_holds_up_no_other_and_is_named():
    node = Node("ab", {})
    evict = node.request

    def request(method, path, eviction):
        if "/a0/" in path:
            raise TransientError("the API server on n1 answered 500: more than one PodDisruptionBudget")
        return evict(method, path, eviction)

    node.request = request
    with pytest.raises(KdeployError, match=r"a/a0 on n1 .*more than one"):
        node.drained(seconds=0.1)
    assert node.evicted == ["b1"]


def test_an_eviction_is_not_asked_for_again_before_the_api_allows_it():
    node = Node("a", {})
    node.request = Mock(return_value=Response(429, b'{"message": "busy"}', {"retry-after": "10"}))
    with pytest.raises(KdeployError, match="busy"):
        node.drained(seconds=0.3)
    assert node.request.call_count == 1
