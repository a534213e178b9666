"""A host that has left does nothing for the cluster, and is remembered until it is clean or given up."""

import time

import pytest

from tests.lab import workloads
from tests.lab.harness import eventually
from tests.lab.sharing import shared_lab
from tests.lab.workloads import failed, refused, remedy_in, running_pods, state_of, up, verified

pytestmark = pytest.mark.long


def bad_input(lab, *args):
    result = lab.kdeploy(*args, "--output=json", check=False)
    assert result.returncode == 2, result.stdout + result.stderr
    return result.json["error"]


def advice(lab):
    warnings = lab.kdeploy("status", "--output=json").json["warnings"]
    return [warning["message"] for warning in warnings if "is not clean" in warning["message"]]


def is_clean(lab, host):
    return not lab.containers(host) and lab.sh(host, "test -e /etc/kdeploy", check=False).returncode == 1


def wait_dead(lab, *names):
    eventually(lambda: not set(names) & set(workloads.ready_nodes(lab)), "their leases to run out")


def test_a_worker_and_a_control_plane_host_that_were_replaced_while_off_do_nothing_when_they_boot(boot):
    lab = boot(nodes=3, workers=1, spare=2)
    up(lab)
    for node in ("n3", "n4"):
        body = workloads.deployment(lab, f"on-{node}", node)
        body["spec"]["template"]["spec"] |= {"automountServiceAccountToken": False, "nodeName": node}
        workloads.apply(lab, body)
        workloads.running_pod(lab, f"on-{node}")
        lab.stop(node)
    wait_dead(lab, "n3", "n4")
    with lab.edit() as config:
        config["nodes"][2]["address"], config["nodes"][3]["address"] = lab.address("n5"), lab.address("n6")
    for _ in ("n3", "n4"):
        lab.kdeploy(*remedy_in(refused(lab, "up")["remedy"], "trust"))
    up(lab)
    for node in ("n3", "n4"):
        workloads.running_pod(lab, f"on-{node}")
        lab.start(node)

    def logs(host, name):
        return lab.sh(host, f"docker logs --since 60s {name} 2>&1").stdout

    eventually(lambda: "revoked" in logs("n1", "etcd"), "etcd to refuse the old control-plane host")
    eventually(
        lambda: "this-host-was-removed" in logs("n1", "kube-apiserver"), "the API to refuse the old worker"
    )
    time.sleep(30)  # for whatever they might still start
    assert running_pods(lab, "n3") == running_pods(lab, "n4") == []
    assert "successfully acquired lease" not in logs("n3", "kube-controller-manager").lower()
    assert lab.sh("n3", "curl -skm 3 https://127.0.0.1:6443/readyz", check=False).returncode != 0
    assert workloads.etcd_members(lab, "n1") == ["etcd-n1", "etcd-n2", "etcd-n3"]

    error = bad_input(lab, "remove-node", "n4", "--yes")
    assert error["code"] == "ambiguous_node" and lab.address("n4") in error["message"]
    others = {host: lab.containers(host) for host in ("n1", "n2", "n5", "n6")}
    told = advice(lab)
    assert [text.split()[3] for text in told] == [f"{lab.address('n3')},", f"{lab.address('n4')},"]
    for text in told:
        lab.kdeploy(*remedy_in(text))
    assert is_clean(lab, "n3") and is_clean(lab, "n4") and advice(lab) == []
    assert {host: lab.containers(host) for host in others} == others
    assert up(lab).json["steps"] == [] and "network" in verified(lab)


@shared_lab
def lab(boot):
    lab = boot(nodes=1, workers=3, spare=1)
    with lab.edit() as config:
        config["pools"] = {"edge": {"labels": {"place": "edge"}}}
        config["nodes"][2]["pool"] = config["nodes"][3]["pool"] = "edge"
    up(lab)
    return lab


@pytest.mark.parametrize(
    "command",
    [
        ("remove-node", "n9"),
        ("remove-node", "n2,n9"),
        ("drain", "n9"),
        ("trust", "n9"),
        ("etcd", "recover", "--from=n9"),
    ],
)
def test_a_name_that_the_cluster_never_had_is_an_error(lab, command):
    assert bad_input(lab, *command)["code"] == "unknown_node"
    assert workloads.node_names(lab) == ["n1", "n2", "n3", "n4"]


def test_a_live_node_is_not_reset_with_or_without_the_state(lab, tmp_path):
    (tmp_path / "cluster.yml").write_text(lab.config_path.read_text())
    for folder, host in ((lab.directory, "n2"), (tmp_path, "n2"), (tmp_path, "n1")):
        assert refused(lab, "reset-host", lab.address(host), "--yes", cwd=folder)["code"] == "host_in_use"
    assert lab.kdeploy("reset-host", lab.address("n5"), "--output=json").json["steps"] == []


@pytest.mark.spoils
def test_lists_pools_a_reused_name_a_host_that_is_gone_and_a_lost_cluster(lab, tmp_path):
    def leaving(word):
        steps = lab.kdeploy("remove-node", word, "--dry-run", "--output=json").json["steps"]
        return [step["node"] for step in steps if step["action"] == "delete node"]

    assert leaving("n3,n4") == leaving("edge") == leaving(f"N3., {lab.address('n4')}:22") == ["n3", "n4"]
    lab.stop("n3")
    lab.stop("n4")
    lab.kdeploy("remove-node", "edge", "--keep-config")
    assert workloads.node_names(lab) == ["n1", "n2"] and lab.address("n4") in lab.config_path.read_text()
    lab.kdeploy("remove-node", "n3", lab.address("n4"))
    assert lab.address("n4") not in lab.config_path.read_text() and len(advice(lab)) == 2

    assert "--forget" in failed(lab, "reset-host", lab.address("n4"))["error"]["remedy"]
    for _ in range(2):
        lab.kdeploy(*remedy_in(f"`kdeploy reset-host {lab.address('n4')} --forget`"))
        assert not lab.kdeploy("remove-node", "n4", "edge", "--output=json").json["changed"]
    assert len(advice(lab)) == 1

    with lab.edit() as config:
        config["nodes"].append(lab.node("n5", ["worker"]) | {"hostname_override": "n3"})
    up(lab)
    workloads.apply(lab, workloads.pod(lab, "once", "n3", automountServiceAccountToken=False))
    workloads.running_pod(lab, "once")
    lab.start("n3")
    [warning] = [line for line in up(lab).stderr.splitlines() if "is not clean" in line]
    successor = lab.containers("n5")
    assert running_pods(lab, "n3") == []
    lab.kdeploy(*remedy_in(warning))
    assert is_clean(lab, "n3") and lab.containers("n5") == successor and state_of(lab)["leftovers"] == []

    lab.stop("n1")
    with lab.edit() as config:
        config["nodes"] = [lab.node("n2")]
    (tmp_path / "cluster.yml").write_text(lab.config_path.read_text())
    remedy = refused(lab, "plan", cwd=tmp_path)["remedy"]
    assert lab.kdeploy(*remedy_in(remedy), cwd=tmp_path, check=False).returncode == 1
    lab.kdeploy(*remedy_in(remedy, "reset-host"), cwd=tmp_path)
    assert is_clean(lab, "n2")
    lab.kdeploy("up", cwd=tmp_path)
