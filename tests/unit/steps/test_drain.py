from itertools import count
from types import SimpleNamespace

from kdeploy.steps import drain
from kdeploy.steps.control import Control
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

    def drained(self):
        context = SimpleNamespace(api=self, control=Control(config_for({"n1": "ecw"}), lambda _: None))
        drain.wait_evicted(context, ["n1"], seconds=30, remedy="")
        return self.evicted


def test_a_replacement_that_tolerates_the_cordon_is_left():
    assert Node("aab", {"a": "a"}).drained() == ["a0", "a1", "b2"]


def test_another_workloads_late_pod_is_still_evicted():
    assert Node("a", {"a": "b"}).drained() == ["a0", "b1"]
