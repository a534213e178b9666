"""Reboots, defragmentation and a move of the encryption keys, on a cluster that has to keep serving."""

import base64
import json
import os

import pytest

from tests.lab import outside_writer, steady_load, workloads
from tests.lab.harness import eventually
from tests.lab.sharing import shared_lab
from tests.lab.workloads import failed, kill_at, planned, read_until, up

pytestmark = pytest.mark.long
REBOOTED = ("n1", "n2", "n3", "n4")


@shared_lab
def lab(boot):
    """n5 only carries the clients."""
    lab = boot(nodes=3, workers=2)
    up(lab)
    steady_load.deploy(lab)
    return lab


def test_a_round_of_reboots_survives_being_killed(lab):
    words = ("reboot", *REBOOTED, "--run", "echo patched >>/root/patches")
    for name in REBOOTED:
        lab.sh(name, "touch /run/since-boot")
    with steady_load.running(lab, "n5", "reboots") as report:
        with lab.spawn(*words) as process:
            read_until(process, r"n2: reboot \(")
            eventually(
                lambda: "etcd" not in lab.sh("n2", "pgrep -l etcd", check=False).stdout, "n2 to go down"
            )
            process.kill()
        kill_at(lab, r"n3: run command: done", *words)
        finished = lab.kdeploy(*words, "--output=json").json
    assert report["calls"]["failed"] == 0
    assert {step["node"] for step in finished["steps"]} == {"n3", "n4"}
    for name in REBOOTED:
        assert lab.sh(name, "test ! -e /run/since-boot && cat /root/patches").stdout == "patched\n"
    assert planned(lab) == [] and lab.kdeploy("status", "--output=json").json["warnings"] == []


def test_a_bloated_database_shrinks_while_the_api_serves(lab):
    for _ in range(6):
        bodies = (
            {
                "metadata": {"name": f"bloat-{n}", "labels": {"bloat": "yes"}},
                "data": {"x": os.urandom(400_000).hex()},
            }
            for n in range(20)
        )
        items = [{"apiVersion": "v1", "kind": "ConfigMap", **body} for body in bodies]
        lab.kubectl(
            "create", "-f", "-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        )
        lab.kubectl("delete", "--raw", "/api/v1/namespaces/default/configmaps?labelSelector=bloat")
    with steady_load.running(lab, "n5", "defragmentation") as report:
        result = lab.kdeploy("etcd", "defrag", "--output=json").json
    print([(old["size"], new["size"]) for old, new in zip(result["before"], result["after"], strict=True)])
    assert report["writes"]["failed"] == 0
    assert max(member["size"] for member in result["after"]) < min(m["size"] for m in result["before"]) / 5
    assert result["steps"][-1]["node"] == next(
        member["node"] for member in result["before"] if member["leader"]
    )


def test_encryption_moves_to_a_custom_configuration_and_back(lab):
    def stored(path):
        script = (
            f"docker exec etcd etcdctl get --print-value-only /registry/{path} | head -c 40 | tr -cd a-z0-9:"
        )
        return lab.sh("n1", script).stdout

    workloads.write_data(lab)
    lab.kubectl("create", "configmap", "notes", "--from-literal=text=hello")
    key = base64.b64encode(os.urandom(32)).decode()
    providers = [{"aescbc": {"keys": [{"name": "mine", "secret": key}]}}]
    custom = {
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets", "configmaps"], "providers": providers}],
    }
    with outside_writer.writing(lab, ("n1", "n2", "n3")):
        with lab.edit() as config:
            config["services"]["kube-api"] = {"secrets_encryption_config": {"custom_config": custom}}
        up(lab)
        assert "aescbc:v1:mine" in stored("secrets/default/precious") and planned(lab) == []
        assert "aescbc:v1:mine" in stored("configmaps/default/notes")
        with lab.edit() as config:
            del config["services"]["kube-api"]
        assert key not in lab.kdeploy("plan").stdout
        kill_at(lab, r"n2: replace kube-apiserver \(", "up")
        up(lab)
    assert "secretbox" in stored("secrets/default/precious") and "enc:" not in stored(
        "configmaps/default/notes"
    )
    assert workloads.has_data(lab) and planned(lab) == []
    assert key not in (lab.directory / "cluster.kdstate").read_text()


@pytest.mark.spoils
def test_a_round_stops_at_a_host_that_stays_away(lab):
    with lab.edit() as config:
        config["timeouts"] = {"reboot": 25, "ssh": 5}
    before = lab.containers("n5")
    error = failed(lab, "reboot", "n4", "n5", "--run", "systemctl mask ssh.service ssh.socket")["error"]
    assert (error["code"], error["node"]) == ("reboot_failed", "n4") and lab.containers("n5") == before
    assert failed(lab, "reboot", "n4", "n5", "--run", "true")["error"]["code"] == "reboot_failed"
    lab.kdeploy("reboot", "--cancel")
    assert workloads.state_of(lab)["intent"] is None


def test_the_only_control_plane_host_stays_away_for_longer_than_the_lock_lasts(boot):
    lab = boot(nodes=1)
    up(lab)
    slow = "mkdir -p /etc/systemd/system/ssh.service.d; printf '[Service]\\nExecStartPre=sleep 50\\n' >$_/slow.conf"
    lab.sh("n1", slow)
    lab.kdeploy("reboot", "--yes")
    assert planned(lab) == []
