"""A takeover of a cluster that `rke up` built is killed, undone, and gone back on."""

from tests.lab import steady_load
from tests.lab.converge.test_upgrades import finish
from tests.lab.harness import eventually
from tests.lab.upstream.rke import estate
from tests.lab.workloads import kill_at


def test_a_takeover_is_undone_then_killed_three_times_and_at_last_given_up(boot_for_rke):
    lab = estate.ready_for_import(boot_for_rke)
    it_is_undone_halfway(lab)
    it_is_killed_at_three_stages(lab)
    rkes_snapshot_leads_back(lab)


def kill_once_there_is(lab, node, container, *args):
    def is_there():
        return container in lab.containers(node)

    kill_at(lab, f"{node}: (convert|give back)", *args, "--lock-timeout=60", once=is_there)


def is_rkes(lab):
    nodes = lab.kubectl_json("get", "nodes")["items"]
    assert {node["status"]["nodeInfo"]["containerRuntimeVersion"][:6] for node in nodes} == {"docker"}
    assert not [node for node in nodes if node["spec"].get("unschedulable")]
    for name in lab.hosts:
        assert not lab.sh(name, "ls -d /etc/kdeploy /opt/kdeploy; pgrep -af '[k]deploy'", check=False).stdout
    assert not (lab.directory / "cluster.kdstate").exists()
    estate.works(lab)


def it_is_undone_halfway(lab):
    """With one node converted and another half converted. The undoing is killed too."""
    with steady_load.running(lab, estate.WORKER, "undone halfway"):
        lab.kdeploy("import-rke")
        kill_once_there_is(lab, "n2", "rke-old-kube-scheduler", "up")
        kill_at(
            lab,
            "n1: give back",
            "import-rke",
            "--undo",
            "--lock-timeout=60",
            once=lambda: "rke-old-kubelet" not in lab.containers("n1"),
        )
        finish(lab, "import-rke", "--undo")
    is_rkes(lab)
    lab.rke("up")
    estate.works(lab)


def it_is_killed_at_three_stages(lab):
    with steady_load.running(lab, estate.WORKER, "killed three times"):
        lab.kdeploy("import-rke")
        kill_once_there_is(lab, "n1", "rke-old-etcd", "up")
        kill_once_there_is(lab, "n3", "rke-old-kubelet", "up")
        kill_at(lab, "replace kube-apiserver", "up", "--lock-timeout=60")
        finish(lab, "up")
    estate.came_through(lab)


def rkes_snapshot_leads_back(lab):
    lab.kubectl("create", "configmap", "too-late")
    lab.kdeploy("remove", "--yes")
    lab.rke("etcd", "snapshot-restore", "--name", estate.SNAPSHOT)
    eventually(lambda: is_rkes(lab) or True, "RKE's cluster", 300)
    assert "NotFound" in lab.kubectl("get", "configmap", "too-late", check=False).stderr
