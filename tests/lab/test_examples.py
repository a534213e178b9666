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
    """n2 has every role and comes from a table, n3 is a worker, and n4 is left over. All start without Docker."""
    lab = boot(nodes=1, bare=3)
    docker_mirror.add_as_local_source(lab, "n2", "n3", "n4")
    with lab.edit() as config:
        config["nodes"] = [lab.node("n3", ["worker"]) | {"user": lab.sudo_user}]
        config["nodes_from"] = ["machines.csv"]
    row = f"n2,{lab.address('n2')},{lab.sudo_user},etcd controlplane worker"
    (lab.directory / "machines.csv").write_text(f"name,address,user,role\n{row}\n")
    lab.sh("n2", "! command -v docker")
    lab.provisioning = example(lab, "provision.py", "cluster.yml")
    return lab


def test_bare_hosts_become_a_cluster(lab):
    assert lab.provisioning.stdout == f"{lab.kubeconfig_path}\n"
    assert w.ready_nodes(lab) == ["n2", "n3"]


def test_the_drift_check_sees_a_pending_change_and_makes_none(lab):
    assert example(lab, "drift_check.py").stdout == ""
    before = lab.config_path.read_text()
    with lab.edit() as config:
        config["nodes"][0]["labels"] = {"rack": "one"}
    drift = example(lab, "drift_check.py", check=False)
    lab.config_path.write_text(before)
    assert drift.returncode == 4 and "cluster.yml: n3: " in drift.stdout
    assert "rack" not in lab.kubectl_json("get", "node", "n3")["metadata"]["labels"]


def test_the_backup_job_replaces_the_copy_of_the_same_weekday(lab):
    copy = lab.directory / example(lab, "backup.py", "cluster.yml", "backups").stdout.strip()
    first = copy.read_bytes()
    again = lab.directory / example(lab, "backup.py", "cluster.yml", "backups").stdout.strip()
    # Midnight may fall between the two.
    assert set(copy.parent.iterdir()) == {copy, again}
    assert again.read_bytes() != first
    listed = lab.kdeploy("etcd", "snapshot-list", "--output=json").json["snapshots"]
    assert any(again.name.startswith(one["name"]) and one["places"] == ["n2"] for one in listed)


@pytest.mark.spoils
def test_a_node_is_replaced_by_a_bare_host(lab):
    steps = example(lab, "replace_node.py", "cluster.yml", "n3", lab.address("n4")).stdout
    assert "n3: prepare host" in steps and w.ready_nodes(lab) == ["n2", "n3"]
    assert lab.containers("n3") == {} and "kubelet" in lab.containers("n4")
    assert example(lab, "replace_node.py", "cluster.yml", "n3", lab.address("n4")).stdout == ""
