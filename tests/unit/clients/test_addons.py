"""Faults that a real API server shows too rarely to test against."""

import json
from types import SimpleNamespace
from urllib.parse import parse_qs

import pytest

from kdeploy.clients.addons.engine import describe_changes
from kdeploy.clients.https import Response
from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.desired.model import Addon
from kdeploy.plan.actions import ApplyAddon
from kdeploy.steps.control import Control
from kdeploy.steps.objects import apply_addon
from kdeploy.support.errors import KdeployError, TransientError
from tests.unit.config.helpers import NODE, config_of


class Server:
    """Stores what is applied. `faults` holds, by an object's name, what its next writes meet."""

    def __init__(self):
        self.objects, self.faults, self.writes, self.reads = {}, {}, [], 0
        self.api = KubernetesClient({"n1": self})

    def request(self, method, path, *, body, **_):
        path, _, query = path.partition("?")
        name = path.rpartition("/")[2]
        if method == "GET":
            self.reads += 1
            if label := parse_qs(query).get("labelSelector"):
                found = [
                    o
                    for p, o in self.objects.items()
                    if f"/{name}/" in p and label[0] in o["metadata"]["labels"]
                ]
                return self._reply(200, {"items": found})
            return self._reply(200 if path in self.objects else 404, self.objects.get(path, {}))
        self.writes.append(name)
        if fault := self.faults.get(name) and self.faults[name].pop(0):
            if isinstance(fault, Exception):
                raise fault
            return self._reply(fault[0], {"message": fault[1]})
        if method == "DELETE":
            return self._reply(200, self.objects.pop(path))
        self.objects[path] = stored = json.loads(body)
        stored["metadata"] |= {"uid": name, "resourceVersion": "1"}
        if "/namespaces/" in path and stored["kind"] != "Namespace":
            stored["metadata"].setdefault("namespace", "default")
        return self._reply(200, stored)

    def _reply(self, status, document):
        return Response(status, json.dumps(document).encode())

    def apply(self, *objects):
        config = config_of(NODE + "timeouts: {addons: 10}")
        control = Control(config, lambda _: None)
        apply_addon(
            SimpleNamespace(
                api=self.api, control=control, config=config, state=SimpleNamespace(addon_namespace="default")
            ),
            "",
            ApplyAddon(Addon("mine", objects)),
        )

    def changes(self, *objects):
        return {
            name: str(found) for name, found in describe_changes(self.api, [Addon("mine", objects)]).items()
        }

    def names(self):
        return {path.rpartition("/")[2] for path in self.objects}


def body(name, kind="ConfigMap", version="v1"):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}}


def test_conflicts_and_timeouts_are_retried_without_repeating_the_rest():
    server = Server()
    server.faults["b"] = [
        (409, "the object has been modified"),
        (500, "etcdserver: request timed out"),
        TransientError("no answer"),
        (429, "too many requests"),
    ]
    server.apply(body("a"), body("b"))
    assert (server.writes.count("a"), server.writes.count("b")) == (1, 5)
    assert server.changes(body("a"), body("b")) == {}


@pytest.mark.parametrize(
    "fault", [(422, "is invalid"), (403, "denied"), (500, "failed to create typed patch object")]
)
def test_a_rejection_is_neither_retried_nor_ignored(fault):
    server = Server()
    server.faults["b"] = [fault]
    with pytest.raises(KdeployError, match=f"ConfigMap default/b: .*{fault[1]}"):
        server.apply(body("a"), body("b"))
    assert server.writes.count("b") == 1


def test_what_a_failed_run_made_is_pruned_later_and_it_prunes_nothing_itself():
    server = Server()
    server.apply(body("old"))
    server.faults["bad"] = [(422, "is invalid")]
    with pytest.raises(KdeployError):
        server.apply(body("new"), body("bad"))
    assert {"old", "new"} <= server.names()
    server.apply()
    assert server.names() == set()


def test_webhooks_come_last_and_workloads_after_their_settings():
    server = Server()
    server.apply(
        body("api", "APIService", "apiregistration.k8s.io/v1"),
        body("pods", "Deployment", "apps/v1"),
        body("map"),
    )
    assert server.writes[1:-1] == ["map", "pods", "api"]


def test_comparing_costs_one_request_for_each_kind():
    server = Server()
    objects = [body(f"{kind.lower()}-{n}", kind) for kind in ("ConfigMap", "Service") for n in range(50)]
    server.apply(*objects)
    server.reads = 0
    assert server.changes(*objects) == {}
    assert server.reads == 3


def test_pruning_spares_namespaces_and_what_was_made_anew_by_hand():
    server = Server()
    server.apply(body("shop", "Namespace"), body("remade"), body("ours"))
    server.objects["/api/v1/namespaces/default/configmaps/remade"]["metadata"]["labels"] = {}
    server.apply()
    assert server.names() == {"shop", "remade"}
