"""Workers come and go, and the state and the lock guard the cluster."""

import json
import shutil
import signal
import time

import pytest

from kdeploy.engine import host_lock
from tests.lab import workloads as w
from tests.lab.harness import eventually
from tests.lab.sharing import shared_lab


@shared_lab
def deployed(boot):
    lab = boot(nodes=1, workers=2)
    w.up(lab)
    w.write_data(lab)
    lab.sh("n2", "ip address add 10.213.87.202/24 dev eth0")
    lab.first_file = lab.config_path.read_text()
    return lab


@pytest.fixture
def lab(deployed):
    """With the nodes and settings that it had at first."""
    if deployed.config_path.read_text() != deployed.first_file:
        deployed.config_path.write_text(deployed.first_file)
        w.up(deployed)
    return deployed


@pytest.fixture
def colleague(lab, tmp_path):
    """Another copy of the folder."""
    for name in ("cluster.yml", "cluster.kdstate"):
        shutil.copy(lab.directory / name, tmp_path)
    return tmp_path


def node_spec(lab, name):
    return lab.kubectl_json("get", "node", name)["spec"]


def test_labels_and_taints_follow_the_file_and_spare_an_administrators(lab):
    lab.kubectl("label", "node", "n2", "by=hand")
    lab.kubectl("taint", "node", "n2", "by=hand:PreferNoSchedule")
    with lab.edit() as config:
        config["nodes"][1].update(labels={"disk": "ssd"}, taints=[{"key": "gpu", "effect": "NoSchedule"}])
    assert [step["action"] for step in w.up(lab).json["steps"]] == ["save state", "update node"]
    assert lab.kubectl_json("get", "node", "n2")["metadata"]["labels"]["disk"] == "ssd"
    assert {taint["key"] for taint in node_spec(lab, "n2")["taints"]} == {"by", "gpu"}
    with lab.edit() as config:
        del config["nodes"][1]["labels"], config["nodes"][1]["taints"]
    w.up(lab)
    labels = lab.kubectl_json("get", "node", "n2")["metadata"]["labels"]
    assert ("disk" in labels, labels["by"]) == (False, "hand")
    assert [taint["key"] for taint in node_spec(lab, "n2")["taints"]] == ["by"]
    lab.kubectl("taint", "node", "n2", "by-")


def test_unsafe_edits_are_refused(lab):
    original, before = lab.config_path.read_text(), w.state_of(lab)

    def code_after(old, new, *flags, exit_code=3):
        lab.config_path.write_text(original.replace(old, new))
        result = w.up(lab, *flags, check=False)
        lab.config_path.write_text(original)
        assert result.returncode == exit_code, result.stderr
        return result.json["error"]["code"]

    assert code_after("hostname_override: n2", "hostname_override: other") == "rename"
    assert code_after("[controlplane, etcd, worker]", "[controlplane, worker]") == "last_node"
    assert (
        code_after("[controlplane, etcd, worker]", "[controlplane, etcd]", "--no-remove")
        == "removal_declined"
    )
    assert code_after("plugin: static", "plugin: none") == "immutable"
    twin = f"nodes:\n  - {{address: 10.213.87.202, user: {lab.user}, role: [worker]}}\n"
    assert code_after("nodes:\n", twin, exit_code=2) == "duplicate_host"
    assert w.refused(lab, "remove-node", "n1")["code"] == "last_node"
    assert w.refused(lab, "remove-node", "n2", "n3")["code"] == "mass_removal"
    w.set_nodes(lab, n1="ecw", n2="w")
    assert w.refused(lab, "up", "--no-remove")["code"] == "removal_declined"
    lab.config_path.write_text(original)

    identity = lab.sh("n3", "cat /etc/kdeploy/identity").stdout
    lab.sh("n3", "echo 0000000000000000 1111111111111111 >/etc/kdeploy/identity")
    assert w.refused(lab, "up")["code"] == "foreign_host"
    lab.sh("n3", "cat >/etc/kdeploy/identity", input=identity)
    assert w.state_of(lab) == before
    assert w.planned(lab) == []


@pytest.mark.long
def test_a_changed_address_keeps_the_node(lab):
    uid = lab.kubectl_json("get", "node", "n2")["metadata"]["uid"]
    with lab.edit() as config:
        config["nodes"][1]["address"] = "10.213.87.202"
        del config["nodes"][1]["hostname_override"]
    w.up(lab)
    assert w.ready_nodes(lab) == ["n1", "n2", "n3"]
    assert lab.kubectl_json("get", "node", "n2")["metadata"]["uid"] == uid
    with lab.edit() as config:
        config["nodes"][1]["address"] = "10.213.87.203"
    assert w.failed(lab, "up")["failed_nodes"] == ["10.213.87.203"]
    assert w.ready_nodes(lab) == ["n1", "n2", "n3"]
    w.set_nodes(lab, n1="ecw", n2="w", n3="w")
    w.up(lab)
    assert [node["name"] for node in w.state_of(lab)["nodes"]] == ["n1", "n2", "n3"]


def test_a_blocked_drain_names_the_budget_and_with_force_moves_pods_and_restarts_nothing_elsewhere(lab):
    w.apply(lab, w.deployment(lab, "guarded", prefer="n3"))
    pod = w.running_pod(lab, "guarded")
    assert pod["spec"]["nodeName"] == "n3"
    lab.kubectl("create", "pdb", "keep-one", "--selector=app=guarded", "--min-available=1")
    listed = lab.config_path.read_text()
    error = w.failed(lab, "remove-node", "n3", "--drain-timeout=3")["error"]
    assert error["code"] == "drain_blocked"
    assert pod["metadata"]["name"] in error["message"]
    assert "keep-one" in error["message"]
    assert not node_spec(lab, "n3").get("unschedulable")
    lab.kubectl("cordon", "n3")
    w.failed(lab, "remove-node", "n3", "--drain-timeout=1")
    assert w.up(lab).json["steps"] == []
    assert node_spec(lab, "n3")["unschedulable"]
    assert lab.config_path.read_text() == listed

    before = {name: lab.containers(name) for name in ("n1", "n2")}
    lab.config_path.write_text(f"# Mine.\n{lab.config_path.read_text()}")
    assert lab.kdeploy("remove-node", "n3", "--dry-run", "--output=json").json["steps"]
    assert w.node_names(lab) == ["n1", "n2", "n3"]
    lab.kdeploy("remove-node", lab.address("n3"), "--force", "--drain-timeout=2")
    lab.kubectl("delete", "pdb", "keep-one")
    assert w.node_names(lab) == ["n1", "n2"]
    assert w.running_pod(lab, "guarded")["spec"]["nodeName"] != "n3"
    assert {name: lab.containers(name) for name in before} == before
    assert lab.containers("n3") == {}
    text = lab.config_path.read_text()
    assert text.startswith("# Mine.\n")
    assert lab.address("n3") not in text + json.dumps(w.state_of(lab) | {"former_nodes": []})
    assert w.planned(lab) == []
    assert lab.kdeploy("remove-node", "n3", "--output=json").json["steps"] == []


@pytest.mark.long
def test_a_repeated_removal_renews_a_copy_that_its_last_step_missed(lab):
    lab.sh("n1", "cp -a /etc/kdeploy/state /root/earlier")
    lab.kdeploy("remove-node", "n3")
    lab.sh("n1", "cp -a /root/earlier/. /etc/kdeploy/state")
    steps = lab.kdeploy("remove-node", "n3", "--output=json").json["steps"]
    assert [(step["action"], step["reason"]) for step in steps] == [("save state", "renew the copy on n1")]
    assert w.planned(lab) == []


def test_one_edit_replaces_a_worker(lab):
    lab.kdeploy("remove-node", "n3")
    w.apply(lab, w.deployment(lab, "mobile", prefer="n2"))
    assert w.running_pod(lab, "mobile")["spec"]["nodeName"] == "n2"
    before = lab.containers("n1")
    w.set_nodes(lab, n1="ecw", n3="w")
    w.up(lab)
    assert w.ready_nodes(lab) == w.node_names(lab) == ["n1", "n3"]
    assert w.running_pod(lab, "mobile")["spec"]["nodeName"] != "n2"
    assert (lab.containers("n1"), lab.containers("n2")) == (before, {})
    assert w.planned(lab) == []


@pytest.mark.parametrize("damage", ["deleted", "truncated", "one character"])
def test_a_lost_state_is_recovered_and_never_means_a_new_cluster(lab, damage):
    path = lab.directory / "cluster.kdstate"
    content = path.read_bytes()
    secret = w.state_of(lab)["encryption_keys"][0]["secret"].encode()
    altered = content.replace(secret, (b"B" if secret.startswith(b"A") else b"A") + secret[1:])
    path.unlink() if damage == "deleted" else path.write_bytes(
        content[:500] if damage == "truncated" else altered
    )
    assert "kdeploy state recover" in w.refused(lab, "up")["remedy"]
    lab.kubeconfig_path.unlink()
    lab.kdeploy("state", "recover")
    assert path.read_bytes() == content
    assert w.planned(lab) == []
    assert w.has_data(lab)


def test_the_hosts_copy_is_for_root_only(lab):
    assert lab.sh("n1", "stat -c '%a %U' /etc/kdeploy/state /etc/kdeploy/state/*").stdout.split("\n")[:3] == [
        "700 root",
        "600 root",
        "600 root",
    ]
    assert lab.sh("n3", "test -e /etc/kdeploy/state", check=False).returncode == 1


def test_a_pipeline_without_a_disk_recovers_the_state(lab, colleague):
    (colleague / "cluster.kdstate").unlink()
    assert w.up(lab, "--recover-state", cwd=colleague).json["steps"] == []


def test_an_older_checkout_cannot_undo_a_change_of_flags(lab, colleague):
    with lab.edit() as config:
        config["services"]["scheduler"] = {"extra_args": {"v": "1"}}
    w.up(lab)
    before = lab.containers("n1")
    assert w.refused(lab, "up", cwd=colleague)["code"] == "state_stale"
    assert lab.containers("n1") == before


@pytest.mark.long
def test_a_run_that_slept_past_its_lease_changes_nothing_more(lab, colleague):
    lab.sh("n3", "docker rm -f kube-proxy kubelet")
    sleeper = lab.spawn("up", "--output=json")
    w.read_until(sleeper, "start kube")
    sleeper.send_signal(signal.SIGSTOP)
    try:
        time.sleep(host_lock.EXPIRY + 1)
        w.up(lab, "--recover-state", cwd=colleague)
        before = lab.containers("n3"), lab.sh("n1", "cat /etc/kdeploy/state/*").stdout
    finally:
        sleeper.send_signal(signal.SIGCONT)
    assert json.loads(sleeper.communicate()[0])["error"]["code"] == "lock_lost"
    assert (lab.containers("n3"), lab.sh("n1", "cat /etc/kdeploy/state/*").stdout) == before
    lab.kdeploy("state", "recover")


def test_of_two_runs_one_is_refused_and_is_then_stale(lab, colleague):
    lab.kdeploy("remove-node", "n2")
    shutil.copy(lab.directory / "cluster.kdstate", colleague)
    w.set_nodes(lab, n1="ecw", n2="w", n3="w")
    first = lab.spawn("up")
    w.read_until(first, "claim host")
    first.send_signal(signal.SIGSTOP)
    for folder in (colleague, lab.directory):
        error = w.refused(lab, "up", cwd=folder)
        assert error["code"] == "locked"
        assert f"process {first.pid}" in error["message"]
    waiting = lab.spawn("up", "--lock-timeout=120", "--output=json", cwd=colleague)
    w.read_until(waiting, "waiting for the lock")
    first.send_signal(signal.SIGCONT)
    first.communicate()
    error = json.loads(waiting.communicate()[0])["error"]
    assert (first.returncode, waiting.returncode, error["code"]) == (0, 3, "state_stale")
    assert "`kdeploy up`" in error["message"]


@pytest.mark.long
def test_a_signal_releases_the_lock_and_a_killed_holders_is_taken_over(lab, colleague):
    for number, ending in ((signal.SIGTERM, 130), (signal.SIGKILL, -signal.SIGKILL)):
        lab.sh("n2", "docker rm -f kubelet")
        process = lab.spawn("up")
        w.read_until(process, "start kubelet")
        process.send_signal(number)
        process.communicate()
        assert process.returncode == ending
        assert bool(lab.sh("n1", "cat /run/kdeploy/lock").stdout) == (number == signal.SIGKILL)
        lock = lab.sh("n1", "cat /run/kdeploy/lock").stdout
        w.up(lab, "--recover-state", cwd=colleague)
        shutil.copy(colleague / "cluster.kdstate", lab.directory)

    elsewhere = json.dumps(json.loads(lock) | {"system": "another machine"})
    lab.sh("n1", "cat >/run/kdeploy/lock", input=elsewhere)
    assert w.refused(lab, "up")["code"] == "locked"
    assert lab.kdeploy("state", "unlock", "--output=json").json["holders"]
    w.up(lab)
    lab.sh("n1", "cat >/run/kdeploy/lock; touch -d '60 seconds ago' /run/kdeploy/lock", input=elsewhere)
    w.up(lab)


def test_a_live_node_without_ssh_is_drained_through_the_api_and_cleaned_later(lab):
    w.apply(lab, w.deployment(lab, "stranded", prefer="n2"))
    assert w.running_pod(lab, "stranded")["spec"]["nodeName"] == "n2"
    lab.sh("n2", "iptables -I INPUT -p tcp --dport 22 -j REJECT --reject-with tcp-reset")
    assert "drained through the API" in lab.kdeploy("remove-node", "n2").stderr
    assert w.running_pod(lab, "stranded")["spec"]["nodeName"] != "n2"
    lab.sh("n2", "docker restart kubelet")
    eventually(
        lambda: "Unable to register node" in lab.sh("n2", "docker logs kubelet 2>&1").stdout, "a refusal"
    )
    assert w.node_names(lab) == ["n1", "n3"]
    lab.sh(
        "n2",
        "iptables -D INPUT 1; mkdir -p /var/lib/etcd-snapshots; echo keys >/var/lib/etcd-snapshots/old.tar.gz",
    )
    lab.kdeploy("remove-node", "n2")
    assert lab.sh("n1", "cat /var/lib/etcd-snapshots/old.tar.gz").stdout == "keys\n"
    assert lab.sh("n2", "find /var/lib -path '*/etcd-snapshots/*'").stdout == ""
    assert lab.containers("n2") == {}
    assert "not clean" not in lab.kdeploy("plan").stderr
    assert w.has_data(lab)


@pytest.mark.spoils
def test_a_passphrase_encrypts_every_copy(lab, colleague):
    secret = {"KDEPLOY_STATE_PASSPHRASE": "correct horse"}
    key = w.state_of(lab)["service_account_key"].splitlines()[1]
    w.up(lab, env=secret)
    local = [lab.directory / "cluster.kdstate", *(lab.directory / "cluster.kdstate.history").iterdir()]
    assert not any(key in path.read_text() for path in local)
    assert key not in lab.sh("n1", "cat /etc/kdeploy/state/*").stdout
    assert w.refused(lab, "up")["code"] == "state_passphrase"
    lab.kdeploy("state", "recover", cwd=colleague, env=secret)
    assert w.up(lab, cwd=colleague, env=secret).json["steps"] == []
