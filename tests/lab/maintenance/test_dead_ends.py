"""Unfinished operations, wrong clocks and risky defaults. Each printed remedy is followed."""

import json
import shutil

import pytest

from tests.lab import workloads
from tests.lab.converge.test_upgrades import for_now, set_argument
from tests.lab.harness import KDEPLOY, eventually, run
from tests.lab.sharing import shared_lab
from tests.lab.workloads import failed, kill_at, planned, refused, remedy_in, state_of, up, verified

pytestmark = pytest.mark.long


@shared_lab
def lab(boot):
    lab = boot(nodes=3, workers=1)
    up(lab)
    workloads.write_data(lab)
    return lab


def is_cordoned(lab, node):
    return bool(lab.kubectl_json("get", "node", node)["spec"].get("unschedulable"))


def boots(lab, node):
    return lab.sh(node, "systemctl show --value --property UserspaceTimestampMonotonic").stdout


def test_every_command_respects_a_command_that_runs_or_has_failed(lab):
    before, patch = boots(lab, "n4"), "touch /root/begun; until [ -e /root/go ]; do sleep 0.2; done; exit 1"
    reboot = ("reboot", "n4", "--run", patch)
    kill_at(
        lab,
        "run command",
        *reboot,
        once=lambda: not lab.sh("n4", "test -e /root/begun", check=False).returncode,
    )
    for command in (
        ("reboot", "n4"),
        ("reboot", "n1", "--run", "true"),
        ("uncordon", "n4"),
        ("cert", "rotate"),
    ):
        error = refused(lab, *command)
        assert error["code"] == "unfinished" and "reboot --cancel" in error["remedy"]
    lab.sh("n4", "touch /root/go")
    assert failed(lab, *reboot)["error"]["code"] == "command_failed"
    with for_now(lab):
        set_argument(lab, "kubelet", "v", "1")
        up(lab, "--limit=n4")
    up(lab)
    assert is_cordoned(lab, "n4") and boots(lab, "n4") == before

    [problem] = failed(lab, "status")["problems"]
    lab.kdeploy(*remedy_in(problem["message"], "reboot --cancel"))
    up(lab)
    assert not is_cordoned(lab, "n4") and state_of(lab)["intent"] is None


@pytest.mark.parametrize("command", [("cert", "rotate", "--service=kubelet"), ("encrypt", "rotate-key")])
def test_a_rotation_can_be_given_up(lab, command):
    kill_at(lab, "n1: replace", *command)
    lab.kdeploy(*remedy_in(refused(lab, "up")["remedy"], "[a-z -]*--cancel"))
    up(lab)
    assert planned(lab) == [] and workloads.has_data(lab)
    assert len(state_of(lab)["encryption_keys"]) == 1


@pytest.mark.parametrize(
    ("offset", "command", "words"),
    [
        ("+5h", ("cert", "rotate"), "5.0 hours ahead of"),
        ("+4000d", ("up",), "4000 days ahead of"),
        ("-3d", ("cert", "rotate", "--rotate-ca"), "3 days behind"),
    ],
)
def test_a_wrong_clock_issues_and_saves_nothing(lab, offset, command, words):
    assert shutil.which("faketime"), "install Debian's faketime"
    before = (lab.directory / "cluster.kdstate").read_bytes()
    faked = ["env", "DONT_FAKE_MONOTONIC=1", "FAKETIME_DISABLE_SHM=1", "faketime", "-f", offset]
    result = run([*faked, *KDEPLOY, *command, "--output=json"], cwd=lab.directory, check=False, timeout=120)
    assert result.returncode == 3, result.stderr
    assert result.json["error"]["code"] == "clock" and words in result.json["error"]["message"]
    assert (lab.directory / "cluster.kdstate").read_bytes() == before


def test_a_lock_from_the_future_has_expired(lab):
    lab.sh("n1", "echo gone >/run/kdeploy/lock; touch -d '+5 hours' /run/kdeploy/lock")
    up(lab)


def budget(name, app, unavailable):
    spec = {"selector": {"matchLabels": {"app": app}}, "maxUnavailable": unavailable}
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name},
        "spec": spec,
    }


def dead_webhook_for_evictions_of(app):
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["pods/eviction"],
    }
    webhook = {
        "name": "evictions.example.test",
        "rules": [rule],
        "matchConditions": [{"name": "app", "expression": f"request.name.startsWith('{app}')"}],
        "clientConfig": {"url": "https://127.0.0.1:1/"},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    return kind | {"metadata": {"name": "evictions"}, "webhooks": [webhook]}


def test_each_pod_that_cannot_leave_is_named_and_the_others_leave(lab):
    causes = {
        "a-two-budgets": "more than one PodDisruptionBudget",
        "b-spent-budget": "The disruption budget spent",
        "c-dead-webhook": "failed calling webhook",
    }
    deployments = {name: workloads.deployment(lab, name, "n4") for name in (*causes, "z-free")}
    budgets = (
        budget("one", "a-two-budgets", 1),
        budget("two", "a-two-budgets", 1),
        budget("spent", "b-spent-budget", 0),
    )
    workloads.apply(lab, *deployments.values(), *budgets, dead_webhook_for_evictions_of("c-dead-webhook"))
    assert {workloads.running_pod(lab, name)["spec"]["nodeName"] for name in deployments} == {"n4"}

    error = failed(lab, "remove-node", "n4", "--drain-timeout=10")["error"]

    named = {part.partition("-")[0]: part for part in error["message"].split("default/")[1:]}
    assert error["code"] == "drain_blocked" and named.keys() == {"a", "b", "c"}, error
    assert all(cause in named[app[0]] for app, cause in causes.items()), error
    assert workloads.running_pod(lab, "z-free")["spec"]["nodeName"] != "n4"
    lab.kubectl("delete", "deployments,poddisruptionbudgets,validatingwebhookconfigurations", "--all")


def test_the_cpu_managers_policy_can_be_changed_and_a_crash_is_named_as_the_cause(lab):
    def policy():
        return json.loads(lab.sh("n4", "cat /var/lib/kubelet/cpu_manager_state").stdout)["policyName"]

    with for_now(lab):
        with lab.edit() as config:
            config["services"]["kubelet"]["config"] = {"cpuManagerPolicy": "static"}
        error = failed(lab, "up", "--limit=n4")["error"]
        assert error["code"] == "crash_loop" and "reserved" in error["message"].lower()
        with lab.edit() as config:
            config["services"]["kubelet"]["config"]["reservedSystemCPUs"] = "0"
        up(lab, "--limit=n4")
        assert policy() == "static"
    up(lab)
    assert policy() == "none"


def test_a_talkative_bashrc_is_no_firewall(lab):
    bashrc = f"/home/{lab.user}/.bashrc"
    lab.sh(
        "n1", f"touch {bashrc}; cp {bashrc} /root/bashrc; (echo 'printf hello'; cat /root/bashrc) >{bashrc}"
    )
    try:
        assert workloads.other_findings(lab.kdeploy("check", "--output=json")) == []
        assert up(lab).json["steps"] == []
    finally:
        lab.sh("n1", f"cat /root/bashrc >{bashrc}")


def test_etcds_data_moves_to_another_disk_under_load(lab):
    with for_now(lab):
        set_argument(lab, "etcd", "data-dir", "/mnt/fast/etcd")
        advised = remedy_in(lab.kdeploy("validate", check=False).stderr, "etcd")
    command = [word.replace("FOLDER", "/mnt/fast/etcd") for word in advised]
    lab.sh("n1", "mkdir /mnt/fast; mount -t tmpfs -o size=8g fast /mnt/fast")
    assert refused(lab, *command)["node"] == "n2"
    for node in ("n2", "n3"):
        lab.sh(node, "mkdir /mnt/fast")
    with workloads.writing_from(lab, "n4"):
        lab.kdeploy(*command)
    for node in ("n1", "n2", "n3"):
        lab.sh(node, "test -s /mnt/fast/etcd/member/snap/db -a -d /var/lib/etcd-before-move-*/member")
    assert not lab.kdeploy(*command, "--output=json").json["changed"] and planned(lab) == []

    lab.kdeploy("etcd", "snapshot-save", "--name=moved")
    lab.kdeploy("etcd", "snapshot-restore", "--name=moved")
    assert workloads.has_data(lab) and lab.sh("n2", "readlink /var/lib/etcd").stdout == "/mnt/fast/etcd\n"


@pytest.mark.spoils
def test_a_script_strands_no_volume_a_removal_ends_its_round_and_remove_leaves_a_way_back(lab):
    place = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["n4"]}]}
    volume = {
        "capacity": {"storage": "1Mi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": "/srv"},
        "claimRef": {"namespace": "default", "name": "ledger"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [place]}},
    }
    workloads.apply(
        lab, {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "v"}, "spec": volume}
    )
    assert failed(lab, "reboot", "n4", "--run=false")["error"]["code"] == "command_failed"
    assert "default/ledger on n4" in refused(lab, "remove-node", "n4")["message"]
    lab.kdeploy("remove-node", "n4", "--yes")
    assert state_of(lab)["intent"] is None

    said = lab.kdeploy("remove", "--yes").stderr
    [name] = {word.rpartition("/")[2] for word in said.split() if "before-remove" in word}
    lab.kdeploy("etcd", "snapshot-restore", "--name", name)
    assert workloads.has_data(lab)
    eventually(lambda: "network" in verified(lab), "`verify` to pass")
