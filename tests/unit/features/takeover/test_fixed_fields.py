"""RKE's objects make room for ours, without a moment in which a pod stops or an account lacks its role."""

import json
from copy import deepcopy

import pytest

from kdeploy.clients.addons import records
from kdeploy.desired.model import Addon
from kdeploy.features.takeover import fixed_fields
from kdeploy.support.errors import TransientError

PODS = "/api/v1/namespaces/ns/pods"
SETS = "/apis/apps/v1/namespaces/ns/replicasets"


class Api:
    def __init__(self, *objects):
        self.objects, self.deletions = {self.path_of(body): deepcopy(body) for body in objects}, []

    @staticmethod
    def path_of(body):
        folder = {"Pod": PODS, "ReplicaSet": SETS, "ConfigMap": records.CONFIG_MAPS}.get(
            body["kind"], body["kind"]
        )
        return f"{folder}/{body['metadata']['name']}"

    def get(self, path):
        return self.objects.get(path)

    def items(self, path):
        return [body for key, body in self.objects.items() if key.startswith(path.partition("?")[0])]

    def apply(self, body):
        self.objects[self.path_of(body)] = body

    def patch(self, path, patch):
        self.objects[path]["metadata"].setdefault("labels", {}).update(patch["metadata"]["labels"])

    def delete(self, path, options=None):
        self.deletions.append((path, options, deepcopy(self.objects)))
        self.objects.pop(path, None)


def binding(role):
    return {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": "canal-calico", "uid": "1"},
        "roleRef": {"kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": "canal"}],
    }


def workload(**labels):
    metadata = {"name": "backend", "namespace": "ns", "uid": "2"}
    return {"kind": "Deployment", "metadata": metadata, "spec": {"selector": {"matchLabels": labels}}}


def dependent(kind, name, owner):
    return {"kind": kind, "metadata": {"name": name, "namespace": "ns", "ownerReferences": [{"uid": owner}]}}


def test_a_binding_to_another_role_lives_on_under_a_name_that_will_be_pruned():
    api = Api(binding("calico"))
    fixed_fields.make_room(api, Addon("canal", (binding("calico-node"),)))
    [(path, _, then)] = api.deletions
    copy = then["ClusterRoleBinding/canal-calico-of-rke"]
    assert path == "ClusterRoleBinding/canal-calico"
    assert (copy["roleRef"]["name"], copy["subjects"]) == ("calico", binding("")["subjects"])
    assert copy["metadata"] == {"name": "canal-calico-of-rke", "labels": {records.LABEL: "canal"}}
    [row] = json.loads(then[f"{records.CONFIG_MAPS}/kdeploy-addon-canal"]["data"]["objects"])
    assert row[1:4] == ["ClusterRoleBinding", "", "canal-calico-of-rke"]


def test_a_workload_with_another_selector_leaves_its_pods_to_its_successor():
    own, other = dependent("ReplicaSet", "own", "2"), dependent("ReplicaSet", "other", "9")
    api = Api(workload(app="old"), own, other, dependent("Pod", "pod", "3"))
    fixed_fields.make_room(api, Addon("ingress", (workload(name="new"),)))
    [(path, options, then)] = api.deletions
    assert (path, options) == ("Deployment/backend", {"propagationPolicy": "Orphan"})
    labels = {"name": "new", "pod-template-generation": None}
    labelled = [key for key, body in then.items() if body["metadata"].get("labels") == labels]
    assert labelled == [f"{SETS}/own", f"{PODS}/pod"]


def test_its_successor_waits_until_it_has_gone():
    api = Api(workload(app="old"))
    api.delete = lambda *_: None
    with pytest.raises(TransientError, match="is still being deleted"):
        fixed_fields.make_room(api, Addon("ingress", (workload(name="new"),)))


def test_what_fits_or_is_absent_is_left_alone():
    wanted = Addon("canal", (binding("calico-node"), workload(app="same")))
    for api in (Api(), Api(*wanted.objects)):
        before = deepcopy(api.objects)
        fixed_fields.make_room(api, wanted)
        assert (api.objects, api.deletions) == (before, [])
