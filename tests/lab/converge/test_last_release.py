"""Clusters that earlier releases built, under this one."""

import json
import sys

import pytest

from tests import CHECKOUT
from tests.lab import s3_server, steady_load, workloads
from tests.lab.harness import run
from tests.lab.workloads import has_data, planned, up, verified, write_data

FIRST_RELEASE, LAST_RELEASE = "9f4bd45", "13daa70"


def check_out(commit, folder):
    """Unpack a commit, and return the environment in which `kdeploy` runs from it."""
    run(["git", "-C", CHECKOUT, "archive", "--output", folder / "release.tar", commit])
    run(["tar", "-xf", "release.tar"], cwd=folder)
    variables = {"PYTHONPATH": str(folder)}
    found = run([sys.executable, "-c", "import kdeploy; print(kdeploy.__file__)"], env=variables, cwd="/")
    assert found.stdout.startswith(str(folder))
    return variables


def containers_of_pods(lab):
    pods = lab.kubectl_json("get", "pods", "--all-namespaces")["items"]
    return {status["containerID"] for pod in pods for status in pod["status"]["containerStatuses"]}


def state_format(lab):
    return json.loads((lab.directory / "cluster.kdstate").read_text())["format"]


def test_the_last_releases_pods_keep_running_and_its_snapshot_restores(boot, tmp_path):
    lab, released = boot(nodes=1, workers=1), check_out(LAST_RELEASE, tmp_path)
    with lab.edit() as config:
        config["kubernetes_version"] = f"v{lab.build().version}"
    up(lab, env=released)
    write_data(lab)
    workloads.apply(lab, *(workloads.pod(lab, f"on-{name}", name) for name in lab.hosts))

    def users_containers():
        pods = (workloads.running_pod(lab, f"on-{name}") for name in lab.hosts)
        return [pod["status"]["containerStatuses"][0]["containerID"] for pod in pods]

    before = users_containers()
    lab.kdeploy("etcd", "snapshot-save", "--name", "then", env=released)
    steps = planned(lab)
    assert {(step["node"], step["action"]) for step in up(lab).json["steps"]} == set(steps)
    assert users_containers() == before and planned(lab) == []
    assert lab.kubectl("config", "current-context").stdout == "local\n"
    assert verified(lab) >= {"pods", "network", "service", "dns"}

    lab.kubectl("delete", "secret", "precious")
    lab.kdeploy("etcd", "snapshot-restore", "--name", "then")
    assert has_data(lab) and workloads.ready_nodes(lab) == list(lab.hosts)


@pytest.mark.long
@pytest.mark.parametrize(("release", "its_format"), [(FIRST_RELEASE, 1), (LAST_RELEASE, 2)])
def test_each_release_comes_forward_under_load(boot, tmp_path, release, its_format):
    lab, released = boot(nodes=3, workers=1), check_out(release, tmp_path)
    up(lab, env=released)
    write_data(lab)
    steady_load.deploy(lab)
    lab.kdeploy("etcd", "snapshot-save", "--name", "then", env=released)
    assert state_format(lab) == its_format
    before, steps = containers_of_pods(lab), planned(lab)
    assert {("n4", "replace kubelet"), ("n4", "configure runtime"), ("n1", "replace etcd")} <= set(steps)

    with steady_load.running(lab, "n4", f"{release} to this release"):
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


@pytest.mark.long
def test_the_last_releases_uploads_go_on_until_up_encrypts_them(boot, tmp_path, tmp_path_factory):
    lab, released = boot(nodes=1), check_out(LAST_RELEASE, tmp_path)
    s3 = boot.enter_context(s3_server.running(tmp_path_factory.mktemp("s3"), lab.caller_address))
    with lab.edit() as config:
        config["kubernetes_version"] = f"v{lab.build().version}"
        config["services"]["etcd"] = {"backup_config": {"s3backupconfig": s3.settings}}
    up(lab, env=released)

    def after_the_next_upload():
        lab.sh("n1", "touch -c -d '13 hours ago' /var/lib/etcd-snapshots/recurring-*")
        lab.sh("n1", "systemctl start kdeploy-snapshot")
        return [name.partition(".")[2] for name in s3.files() if name.startswith("recurring-")]

    assert after_the_next_upload() == ["tar.gz"]
    assert workloads.refused(lab, "up")["code"] == "s3_unencrypted"
    lab.kdeploy("cert", "rotate", "--service=kubelet")
    assert after_the_next_upload() == ["tar.gz"] * 2
    assert "readable" in lab.kdeploy("etcd", "snapshot-save", "--name=by-hand").stderr

    passphrase = {"KDEPLOY_STATE_PASSPHRASE": "correct horse"}
    up(lab, env=passphrase)
    assert after_the_next_upload() == ["tar.gz.enc"] * 3

    # A host that has lost its key uploads nothing, until `up` has given it back.
    lab.sh("n1", "rm /etc/kdeploy/state/upload.key")
    with pytest.raises(AssertionError, match="kdeploy-snapshot"):
        after_the_next_upload()
    assert "no key to encrypt" in lab.kdeploy("etcd", "snapshot-list", env=passphrase).stderr
    up(lab, env=passphrase)
    assert after_the_next_upload() == ["tar.gz.enc"] * 5
