"""Runs each script of examples/ on the cluster that the provisioning script makes."""

import sys

import pytest

from tests import CHECKOUT
from tests.lab import workloads as w
from tests.lab.harness import run
from tests.lab.hosts import docker_mirror
from tests.lab.sharing import shared_lab

pytestmark = pytest.mark.long

EXAMPLES = CHECKOUT / "examples"


def example(lab, name, *words, check=True):
    return run([sys.executable, EXAMPLES / name, *words], cwd=lab.directory, check=check)


@shared_lab
def lab(boot):
    """n1 has every role. n2 starts without Docker and becomes a worker; n3 is left over, and has none either."""
    lab = boot(nodes=1, bare=2)
    docker_mirror.add_as_local_source(lab, "n2", "n3")
    with lab.edit() as config:
        config["nodes_from"] = ["machines.csv"]
        config["nodes"].append(lab.node("n2", ["worker"]) | {"user": lab.sudo_user})
        n1 = config["nodes"].pop(0)
    (lab.directory / "machines.csv").write_text(
        f"name,address,user,role\nn1,{n1['address']},{lab.user},etcd controlplane worker\n"
    )
    lab.sh("n2", "! command -v docker")
    lab.provisioning = example(lab, "provision.py", "cluster.yml")
    return lab


def test_bare_hosts_become_a_cluster(lab):
    assert lab.provisioning.stdout == f"{lab.kubeconfig_path}\n"
    assert w.ready_nodes(lab) == ["n1", "n2"]


def test_the_drift_check_sees_a_pending_change_and_makes_none(lab):
    assert example(lab, "drift_check.py").stdout == ""
    before = lab.config_path.read_text()
    with lab.edit() as config:
        config["nodes"][0]["labels"] = {"rack": "one"}
    drift = example(lab, "drift_check.py", check=False)
    lab.config_path.write_text(before)
    assert drift.returncode == 4 and "cluster.yml: n2: " in drift.stdout
    assert "rack" not in lab.kubectl_json("get", "node", "n2")["metadata"]["labels"]


def test_the_backup_job_replaces_the_copy_of_the_same_weekday(lab):
    copy = lab.directory / example(lab, "backup.py", "cluster.yml", "backups").stdout.strip()
    first = copy.read_bytes()
    again = lab.directory / example(lab, "backup.py", "cluster.yml", "backups").stdout.strip()
    # Midnight may fall between the two.
    assert set(copy.parent.iterdir()) == {copy, again}
    assert again.read_bytes() != first
    listed = lab.kdeploy("etcd", "snapshot-list", "--output=json").json["snapshots"]
    assert any(again.name.startswith(one["name"]) and one["places"] == ["n1"] for one in listed)


@pytest.mark.spoils
def test_a_node_is_replaced_by_a_bare_host(lab):
    steps = example(lab, "replace_node.py", "cluster.yml", "n2", lab.address("n3")).stdout
    assert "n2: prepare host" in steps and w.ready_nodes(lab) == ["n1", "n2"]
    assert lab.containers("n2") == {} and "kubelet" in lab.containers("n3")
    assert example(lab, "replace_node.py", "cluster.yml", "n2", lab.address("n3")).stdout == ""
