"""The cluster that a file with only nodes gives: three nodes with every role and a worker, made by `lab up`."""

import json
import shutil

import pytest
from ruamel.yaml import YAML

from tests.lab import workloads
from tests.lab.converge.test_upgrades import for_now
from tests.lab.harness import KDEPLOY, Harness, eventually, run
from tests.lab.upstream.traces import traces
from tests.lab.workloads import etcd_versions, failed, has_data, planned, up, verified, write_data

EVERY_CHECK = {"pods", "logs", "exec", "network", "service", "dns", "ingress", "policy", "metrics"}
NODES = ["n1", "n2", "n3", "n4"]


@pytest.fixture(scope="module")
def lab(tmp_path_factory, folder):
    lab = Harness(tmp_path_factory.mktemp("lab"))
    try:
        made = run(
            [*KDEPLOY, "lab", "up", "--workers=1", "--defaults", "--images", folder, "--dir", lab.directory]
        )
        lab.top = [lab.kubectl("top", *what, "--no-headers").stdout for what in (["nodes"], ["pods", "-A"])]
        print(made.stderr)
        yield lab
    finally:
        lab.down()


def set_options(lab, **options):
    with lab.edit() as config:
        config["network"] = {"options": options}


def canal_pods(lab):
    pods = lab.kubectl_json("get", "pods", "-n", "kube-system", "-l", "k8s-app=canal")["items"]
    return {pod["spec"]["nodeName"]: pod["metadata"]["uid"] for pod in pods}


def pool(lab):
    [only] = lab.kubectl_json("get", "ippools.crd.projectcalico.org")["items"]
    return only["spec"]["cidr"]


def test_everything_works_the_moment_that_up_exits(lab):
    nodes, pods = lab.top
    assert [line.split()[0] for line in nodes.splitlines()] == NODES
    assert "<unknown>" not in nodes and "canal-" in pods
    # With so little patience, nothing can have been left to settle.
    checks = lab.kdeploy("verify", "--timeout=10", "--output=json").json["checks"]
    assert {check["name"] for check in checks if check["outcome"] == "passed"} == EVERY_CHECK
    assert planned(lab) == []
    assert [version[:4] for version in etcd_versions(lab)] == ["3.6."] * 3
    assert not {"network", "dns", "ingress", "monitoring"} & YAML().load(lab.config_path).keys()


def test_a_bare_crictl_lists_pods(lab, folder):
    shutil.copy(folder / "crictl", lab.host("n4").disk / "lib/crictl")
    assert "calico-node" in lab.sh("n4", "/var/lib/crictl ps").stdout


def test_verify_fails_where_policies_are_not_enforced(lab):
    """A Calico policy that comes before all of Kubernetes' allows everything."""
    spec = {"order": 1, "selector": "all()", "types": ["Ingress", "Egress"], "tier": "default"}
    spec |= {direction: [{"action": "Allow"}] for direction in ("ingress", "egress")}
    kind = {"apiVersion": "crd.projectcalico.org/v1", "kind": "GlobalNetworkPolicy"}
    workloads.apply(lab, kind | {"metadata": {"name": "default.open"}, "spec": spec})
    try:
        checks = failed(lab, "verify", "--timeout=4")["checks"]
    finally:
        lab.kubectl("delete", "globalnetworkpolicies.crd.projectcalico.org", "default.open")
    problems = next(check["problems"] for check in checks if check["name"] == "policy")
    assert {problem["message"] for problem in problems} == {
        f"a policy that denies its pod all {direction} is not enforced" for direction in ("ingress", "egress")
    }


def test_a_wrong_pool_is_corrected(lab):
    assert pool(lab) == "10.42.0.0/16"
    wrong = json.dumps({"spec": {"cidr": "192.168.0.0/16"}})
    lab.kubectl("patch", "ippools.crd.projectcalico.org", "default-ipv4-ippool", "--type=merge", "-p", wrong)
    assert planned(lab) == [(None, "apply canal")]
    up(lab)
    assert pool(lab) == "10.42.0.0/16"


def test_a_link_that_no_host_has_stops_the_run_at_once_or_at_its_first_node(lab):
    before = canal_pods(lab)
    with for_now(lab):
        set_options(lab, canal_iface="eth9")
        error = failed(lab, "up")["error"]
        assert error["code"] == "preflight" and error["message"].count("the network interface eth9") == 4
        assert canal_pods(lab) == before

        error = failed(lab, "up", "--skip-check=interface")["error"]
        assert error["code"] == "crash_loop"
        assert "kube-flannel's log" in error["message"] and "eth9" in error["message"]
        assert [node for node, uid in canal_pods(lab).items() if uid != before[node]] == [error["node"]]
    up(lab)


def test_another_vni_leaves_no_old_tunnel(lab):
    set_options(lab, canal_flannel_backend_vni=7)
    up(lab)
    assert {lab.sh(node, "cd /sys/class/net; echo flannel*").stdout for node in NODES} == {"flannel.7\n"}
    assert verified(lab) == EVERY_CHECK


def test_it_comes_back_by_itself_from_a_cold_boot_of_every_host(lab):
    workloads.apply(lab, workloads.pod(lab, "here", "n1"), workloads.pod(lab, "there", "n4"))
    for name in ("here", "there"):
        workloads.running_pod(lab, name)
    for step in (lab.stop, lab.start):
        for node in NODES:
            step(node)
    eventually(lambda: workloads.pod_reaches(lab, "here", "there"), "pods to talk again", 300)
    eventually(lambda: lab.kdeploy("status") and lab.kubectl("top", "nodes"), "the add-ons", 300)
    assert verified(lab) == EVERY_CHECK
    assert planned(lab) == []


def test_it_is_restored(lab):
    write_data(lab)
    lab.kdeploy("etcd", "snapshot-save", "--name", "before")
    lab.kubectl("delete", "secret", "precious")
    lab.kdeploy("etcd", "snapshot-restore", "--name", "before")
    assert has_data(lab)
    assert verified(lab) == EVERY_CHECK


def test_removal_leaves_nothing_of_canal(lab):
    assert traces(lab, "n3")
    lab.kdeploy("remove-node", "n3", "--yes")
    assert traces(lab, "n3") == []
    assert verified(lab) == EVERY_CHECK
    lab.kdeploy("remove", "--yes")
    assert {node: traces(lab, node) for node in NODES} == {node: [] for node in NODES}
