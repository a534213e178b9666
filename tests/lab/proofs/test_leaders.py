"""A controller manager or a scheduler counts as working only once it has done its job as leader."""

import subprocess
from contextlib import contextmanager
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


@contextmanager
def holders(lab, name):
    """Gathers every holder that a lease has during the block, by node. An empty name is a lease given up."""
    watch = (
        "get",
        "lease",
        name,
        "-n",
        "kube-system",
        "--watch",
        "-o",
        'jsonpath={.spec.holderIdentity}{"\\n"}',
    )
    with subprocess.Popen(lab.kubectl_command(*watch), stdout=subprocess.PIPE, text=True) as process:
        seen = [process.stdout.readline()]
        try:
            yield seen
        finally:
            process.terminate()
            seen[:] = [line.strip().partition("_")[0] for line, _ in groupby([*seen, *process.stdout])]


def leader(lab, name):
    return lab.kubectl_json("get", "lease", name, "-n", "kube-system")["spec"]["holderIdentity"].partition(
        "_"
    )[0]


def test_only_a_leader_that_was_stopped_has_its_lease_given_up(lab):
    with for_now(lab):
        with lab.edit() as config:
            config["upgrade_strategy"] = {"pod_trial": False}
        first = leader(lab, MANAGER)
        with holders(lab, MANAGER) as seen:
            lab.kdeploy("restart", MANAGER, next(node for node in NODES if node != first))
        assert seen == [first]
        with holders(lab, MANAGER) as seen:
            lab.kdeploy("restart", MANAGER, first)
        assert seen[:2] == [first, ""] and len(seen) == 3


@pytest.mark.spoils
def test_a_leader_that_is_removed_hands_over(lab):
    first = leader(lab, MANAGER)
    lab.kubectl("config", "use-context", lab.context_of(next(node for node in NODES if node != first)))
    with holders(lab, MANAGER) as seen:
        lab.kdeploy("remove-node", first, "--yes")
    assert seen[:2] == [first, ""] and first not in seen[2:] and a_deployment_gets_its_pod(lab)
