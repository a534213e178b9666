"""The daily commands, on the smallest cluster that has a worker."""

import json
import signal

import pytest

from tests.lab import workloads
from tests.lab.harness import eventually
from tests.lab.sharing import shared_lab
from tests.lab.workloads import failed, planned, refused, up


@shared_lab
def lab(boot):
    lab = boot(nodes=1, workers=1)
    up(lab)
    return lab


def is_cordoned(lab, node):
    return lab.kubectl_json("get", "node", node)["spec"].get("unschedulable", False)


def test_a_drain_lasts_until_it_is_lifted(lab):
    workloads.apply(lab, workloads.deployment(lab, "mover", "n2"), workloads.pod(lab, "lonely", "n2"))
    workloads.running_pod(lab, "mover")
    assert "default/lonely has no controller" in refused(lab, "drain", "n2")["message"]
    assert refused(lab, "reboot", "n2")["code"] == "drain_blocked" and not is_cordoned(lab, "n2")
    lab.kdeploy("drain", "n2", "--force")
    assert workloads.running_pod(lab, "mover")["spec"]["nodeName"] == "n1"
    assert is_cordoned(lab, "n2") and planned(lab) == []
    assert lab.kdeploy("uncordon", lab.address("n2"), "--output=json").json["changed"]
    assert not is_cordoned(lab, "n2")


def test_a_restart_keeps_the_container_and_its_log_can_be_followed(lab):
    before = {name: lab.containers(name) for name in ("n1", "n2")}
    with lab.spawn("logs", "n2", "kube-proxy", "--follow", "--tail=1") as following:
        assert following.stdout.readline()
        following.send_signal(signal.SIGINT)
    eventually(lambda: lab.sh("n2", "! pgrep -f 'logs --tai[l]'"), "the host's end of the log to stop", 10)
    lab.kdeploy("restart", "kubelet", "--limit", "n2")
    after = lab.containers("n2")
    assert [name for name in after if after[name] != before["n2"][name]] == ["kubelet"]
    assert after["kubelet"][0] == before["n2"]["kubelet"][0] and lab.containers("n1") == before["n1"]
    for component in ("kubelet", "runtime"):
        assert len(lab.kdeploy("logs", "n2", component, "--tail=3", "--output=json").json["lines"]) == 3
    for words in (("logs", "n2", "etcd"), ("logs", "n2", "kubelt"), ("restart", "etcd", "--limit=n2")):
        assert lab.kdeploy(*words, check=False).returncode == 2


def test_exec_runs_as_the_user_or_as_root_and_ends_a_command_that_takes_too_long(lab):
    def outputs(*words):
        return {
            host["node"]: (host["exit_code"], host["stdout"])
            for host in lab.kdeploy("exec", "--output=json", *words, check=False).json["hosts"]
        }

    assert outputs("--", "id", "-un") == dict.fromkeys(("n1", "n2"), (0, f"{lab.user}\n"))
    script = 'printf "%s|" "$(id -un)" "$(uname -n)" "$1"; test -r /etc/shadow && exit 7'
    assert outputs(
        "--root", "--limit", lab.address("n2"), "--", "sh", "-c", script, "sh", "it's $HOME *"
    ) == {"n2": (7, "root|n2|it's $HOME *|")}
    slow = ("--timeout=2", "--", "sh", "-c", "echo begun; sleep 4321; :")
    assert outputs("--root", "--limit=n1", *slow) == {"n1": (None, "begun\n")}
    eventually(lambda: lab.sh("n1", "! pgrep -f 'sleep 432[1]'"), "the command to end", 20)


@pytest.mark.long
def test_a_host_reboots_after_its_command_and_only_if_it_asks(lab):
    assert refused(lab, "reboot")["code"] == "not_confirmed"
    assert lab.kdeploy("reboot", "--if-required", "--output=json").json["steps"] == []
    lab.sh("n2", "touch /run/since-boot")
    error = failed(lab, "reboot", "n2", "--run", 'echo "it\'s $(id -un)"; exit 7')["error"]
    assert error["code"] == "command_failed" and "status 7\n  it's root" in error["message"]
    assert is_cordoned(lab, "n2") and refused(lab, "cert", "rotate")["code"] == "unfinished"
    lab.sh("n2", "test -e /run/since-boot")
    lab.kdeploy(
        "reboot", "n2", "--if-required", "--run", "systemctl restart docker; touch /run/reboot-required"
    )
    lab.sh("n2", "test ! -e /run/since-boot")
    assert not is_cordoned(lab, "n2") and planned(lab) == []
    assert workloads.state_of(lab)["intent"] is None


@pytest.mark.spoils
def test_the_passphrase_is_set_changed_and_dropped_everywhere(lab):
    def copies():
        files = [lab.directory / "cluster.kdstate", *(lab.directory / "cluster.kdstate.history").iterdir()]
        texts = [
            *(file.read_text() for file in files),
            lab.sh("n1", "cat /etc/kdeploy/state/*.kdstate").stdout,
        ]
        return {"encrypted" in json.loads(text) for text in texts}

    def change(old, *flags):
        lab.kdeploy("state", "passphrase", *flags, env={"KDEPLOY_STATE_PASSPHRASE": old})

    (lab.directory / "first").write_bytes(b"\xef\xbb\xbfone\r\n")
    (lab.directory / "second").write_text("two")
    change("", "--new-file=first")
    assert copies() == {True}
    change("one", "--new-file=second")
    change("one", "--new-file=second")  # as after a kill
    (lab.directory / "cluster.kdstate").unlink()
    assert (
        refused(lab, "state", "recover", env={"KDEPLOY_STATE_PASSPHRASE": "one"})["code"]
        == "state_passphrase"
    )
    lab.kdeploy("state", "recover", env={"KDEPLOY_STATE_PASSPHRASE": "two"})
    change("two", "--drop")
    assert copies() == {False} and planned(lab) == []
