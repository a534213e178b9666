"""`add-node` and `replace-node` for every role, under load and with kills."""

import pytest

from tests.lab import steady_load
from tests.lab import workloads as w
from tests.lab.harness import eventually

pytestmark = pytest.mark.long


def check(lab, members, **hosts):
    """Each named node runs on its host, and `up` has nothing to add."""
    nodes = {node["name"]: node["ip"] for node in w.state_of(lab)["nodes"]}
    assert nodes == {name: lab.address(host) for name, host in hosts.items()}
    assert w.ready_nodes(lab) == w.node_names(lab) == sorted(hosts)
    assert w.etcd_members(lab, hosts[members[0]]) == [f"etcd-{name}" for name in members]
    assert w.has_data(lab) and lab.kdeploy("plan", "--output=json").json["steps"] == []


def test_a_dead_control_plane_node_and_a_live_worker_are_replaced_under_load_in_spite_of_kills(boot):
    lab = boot(nodes=1, spare=6)
    w.set_nodes(lab, n1="ecw", n2="ec", n3="ec", n4="w", n5="w")
    with lab.edit() as config:
        config["timeouts"] = {"ssh": 5}
    w.up(lab)
    w.write_data(lab)
    steady_load.deploy(lab)
    lab.stop("n3")
    eventually(lambda: "n3" not in w.ready_nodes(lab), "n3 to be seen as dead")
    hosts = {"n1": "n1", "n2": "n2", "n3": "n6", "n4": "n4", "n5": "n5"}

    with steady_load.running(lab, "n4", "a dead control-plane node"):
        command = ("replace-node", "n3", lab.address("n6"))
        for moment in ("n3: claim host", "n3: join etcd", "n[12]: replace kube-apiserver"):
            w.kill_at(lab, moment, *command)
        lab.kdeploy(*command)
    check(lab, ["n1", "n2", "n3"], **hosts)

    with steady_load.running(lab, "n4", "a live worker"):
        command = ("replace-node", "n5", lab.address("n7"))
        for moment in ("n5: drain", "n5: clean host", "n5: start kubelet"):
            w.kill_at(lab, moment, *command)
        lab.kdeploy(*command)
    check(lab, ["n1", "n2", "n3"], **hosts | {"n5": "n7"})
    assert lab.containers("n5") == {} and lab.kdeploy(*command, "--output=json").json["steps"] == []

    lab.start("n3")
    lab.kdeploy("reset-host", lab.address("n3"))
    assert w.verified(lab)


def test_control_plane_nodes_are_added_and_a_live_one_is_replaced(boot):
    lab = boot(nodes=1, spare=4)
    w.up(lab)
    w.write_data(lab)
    before = lab.config_path.read_text()
    sole = w.refused(lab, "replace-node", "n1", lab.address("n2"))
    assert sole["code"] == "last_node" and "kdeploy add-node" in sole["remedy"]
    assert w.refused(lab, "add-node", lab.address("n2"), "--name", "n1")["code"] == "name_in_use"
    assert lab.kdeploy("add-node", lab.address("n2"), "--dry-run", "--output=json").json["steps"]
    assert lab.config_path.read_text() == before and lab.containers("n2") == {}

    lab.kdeploy("add-node", lab.address("n5"), "--name", "n5")
    second, third = lab.address("n2"), lab.address("n3")
    with w.writing_from(lab, "n5"):
        command = ("add-node", f"{second}=etcd,controlplane", f"{third}=etcd,controlplane")
        w.kill_at(lab, "join etcd", *command)
        lab.kdeploy(*command)
        check(lab, [second, third, "n1"], **{second: "n2", third: "n3"}, n1="n1", n5="n5")

        # An unfit successor costs no node.
        lab.sh("n4", "systemctl stop docker.socket docker")
        old, listed = lab.containers("n2"), lab.config_path.read_text()
        w.failed(lab, "replace-node", second, lab.address("n4"))
        assert (lab.containers("n2"), lab.config_path.read_text()) == (old, listed)
        lab.sh("n4", "systemctl start docker")
        lab.kdeploy("replace-node", second, lab.address("n4"))
    check(lab, [second, third, "n1"], **{second: "n4", third: "n3"}, n1="n1", n5="n5")
    assert lab.containers("n2") == {}


def test_a_node_that_has_only_just_died_and_a_reinstalled_host_are_replaced(boot):
    lab = boot(nodes=1, workers=1, spare=1)
    with lab.edit() as config:
        config["timeouts"] = {"ssh": 5}
    w.up(lab)
    w.write_data(lab)
    lab.stop("n2")
    lab.kdeploy("replace-node", "n2", lab.address("n3"))
    check(lab, ["n1"], n1="n1", n2="n3")

    lab.rebuild("n3")
    refusal = w.refused(lab, "replace-node", "n2", lab.address("n3"))
    assert refusal["code"] == "host_key_changed"
    lab.kdeploy(*w.remedy_in(refusal["remedy"]))
    lab.kdeploy("replace-node", "n2", lab.address("n3"))
    check(lab, ["n1"], n1="n1", n2="n3")
