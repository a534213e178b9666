"""What kdeploy says when something is wrong, and that doing as it says helps."""

import time
from pathlib import Path

import pytest

from kdeploy import Cluster
from kdeploy.clients.cluster import ClusterClients
from kdeploy.desired.components.api_server import PROBE
from kdeploy.engine.session import reading
from tests.lab import faults, workloads
from tests.lab.converge.test_upgrades import for_now
from tests.lab.harness import eventually
from tests.lab.sharing import shared_lab
from tests.lab.workloads import failed, planned, planned_changes, refused, up

pytestmark = pytest.mark.long
SNAPSHOTS = "/var/lib/etcd-snapshots"


@shared_lab
def lab(boot):
    lab = boot(nodes=3)
    workloads.set_nodes(lab, n1="ecw", n2="ew", n3="ew")
    with lab.edit() as config:
        config["timeouts"] = {"ssh": 4}
    up(lab)
    return lab


def set_endpoint(lab, endpoint):
    with lab.edit() as config:
        config["api_endpoint"] = endpoint


def test_an_endpoint_that_does_not_lead_to_the_api_fails_up_status_and_verify(lab):
    with for_now(lab):
        set_endpoint(lab, f"{lab.address('n2')}:8443")
        error = failed(lab, "up")["error"]
        assert error["code"] == "endpoint_unreachable" and "connection refused" in error["message"]
        assert "api_endpoint" in failed(lab, "status")["error"]["message"]
        assert [check["name"] for check in failed(lab, "verify")["checks"] if check["problems"]] == [
            "endpoint"
        ]
        up(lab, "--skip-check=api-endpoint")

        set_endpoint(lab, lab.registry)
        assert "this cluster's certificate" in failed(lab, "up")["error"]["message"]

        set_endpoint(lab, lab.address("n1"))
        up(lab)
        lab.kubectl("get", "nodes")
        rule = f"INPUT -s {lab.caller_address} -p tcp --dport 6443 -j REJECT"
        lab.sh("n1", f"iptables -I {rule}")
        assert "kubectl on this machine will not" in up(lab).stderr
        lab.sh("n1", f"iptables -D {rule}")
    up(lab)


def test_a_misspelt_key_takes_no_label_away(lab):
    with for_now(lab):
        with lab.edit() as config:
            config["nodes"][1]["labels"] = {"zone": "c"}
        up(lab)
        lab.config_path.write_text(lab.config_path.read_text().replace("labels:", "lables:"))
        assert "take labels off n2" in refused(lab, "up")["message"]
    up(lab)


def test_swapped_addresses_are_called_that(lab):
    with for_now(lab):
        with lab.edit() as config:
            _, second, third = config["nodes"]
            second["address"], third["address"] = third["address"], second["address"]
        error = refused(lab, "up")
    assert "shows the SSH key of n3" in error["message"] and "trust" not in error["remedy"]


def test_version_and_verify_name_a_failed_login(lab):
    with for_now(lab):
        with lab.edit() as config:
            config["nodes"][0]["user"] = "nobody-here"
        assert {failed(lab, command)["error"]["code"] for command in ("version", "verify")} == {"ssh_auth"}


def test_a_host_that_hangs_after_the_login_is_named(lab):
    profile = f"~{lab.user}/.bashrc"
    lab.sh("n3", f"touch {profile}; cp {profile} /root/kept; echo 'sleep 100' >{profile}")
    lab.sh("n3", f"getent passwd {lab.user} | cut -d: -f7 >/root/shell; usermod -s /bin/bash {lab.user}")
    try:
        assert "no command has run" in failed(lab, "check")["error"]["message"]
        assert failed(lab, "plan")["error"]["code"] == "ssh_hangs"
    finally:
        lab.sh("n3", f"cat /root/kept >{profile}; usermod -s $(cat /root/shell) {lab.user}")


def test_a_full_disk_on_this_machine_is_no_fault_in_kdeploy(lab):
    with Path("/dev/full").open("w") as full, lab.spawn("schema", stdout=full) as process:
        said = process.stderr.read()
    assert "No space left" in said and "a fault in kdeploy" not in said


def test_a_host_that_is_down_changes_no_addon(lab):
    with lab.edit() as config:
        config["dns"] = {"linear_autoscaler_params": {"cores_per_replica": 1}}
    up(lab)
    lab.cut("n2")
    try:
        assert failed(lab, "plan")["steps"] == []
    finally:
        lab.heal("n2")
    eventually(lambda: planned(lab) == [], "n2 to answer")


def test_an_api_server_that_loses_one_etcd_member_is_not_taken_for_down(lab):
    """It goes on sending every third request to that member, until the connection times out."""
    rule = f"INPUT -s {lab.address('n1')} -p tcp --dport 2379 -j DROP"
    with reading(Cluster(lab.config_path)._options(), "status") as session:
        hosts = {"n1": session.pool.host(session.config.nodes[0])}
        clients = ClusterClients(hosts, session.require_state(), (), ())
        lab.sh("n2", f"iptables -I {rule}")
        try:
            for _ in range(6):
                time.sleep(1.1)  # the server checks etcd once a second at most
                assert clients.probe("n1", PROBE) is None
        finally:
            lab.sh("n2", f"iptables -D {rule}")


def test_a_plan_without_the_api_says_what_it_could_not_compare(lab):
    def warns():
        return "Warning: the API is down" in lab.kdeploy("plan").stderr

    lab.sh("n1", "docker stop kube-apiserver")
    assert warns()
    up(lab)
    assert not warns()


@pytest.mark.spoils
def test_snapshots_leave_with_a_role_or_a_node_and_none_is_lost(lab):
    def contents(node):
        return set(lab.sh(node, f"cd {SNAPSHOTS} && sha256sum *.gz | cut -c-64", check=False).stdout.split())

    lab.kdeploy("etcd", "snapshot-save", "--name", "everywhere")
    lab.sh("n1", f"echo other >{SNAPSHOTS}/clash.tar.gz")
    for node in ("n2", "n3"):
        lab.sh(
            node, f"cd {SNAPSHOTS}; (cat everywhere.tar.gz; hostname) | tee clash.tar.gz >only-{node}.tar.gz"
        )
    everything = set().union(*map(contents, lab.hosts))
    lab.kdeploy("remove-node", "n3")
    workloads.set_nodes(lab, n1="ecw", n2="w")
    up(lab)
    assert contents("n2") == contents("n3") == set() and contents("n1") >= everything
    assert lab.sh("n1", f"cat {SNAPSHOTS}/clash.tar.gz").stdout == "other\n"
    assert "only-n3" in lab.kdeploy("etcd", "snapshot-list").stdout
    assert planned(lab) == []


def test_up_starts_a_component_whose_endpoint_docker_could_not_delete(lab):
    faults.leave_endpoint(lab, "n1", "kube-scheduler")
    assert "already exists in network host" in lab.sh("n1", "docker start kube-scheduler", check=False).stderr
    assert planned_changes(lab) == [("n1", "replace kube-scheduler")]
    up(lab)
    assert planned(lab) == []
