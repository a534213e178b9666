"""A cluster that gives kube-proxy up."""

from tests.lab.workloads import planned, up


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
