"""etcd and control-plane nodes come and go, with data written beforehand and checked afterwards."""

import pytest

from tests.lab import workloads as w
from tests.lab.harness import eventually


def deploy(lab, **roles):
    w.set_nodes(lab, **roles)
    w.up(lab)
    w.write_data(lab)


def change_to(lab, *flags, **roles):
    w.set_nodes(lab, **roles)
    w.up(lab, *flags)
    check(lab, **roles)


def check(lab, **roles):
    members = sorted(name for name, letters in roles.items() if "e" in letters)
    assert w.etcd_members(lab, members[0]) == [f"etcd-{name}" for name in members]
    assert w.ready_nodes(lab) == w.node_names(lab) == sorted(roles)
    assert w.has_data(lab)
    assert sorted(node["name"] for node in w.state_of(lab)["nodes"]) == sorted(roles)
    assert w.planned(lab) == []


@pytest.mark.long
def test_control_plane_nodes_join_and_leave_under_writes(boot):
    lab = boot(nodes=1, spare=3)
    deploy(lab, n1="ecw", n4="w")
    with w.writing_from(lab, "n4"):
        change_to(lab, n1="ecw", n2="ecw", n3="e", n4="w")
        lab.kdeploy("remove-node", "n1")
        check(lab, n2="ecw", n3="e", n4="w")
    assert lab.address("n1") not in lab.kubeconfig_path.read_text()
    assert lab.sh("n1", "ls /var/lib/etcd-removed-*/member/snap/db").stdout
    assert lab.sh("n1", "find /var/lib -path '*/etcd-snapshots/*'").stdout == ""
    assert lab.sh("n2", "ls /var/lib/etcd-snapshots/*").stdout

    # One of two members is destroyed.
    lab.stop("n3")
    assert "kdeploy etcd recover" in w.refused(lab, "remove-node", "n3", "--force")["remedy"]
    lab.kdeploy("etcd", "recover", "--from", "n2")
    assert w.has_data(lab)
    lab.kdeploy("remove-node", "n3")
    check(lab, n2="ecw", n4="w")
    assert w.refused(lab, "etcd", "recover", "--from", "n2")["code"] == "has_quorum"

    # etcd reads its certificate anew for each connection, and the API server keeps the one that it has.
    lab.sh(
        "n2",
        "cd /etc/kdeploy; for part in crt key; do cat kubelet/kubelet-server.$part >etcd/etcd.$part; done",
    )
    assert w.refused(lab, "etcd", "recover", "--from", "n2")["code"] in ("has_quorum", "etcd_unknown")
    change_to(lab, n2="ecw", n4="w")


@pytest.mark.long
def test_one_to_three_to_five_to_three_to_one_members(boot):
    lab = boot(nodes=1, spare=4)
    deploy(lab, n1="ecw")
    change_to(lab, n1="ecw", n2="e", n3="e")
    change_to(lab, n1="ecw", n2="e", n3="e", n4="e", n5="e")
    change_to(lab, n1="ecw", n4="e", n5="e")
    # Role changes: the last member is not the first, n4 becomes a worker and n5 takes the control plane.
    change_to(lab, n1="w", n4="w", n5="ec")
    assert set(lab.containers("n1")) == {"api-proxy", "kubelet", "kube-proxy"}
    assert lab.sh("n1", "ls /etc/kdeploy/{state,etcd,kube-apiserver}", check=False).stdout == ""


@pytest.mark.long
def test_every_host_is_replaced_in_one_edit_and_then_one_at_a_time(boot):
    lab = boot(nodes=1, spare=5)
    deploy(lab, n1="ecw", n2="ec", n3="ew")
    w.apply(lab, w.deployment(lab, "app", prefer="n3"))
    w.set_nodes(lab, n4="ecw", n5="ec", n6="ew")
    assert w.refused(lab, "up")["code"] == "mass_removal"
    change_to(lab, "--yes", n4="ecw", n5="ec", n6="ew")
    assert w.running_pod(lab, "app")["spec"]["nodeName"] in ("n4", "n6")
    change_to(lab, n1="ecw", n5="ec", n6="ew")
    change_to(lab, n1="ecw", n2="ec", n6="ew")
    change_to(lab, n1="ecw", n2="ec", n3="ew")
    assert w.running_pod(lab, "app")["spec"]["nodeName"] in ("n1", "n3")


@pytest.mark.long
def test_dead_nodes_are_removed_and_replaced(boot):
    lab = boot(nodes=1, spare=3)
    roles = {"n1": "ecw", "n2": "ecw", "n3": "e"}
    deploy(lab, **roles, n4="w")
    lab.stop("n1")
    lab.stop("n4")
    assert w.refused(lab, "remove-node", "n3", "--force")["code"] == "quorum"

    # While n1 is listed and dead, repairs go ahead and restarts do not.
    lab.sh("n2", "docker rm -f kube-proxy")
    assert w.failed(lab, "up")["failed_nodes"] == ["n1", "n4"]
    assert "kube-proxy" in lab.containers("n2")
    listed = lab.config_path.read_text()
    lab.config_path.write_text(listed.replace('image-gc-high-threshold: "100"', 'max-pods: "50"'))
    assert w.refused(lab, "up")["code"] == "host_down"
    lab.config_path.write_text(listed)

    lab.kdeploy("remove-node", "n1", "n4")
    check(lab, n2="ecw", n3="e")
    lab.rebuild("n1")
    lab.start("n4")
    eventually(
        lambda: "Unable to register node" in lab.sh("n4", "docker logs kubelet 2>&1").stdout, "a refusal"
    )
    change_to(lab, **roles)

    # Rebuilt while still listed: its new key needs `trust`, and then it replaces its former self.
    lab.rebuild("n3")
    assert w.refused(lab, "up")["code"] == "host_key_changed"
    assert w.refused(lab, "trust", "n3", "--fingerprint", "SHA256:" + "A" * 43)["code"] == "host_key_changed"
    lab.kdeploy("trust", "n3")
    # The removed host that came back is listed again too.
    change_to(lab, **roles, n4="w")


@pytest.mark.long
def test_killed_runs_converge(boot):
    """Each kill interrupts the run that is repairing the previous one."""
    lab = boot(nodes=1, spare=2)
    w.set_nodes(lab, n1="ecw", n2="e")
    for point in ("save state: done", "claim host: done", "start etcd: done", "form etcd cluster: done"):
        w.kill_at(lab, point, "up")
    w.kill_at(lab, r"start kubelet \(", "up")
    w.up(lab)
    w.write_data(lab)

    w.set_nodes(lab, n1="ecw", n2="e", n3="e")
    w.kill_at(lab, r"snapshot etcd \(", "up")
    process = lab.spawn("up")
    eventually(lambda: len(w.etcd_members(lab, "n1")) == 3, "the learner")
    process.kill()
    process.communicate()
    w.kill_at(lab, r"replace kube-apiserver \(", "up")
    process = lab.spawn("up")
    eventually(lambda: "kube-apiserver-previous" in lab.containers("n1"), "the replacement")
    process.kill()
    process.communicate()
    w.up(lab)
    check(lab, n1="ecw", n2="e", n3="e")

    for point in ("drain: done", r"leave etcd \(", "delete node: done", r"clean host \("):
        w.kill_at(lab, point, "remove-node", "n2")
    lab.kdeploy("remove-node", "n2")
    check(lab, n1="ecw", n3="e")
    assert lab.containers("n2") == {}


@pytest.mark.long
def test_a_failed_join_is_taken_back_and_lost_data_is_replaced(boot):
    lab = boot(nodes=1, spare=2)
    deploy(lab, n1="ecw")
    w.set_nodes(lab, n1="ecw", n2="e", n3="e")
    # Too small for etcd's log.
    lab.sh("n2", "mkdir -p /var/lib/etcd && mount -t tmpfs -o size=1m none /var/lib/etcd")
    assert w.failed(lab, "up")["error"]["node"] == "n2"
    assert w.etcd_members(lab, "n1") == ["etcd-n1"]
    lab.sh("n2", "umount /var/lib/etcd")
    change_to(lab, n1="ecw", n2="e", n3="e")

    lab.sh("n1", "docker stop etcd && rm -r /var/lib/etcd/member && docker start etcd")
    change_to(lab, n1="ecw", n2="e", n3="e")

    moved, old = "10.213.87.203", lab.address("n3")
    lab.sh("n3", f"ip address del {old}/24 dev eth0 && ip address add {moved}/24 dev eth0")
    lab.config_path.write_text(lab.config_path.read_text().replace(old, moved))
    w.up(lab)
    check(lab, n1="ecw", n2="e", n3="e")
    assert old not in lab.sh("n1", "docker exec etcd etcdctl member list").stdout
