"""How a node's pods stop, and that they must come back."""

import shlex
import subprocess
from datetime import datetime
from types import SimpleNamespace

import pytest

from kdeploy.desired import layout
from kdeploy.desired.node_object import CORDONED
from kdeploy.features.takeover import comeback, graceful_stop
from kdeploy.steps.control import Control
from kdeploy.support.errors import KdeployError
from kdeploy.support.templating import render
from tests.unit.features.takeover.pods import pod
from tests.unit.plan.world import config_for


def rounds(*pods, docker="docker"):
    running = {
        (p["metadata"]["uid"], name): f"{p['metadata']['uid']}-{name}"
        for p in pods
        for name in ("main", "side")
    }
    return graceful_stop.rounds(pods, running, [docker], "helper")


def hooked(hook, **options):
    ports = [{"name": "web", "containerPort": 81}]
    return pod("a1", container={"lifecycle": {"preStop": hook}, "ports": ports}, **options)


def test_sidecars_and_the_hosts_network_stop_last():
    sidecar = [{"name": "setup"}, {"name": "side", "restartPolicy": "Always"}]
    found = rounds(pod("a1", hostNetwork=True), pod("b1", initContainers=sidecar), pod("c1"))
    assert [[stop.container for stop in stops] for stops in found] == [
        ["b1-main", "c1-main"],
        ["b1-side"],
        ["a1-main"],
    ]


@pytest.mark.parametrize(
    ("hook", "ending"),
    [
        ({"sleep": {"seconds": 4}}, ["sleep", "4"]),
        (
            {"httpGet": {"port": "web", "path": "/quit?a&b", "httpHeaders": [{"name": "A", "value": "b c"}]}},
            ["--header=A: b c", "http://10.42.0.9:81/quit?a&b"],
        ),
        ({"httpGet": {"port": 82, "scheme": "HTTPS", "host": "::1"}}, ["https://[::1]:82/"]),
    ],
)
def test_each_kind_of_hook_becomes_a_command(hook, ending):
    [[stop]] = rounds(hooked(hook))
    assert shlex.split(stop.hook)[-len(ending) :] == ending


def test_a_hook_that_fails_stays_text_and_is_followed_by_the_stop(tmp_path):
    docker = tmp_path / "docker"
    docker.write_text(f"#!/bin/sh\nprintf '%s\\n' \"$@\" >>{tmp_path}/calls; exit 1\n")
    docker.chmod(0o755)
    hook = {"exec": {"command": ["echo", "a 'b' $(c) {{ d }}"]}}
    [stops] = rounds(hooked(hook, terminationGracePeriodSeconds=900), docker=str(docker))
    script = render("host/rke-stop-pods.sh.j2", stops=stops, docker=docker, layout=layout)
    subprocess.run(["sh"], input=script, text=True, check=True)
    *words, seconds, container = (tmp_path / "calls").read_text().splitlines()
    assert (words, container) == (["exec", "a1-main", *hook["exec"]["command"], "stop", "-t"], "a1-main")
    assert 600 < int(seconds) <= 900


class Api:
    def __init__(self, *pods):
        self.pods, self.annotations, self.replicas = list(pods), {}, 3

    def get(self, path):
        if "/nodes/" in path:
            return {"metadata": {"annotations": self.annotations}}
        return (
            None
            if self.replicas is None
            else {"metadata": {"uid": path}, "spec": {"replicas": self.replicas}}
        )

    def path_of(self, body):
        return body["metadata"]["name"][0]

    def items(self, path):
        if "/events" in path:
            return []
        return [p for p in self.pods if "nodeName" not in path or path.endswith(p["spec"]["nodeName"])]

    def text(self, _):
        return ""

    def patch(self, _, patch):
        self.annotations |= patch["metadata"]["annotations"]

    def wait(self):
        config = config_for({"n1": "ecw"}, timeouts={"addons": 1})
        comeback.wait_for_owners(SimpleNamespace(api=self, control=Control(config, lambda _: None)), "n1")


@pytest.fixture
def drained():
    """One of a's three pods, and b's only one, were not ready before either."""
    api = Api(pod("a1"), pod("a2", "n2"), pod("a3", "n2", ready=False), pod("b1", ready=False))
    comeback.remember(api, "n1")
    api.annotations[CORDONED] = "true"
    api.pods[0] = pod("a4", "n2", ready=False)
    return api


def test_a_workload_that_lost_a_ready_pod_fails_the_node_also_after_a_kill(drained):
    comeback.remember(drained, "n1")
    with pytest.raises(KdeployError, match="Deployment shop/a has 1 of 2 pods ready: pod a4 on n2"):
        drained.wait()
    drained.pods[0] = pod("a4", "n2")
    drained.wait()


def test_a_pod_that_is_ready_only_between_its_crashes_has_not_come_back(drained):
    drained.pods[0] = pod("a4", "n2")
    running = {"running": {"startedAt": "2026-01-01T00:00:00Z"}}
    drained.pods[0]["status"]["containerStatuses"] = [{"name": "main", "restartCount": 2, "state": running}]
    drained.server_time = datetime.fromisoformat("2026-01-01T00:00:01Z")
    with pytest.raises(KdeployError, match=r"1 of 2 pods ready: .*only just restarted"):
        drained.wait()
    drained.server_time = datetime.fromisoformat("2026-01-01T00:01:00Z")
    drained.wait()


@pytest.mark.parametrize("replicas", [1, None])
def test_a_workload_that_was_scaled_down_or_deleted_is_not_awaited(drained, replicas):
    with pytest.raises(KdeployError):
        drained.wait()
    drained.replicas = replicas
    drained.wait()
