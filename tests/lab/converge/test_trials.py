"""Changes that every program accepts and that still break pods. Each has to stop at its first node."""

import pytest

from tests.lab import workloads
from tests.lab.converge.test_upgrades import everything, finish, for_now, set_argument, touched
from tests.lab.harness import eventually
from tests.lab.sharing import shared_lab
from tests.lab.workloads import failed, kill_at, planned, up, verified

pytestmark = pytest.mark.long
DROP_IN = "/etc/containerd/conf.d/mine.toml"


@shared_lab
def lab(boot):
    lab = boot(nodes=1, workers=1)
    with lab.edit() as config:
        config["timeouts"] = {"trial": 20}
    up(lab)
    return lab


def stopped_at_n1(error, key):
    assert (error["code"], error["node"]) == ("pod_trial", "n1"), error
    assert "Without the change, a new pod works there" in error["message"]
    assert key in error["remedy"]


def nothing_is_left(lab):
    assert planned(lab) == []
    assert "kdeploy-trial" not in lab.kubectl("get", "pods,services,endpointslices", "-A").stdout
    assert not any(node["spec"].get("unschedulable") for node in lab.kubectl_json("get", "nodes")["items"])


@pytest.mark.parametrize(
    ("service", "flag", "value", "words"),
    [
        ("kubelet", "cgroup-driver", "cgroupfs", "FailedCreatePodSandBox"),
        ("kubelet", "cluster-dns", "10.43.0.99", "cannot resolve a Service's name"),
        ("kubeproxy", "iptables-min-sync-period", "30s", "cannot reach a Service"),
    ],
)
def test_an_argument_that_breaks_pods_is_put_back(lab, service, flag, value, words):
    before = everything(lab)
    with for_now(lab):
        set_argument(lab, service, flag, value)
        error = failed(lab, "up")["error"]
    stopped_at_n1(error, f"services.{service}")
    assert words in error["message"]
    assert [
        (node, before[node, name][0] == everything(lab)[node, name][0]) for node, name in touched(lab, before)
    ] == [("n1", True)]
    nothing_is_left(lab)


def test_a_run_that_is_killed_during_a_trial_still_knows_the_way_back(lab):
    before = everything(lab)
    with for_now(lab):
        set_argument(lab, "kubelet", "cluster-dns", "10.43.0.99")
        kill_at(
            lab, "n1: replace kubelet", "up", once=lambda: "trial" in lab.kubectl("get", "pods", "-A").stdout
        )
        stopped_at_n1(failed(lab, "up", "--lock-timeout=60")["error"], "services.kubelet")
    assert touched(lab, before) == [("n1", "kubelet")]
    nothing_is_left(lab)


def test_runtime_settings_that_break_pods_are_put_back(lab):
    runtime = (
        '[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]\nBinaryName = "/no/runc"'
    )
    read = "cat /etc/kdeploy/runtime/config.toml"
    before = {node: lab.sh(node, read).stdout for node in lab.hosts}
    for node in lab.hosts:
        lab.sh(node, f"mkdir -p /etc/containerd/conf.d; cat >{DROP_IN}", input=runtime)
    try:
        error = failed(lab, "up")["error"]
    finally:
        for node in lab.hosts:
            lab.sh(node, f"rm {DROP_IN}")
    stopped_at_n1(error, "drop-ins")
    assert "/no/runc" in error["message"]
    assert {node: lab.sh(node, read).stdout for node in lab.hosts} == before
    nothing_is_left(lab)


def test_a_static_network_that_cannot_be_set_up_is_put_back_and_a_good_one_reaches_every_node(lab):
    port = "ip -d link show kdeploy-vxlan | grep -o 'dstport [0-9]*' | uniq"
    before = lab.sh("n1", port).stdout
    lab.sh("n1", "ip link add taken type vxlan id 9 dstport 4790 gbp; ip link set taken up")
    with lab.edit() as config:
        config["network"]["options"] = {"static_vxlan_port": 4790}
    result = failed(lab, "up")
    assert "The previous settings are back" in result["error"]["message"]
    assert [(step["node"], step["action"], step["status"]) for step in result["steps"]] == [
        (None, "save state", "done"),
        ("n1", "configure host", "failed"),
        ("n2", "configure host", "skipped"),
        (None, "prove network", "skipped"),
        ("n1", "commit", "skipped"),
        ("n2", "commit", "skipped"),
    ]
    assert [lab.sh(node, port).stdout for node in lab.hosts] == [before, before]
    lab.sh("n1", "ip link delete taken")
    up(lab)
    assert [lab.sh(node, port).stdout for node in lab.hosts] == ["dstport 4790\n"] * 2
    assert "network" in verified(lab)


def test_a_node_that_cannot_start_pods_fails_status_and_up_and_is_not_blamed_on_a_change(lab):
    # A network that someone else has added, and that the runtime prefers because its name sorts first.
    network = '{"cniVersion": "1.0.0", "name": "mine", "plugins": [{"type": "no-such-plugin"}]}'
    lab.sh("n1", "cat >/etc/cni/net.d/00-mine.conflist", input=network)
    try:
        workloads.apply(lab, workloads.pod(lab, "stuck", "n1"))
        eventually(
            lambda: "FailedCreatePodSandBox" in lab.kubectl("describe", "pod", "stuck").stdout, "its event"
        )
        [problem] = failed(lab, "status")["problems"]
        assert problem["nodes"] == ["n1"] and problem["message"].startswith("cannot start pods")
        assert failed(lab, "up")["error"]["code"] == "pod_trial"
        set_argument(lab, "kubeproxy", "v", "1")
        error = failed(lab, "up")["error"]
        assert "fails there without the change too" in error["message"]
        assert "upgrade_strategy.pod_trial: false" in error["remedy"]
        with lab.edit() as config:
            config["upgrade_strategy"] = {"pod_trial": False}
        finish(lab, "up")
    finally:
        lab.sh("n1", "rm /etc/cni/net.d/00-mine.conflist")
        lab.kubectl("delete", "pod", "stuck", "--force")
        with lab.edit() as config:
            config.pop("upgrade_strategy", None)
    lab.kdeploy("status")


def test_a_pod_that_is_itself_at_fault_does_not_condemn_its_node(lab):
    sysctls = {"sysctls": [{"name": "net.ipv4.ip_local_port_range", "value": "none"}]}
    workloads.apply(lab, workloads.pod(lab, "odd", "n2", securityContext=sysctls))
    eventually(lambda: "FailedCreatePodSandBox" in lab.kubectl("describe", "pod", "odd").stdout, "its event")
    assert lab.kdeploy("status", "--output=json").json["healthy"]
    lab.kubectl("delete", "pod", "odd", "--force")
