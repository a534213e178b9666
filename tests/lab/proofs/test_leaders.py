"""A controller manager or a scheduler counts as working only once it has done its job as leader."""

import base64
import json
import re
from itertools import groupby

import pytest

from tests.lab.converge.test_upgrades import everything, for_now, set_argument
from tests.lab.harness import eventually
from tests.lab.proofs.helpers import a_deployment_gets_its_pod, problems, wait_healthy
from tests.lab.sharing import shared_lab
from tests.lab.workloads import failed, kill_at, planned, up

pytestmark = pytest.mark.long
MANAGER, SCHEDULER = "kube-controller-manager", "kube-scheduler"
NODES = ("n1", "n2", "n3")
CA = "/etc/kubernetes/root.pem"


@shared_lab
def lab(boot):
    lab = boot(nodes=3)
    with lab.edit() as config:
        config["timeouts"] = {"trial": 30, "component": 45}
    up(lab)
    return lab


def container_ids(lab, name):
    return [everything(lab)[node, name][0] for node in NODES]


def paused(lab, name):
    state = f"ps -o stat= -p $(docker inspect --format '{{{{.State.Pid}}}}' {name})"
    return [node for node in NODES if lab.sh(node, state, check=False).stdout.startswith("T")]


def give_ca(lab, *nodes):
    for node in nodes:
        lab.sh(node, f"cp /etc/kdeploy/kubelet/ca.crt {CA}")


@pytest.mark.parametrize(
    ("flag", "value", "words"),
    [
        ("root-ca-file", "/etc/kubernetes/absent.pem", "absent.pem"),
        ("controllers", "*,-replicaset-controller", "it has not acted on a new ReplicaSet"),
    ],
)
def test_a_setting_that_fails_only_in_a_leader_is_put_back(lab, flag, value, words):
    before = container_ids(lab, MANAGER)
    with for_now(lab):
        set_argument(lab, "kube-controller", flag, value)
        error = failed(lab, "up")["error"]
    assert error["node"] == "n1" and words in error["message"]
    assert "The previous container is back" in error["message"]
    assert container_ids(lab, MANAGER) == before and paused(lab, MANAGER) == []
    assert a_deployment_gets_its_pod(lab) and planned(lab) == []


def test_a_scheduler_that_schedules_nothing_is_put_back(lab):
    settings = (
        "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"
        "clientConnection: {kubeconfig: /etc/kdeploy/kube-scheduler/kubeconfig}\nprofiles: [{schedulerName: other}]\n"
    )
    before = container_ids(lab, SCHEDULER)
    with for_now(lab):
        for node in NODES:
            lab.sh(node, "cat >/etc/kubernetes/scheduler.yml", input=settings)
        set_argument(lab, "scheduler", "config", "/etc/kubernetes/scheduler.yml")
        error = failed(lab, "up")["error"]
    assert error["node"] == "n1" and "it has not acted on a new Pod" in error["message"]
    assert container_ids(lab, SCHEDULER) == before and a_deployment_gets_its_pod(lab)


def test_each_copy_is_tried_and_one_that_breaks_later_fails_status_and_up(lab):
    give_ca(lab, "n1", "n3")
    set_argument(lab, "kube-controller", "root-ca-file", CA)
    assert failed(lab, "up")["error"]["node"] == "n2"
    give_ca(lab, "n2")
    up(lab)

    for node in NODES:
        lab.sh(node, f"rm {CA}; docker restart {MANAGER}")
    count = f"docker inspect --format '{{{{.RestartCount}}}}' {MANAGER}"
    eventually(lambda: any(lab.sh(node, count).stdout != "0\n" for node in NODES), "a leader to crash")
    assert MANAGER in problems(lab)
    assert MANAGER in failed(lab, "up")["error"]["message"]
    nodes = lab.kdeploy("status", "--output=json", check=False).json["nodes"]
    assert sum(node["restarts"][MANAGER] for node in nodes) >= 3
    give_ca(lab, *NODES)
    wait_healthy(lab)


def test_a_run_that_is_killed_while_the_other_copies_are_paused_is_finished_by_the_next(lab):
    set_argument(lab, "kube-controller", "v", "1")
    kill_at(lab, f"n1: replace {MANAGER}", "up", once=lambda: paused(lab, MANAGER))
    up(lab)
    assert paused(lab, MANAGER) == [] and planned(lab) == []
    assert a_deployment_gets_its_pod(lab)


def test_a_component_that_keeps_restarting_fails_status(lab):
    kill = "while sleep 6; do pkill -x kube-proxy; done"
    lab.sh("n2", f"systemd-run --unit=killer sh -c '{kill}'")
    count = "docker inspect --format '{{.RestartCount}}' kube-proxy"
    try:
        eventually(lambda: int(lab.sh("n2", count).stdout) >= 3, "three restarts")
        assert "n2: kube-proxy" in problems(lab)
    finally:
        lab.sh("n2", "systemctl stop killer")
    wait_healthy(lab)
    warnings = lab.kdeploy("status", "--output=json").json["warnings"]
    assert any(w["nodes"] == ["n2"] and w["message"].startswith("kube-proxy has crashed") for w in warnings)


def lease_of(lab):
    """The node that has the controller manager's lease, and the lease's revision."""
    lease = lab.kubectl_json("get", "lease", MANAGER, "-n", "kube-system")
    return lease["spec"]["holderIdentity"].partition("_")[0], lease["metadata"]["resourceVersion"]


def holders_since(lab, node, revision):
    """Each holder of that lease in etcd's history, by node. An empty name is a lease that was given up."""
    watch = f"etcdctl watch --rev={revision} --write-out=json /registry/leases/kube-system/{MANAGER}"
    answers = lab.sh(node, f"timeout 2 docker exec etcd {watch}", check=False).stdout.splitlines()
    values = (
        base64.b64decode(event["kv"]["value"]) for line in answers for event in json.loads(line)["Events"]
    )
    holders = (re.search(rb"n\d_[0-9a-f-]{36}|$", value)[0].decode() for value in values)
    return [holder.partition("_")[0] for holder, _ in groupby(holders)]


def test_only_a_leader_that_was_stopped_has_its_lease_given_up(lab):
    with for_now(lab):
        with lab.edit() as config:
            config["upgrade_strategy"] = {"pod_trial": False}
        first, revision = lease_of(lab)
        lab.kdeploy("restart", MANAGER, "--limit", next(node for node in NODES if node != first))
        assert holders_since(lab, first, revision) == [first]
        lab.kdeploy("restart", MANAGER, "--limit", first)
        assert holders_since(lab, first, revision) == [first, "", lease_of(lab)[0]]


@pytest.mark.spoils
def test_a_leader_that_is_removed_hands_over(lab):
    first, revision = lease_of(lab)
    lab.kdeploy("remove-node", first, "--yes")
    holders = holders_since(lab, next(node for node in NODES if node != first), revision)
    assert holders[holders.index("") - 1] == first and first not in holders[holders.index("") :]
    assert a_deployment_gets_its_pod(lab)
