"""Dual stack on the static network, and a cluster that gives kube-proxy up."""

import pytest

from tests.lab.workloads import failed, planned, up, verified

pytestmark = pytest.mark.long


def make_dual_stack(lab, network):
    with lab.edit() as config:
        config["network"] = network
        config["services"]["kube-controller"] = {"cluster_cidr": "10.42.0.0/16,fd00:42::/56"}
        config["services"]["kube-api"] = {"service_cluster_ip_range": "10.43.0.0/16,fd00:43::/112"}
        config["timeouts"] = {"node": 120, "addons": 120}


def test_pods_and_services_answer_over_both_families(boot):
    lab = boot(nodes=1, workers=1)
    make_dual_stack(lab, {"plugin": "static"})
    address = f"{lab.host('n2').ipv6_address}/64 dev eth0"
    lab.sh("n2", f"ip address delete {address}")
    assert "needs a lasting IPv6 address" in failed(lab, "up")["error"]["message"]
    lab.sh("n2", f"ip address add {address} nodad")
    up(lab)
    assert verified(lab) >= {"network", "service", "ipv6"} and planned(lab) == []
    make_dual_stack(lab, {"plugin": "static", "options": {"static_backend": "direct"}})
    up(lab)
    assert "ipv6" in verified(lab)
    lab.sh("n2", "ip -6 route flush proto 107")
    checks = failed(lab, "verify", "--timeout=3")["checks"]
    assert [check["name"] for check in checks if check["outcome"] == "failed"] == ["ipv6"]
    assert planned(lab) == [("n2", "configure host")]
    lab.kdeploy("remove", "--yes")
    assert "fd00:4" not in lab.sh("n1", "ip -6 route; ip -6 address; ip6tables-save").stdout


def test_kube_proxy_takes_its_rules_with_it(boot):
    lab = boot(nodes=1)
    with lab.edit() as config:
        config["network"] = {"plugin": "none"}
    up(lab)
    assert "KUBE-SERVICES" in lab.sh("n1", "iptables-save").stdout
    with lab.edit() as config:
        config["services"]["kubeproxy"] = {"enabled": False}
    up(lab)
    assert "kube-proxy" not in lab.containers("n1") and planned(lab) == []
    assert "KUBE-SERVICES" not in lab.sh("n1", "iptables-save").stdout
