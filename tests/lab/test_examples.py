"""Runs each script of examples/ on the cluster that the provisioning script makes."""

import sys

import pytest

from tests import CHECKOUT
from tests.lab.harness import run
from tests.lab.sharing import shared_lab

pytestmark = pytest.mark.long

EXAMPLES = CHECKOUT / "examples"


def example(lab, name, *words, check=True):
    return run([sys.executable, EXAMPLES / name, *words], cwd=lab.directory, check=check)


def ready_nodes(lab):
    nodes = lab.kubectl_json("get", "nodes")["items"]
    return {
        node["metadata"]["name"]
        for node in nodes
        if any((one["type"], one["status"]) == ("Ready", "True") for one in node["status"]["conditions"])
    }


@shared_lab
def lab(boot):
    """n1 has every role. n3 starts without Docker and becomes a worker; n2 is left over."""
    lab = boot(nodes=1, spare=1, bare=1)
    lab.config_path.rename(lab.directory / "settings.yml")
    (lab.directory / "hosts.txt").write_text(
        f"# rack 1\nn1 {lab.user}@{lab.address('n1')}\n\nn3 {lab.sudo_user}@{lab.address('n3')} worker\n"
    )
    lab.sh("n3", "! command -v docker")
    lab.provisioning = example(
        lab, "provision.py", "hosts.txt", "--settings", "settings.yml", "--system-packages"
    )
    return lab


def test_a_list_of_hosts_becomes_a_cluster(lab):
    assert lab.provisioning.stdout == f"{lab.kubeconfig_path}\n"
    assert "n3: prepare host: done" in lab.provisioning.stderr
    assert ready_nodes(lab) == {"n1", "n3"}


@pytest.mark.parametrize(("line", "complaint"), [("n1", "bad.txt:1"), ("n1 me@host boss", "role")])
def test_a_bad_list_leaves_no_cluster_file(lab, line, complaint):
    (lab.directory / "bad.txt").write_text(line)
    refused = example(lab, "provision.py", "bad.txt", "--config", "bad.yml", check=False)
    assert refused.returncode == 2 and complaint in refused.stderr
    assert not (lab.directory / "bad.yml").exists()


def test_the_drift_check_sees_a_pending_change_and_makes_none(lab):
    assert example(lab, "drift_check.py").stdout == ""
    before = lab.config_path.read_text()
    with lab.edit() as config:
        config["nodes"][0]["labels"] = {"rack": "one"}
    drift = example(lab, "drift_check.py", check=False)
    lab.config_path.write_text(before)
    assert drift.returncode == 4 and "n1: " in drift.stdout
    assert "rack" not in lab.kubectl_json("get", "node", "n1")["metadata"]["labels"]


def test_the_backup_job_replaces_the_copy_of_the_same_weekday(lab):
    copy = lab.directory / example(lab, "backup.py", "backups").stdout.strip()
    first = copy.read_bytes()
    again = lab.directory / example(lab, "backup.py", "backups").stdout.strip()
    # Midnight may fall between the two.
    assert set(copy.parent.iterdir()) == {copy, again}
    assert again.read_bytes() != first
    listed = lab.kdeploy("etcd", "snapshot-list", "--output=json").json["snapshots"]
    assert any(again.name.startswith(one["name"]) and one["places"] == ["n1"] for one in listed)


def test_a_changed_list_adds_and_removes_nodes(lab):
    hosts = lab.directory / "hosts.txt"
    before = hosts.read_text()
    with lab.edit() as config:
        config["nodes"][0]["labels"] = {"kept": "yes"}
    hosts.write_text(f"{before}n2 {lab.user}@{lab.address('n2')} worker\n")
    example(lab, "provision.py", "hosts.txt", "--system-packages")
    assert ready_nodes(lab) == {"n1", "n2", "n3"}
    hosts.write_text(before)
    example(lab, "provision.py", "hosts.txt", "--system-packages")
    assert ready_nodes(lab) == {"n1", "n3"} and lab.containers("n2") == {}
    assert lab.kubectl_json("get", "node", "n1")["metadata"]["labels"]["kept"] == "yes"


@pytest.mark.spoils
def test_a_node_is_replaced_only_by_a_fit_host(lab):
    before = lab.config_path.read_text()
    # Its entry's user has sudo on n3, and no key on n2.
    unfit = example(lab, "replace_node.py", "n3", "n2", lab.address("n2"), check=False)
    assert unfit.returncode and "n2" in unfit.stderr
    assert lab.config_path.read_text() == before

    lab.sh("n2", f"cp -r ~{lab.user}/.ssh ~{lab.sudo_user}/ && chown -R {lab.sudo_user} ~{lab.sudo_user}")
    lab.sh("n2", f"usermod --append --groups docker {lab.sudo_user}")
    example(lab, "replace_node.py", "n3", "n2", lab.address("n2"))
    assert ready_nodes(lab) == {"n1", "n2"}
    assert lab.containers("n3") == {}
    assert example(lab, "replace_node.py", "n3", "n2", lab.address("n2")).stdout == ""
