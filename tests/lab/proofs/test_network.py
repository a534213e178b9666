"""Exit 0 means that pods reach each other across nodes, and that the API reaches each kubelet."""

import pytest

from tests.lab.converge.test_upgrades import for_now
from tests.lab.proofs.helpers import filtering, problems
from tests.lab.sharing import shared_lab
from tests.lab.workloads import failed, planned, up, verified

pytestmark = pytest.mark.long
TUNNEL = "-p udp --dport 8472"


@shared_lab
def lab(boot):
    lab = boot(nodes=1, workers=2)
    with lab.edit() as config:
        config["timeouts"] = {"trial": 20}
    with filtering(lab, "n3", TUNNEL):
        lab.first_error = failed(lab, "up")["error"]
    up(lab)
    return lab


def test_a_first_up_fails_where_the_tunnel_is_filtered(lab):
    error = lab.first_error
    assert (error["code"], error["node"]) == ("pod_network", "n3")
    assert "n1 and n3: their pods cannot reach each other" in error["message"]
    assert "n1 and n2" not in error["message"] and "port 8472/udp" in error["remedy"]
    assert "kdeploy-trial" not in lab.kubectl("get", "pods,deployments,replicasets", "-A").stdout


@pytest.mark.parametrize(
    ("rule", "code", "words"),
    [
        (TUNNEL, "pod_network", "n2 and n3: their pods cannot reach each other"),
        (f"{TUNNEL} -m length --length 1300:65535", "pod_network", "but not those of 1450 bytes"),
        ("-i eth0 -p tcp --dport 10250", "kubelet_unreachable", "to reach its kubelet"),
    ],
)
def test_a_filter_on_a_running_cluster_fails_status_and_up(lab, rule, code, words):
    with filtering(lab, "n2", rule):
        assert words in problems(lab)
        error = failed(lab, "up")["error"]
    assert (error["code"], error["node"]) == (code, "n2") and words in error["message"]
    assert up(lab).json["steps"] == []


def test_a_firewall_that_blocks_only_the_hosts_own_probe_is_no_fault(lab):
    with filtering(lab, "n2", "-i kdeploy-vxlan -p tcp --dport 10250"):
        up(lab)
        assert "network" in verified(lab)


def test_a_change_that_cuts_a_node_off_is_put_back_on_every_node(lab):
    port = "ip -d link show kdeploy-vxlan | grep -o 'dstport [0-9]*' | uniq"
    with for_now(lab), filtering(lab, "n3", "-p udp --dport 4790"):
        with lab.edit() as config:
            config["network"]["options"] = {"static_vxlan_port": 4790}
        error = failed(lab, "up")["error"]
    assert (error["code"], error["node"]) == ("pod_network", "n3") and "port 4790/udp" in error["remedy"]
    assert [lab.sh(node, port).stdout for node in lab.hosts] == ["dstport 8472\n"] * 3
    assert planned(lab) == [] and "network" in verified(lab)


def test_a_converged_up_and_status_only_read(lab):
    def writes():
        metrics = lab.kubectl("get", "--raw", "/metrics").stdout.splitlines()
        kinds = (
            'resource="pods",scope="resource",subresource=""',
            'resource="deployments",scope="resource",subresource=""',
        )
        return [
            line
            for line in metrics
            if line.startswith('apiserver_request_total{code="201"')
            and 'verb="POST"' in line
            and any(k in line for k in kinds)
        ]

    up(lab)
    before = writes()
    assert up(lab).json["steps"] == []
    lab.kdeploy("status")
    assert writes() == before != []
