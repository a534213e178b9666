"""A cluster that the first release built, under this one."""

import json

import pytest

from tests import CHECKOUT
from tests.lab import steady_load, workloads
from tests.lab.harness import run
from tests.lab.workloads import has_data, planned, up, verified, write_data

RELEASE = "9f4bd45"


@pytest.fixture
def released(tmp_path):
    """The environment in which `kdeploy` is that release."""
    run(["git", "-C", CHECKOUT, "archive", "--output", tmp_path / "release.tar", RELEASE])
    run(["tar", "-xf", "release.tar"], cwd=tmp_path)
    return {"PYTHONPATH": str(tmp_path)}


def containers_of_pods(lab):
    pods = lab.kubectl_json("get", "pods", "--all-namespaces")["items"]
    return {status["containerID"] for pod in pods for status in pod["status"]["containerStatuses"]}


def state_format(lab):
    return json.loads((lab.directory / "cluster.kdstate").read_text())["format"]


@pytest.mark.long
def test_its_pods_keep_running_and_its_snapshot_restores(boot, released):
    lab = boot(nodes=3, workers=1)
    up(lab, env=released)
    write_data(lab)
    steady_load.deploy(lab)
    lab.kdeploy("etcd", "snapshot-save", "--name", "then", env=released)
    assert state_format(lab) == 1
    before, steps = containers_of_pods(lab), planned(lab)
    assert {("n4", "replace kubelet"), ("n4", "configure runtime"), ("n1", "replace etcd")} <= set(steps)

    with steady_load.running(lab, "n4", "the first release to this one"):
        done = up(lab).json["steps"]
    assert {(step["node"], step["action"]) for step in done} == set(steps)
    assert containers_of_pods(lab) == before
    assert lab.sh("n4", "pgrep -cx kubelet").stdout == "1\n"
    assert planned(lab) == []
    assert verified(lab) >= {"pods", "network", "service", "dns"}

    lab.kubectl("delete", "secret", "precious")
    lab.kdeploy("etcd", "snapshot-restore", "--name", "then")
    assert has_data(lab) and state_format(lab) == 3
    assert workloads.ready_nodes(lab) == list(lab.hosts)
