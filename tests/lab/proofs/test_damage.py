"""Drift is judged by what a part does. After a repair, all that the node served works again."""

import pytest

from tests.lab import workloads
from tests.lab.damage import SCRIPTS
from tests.lab.harness import eventually
from tests.lab.proofs.helpers import problems
from tests.lab.sharing import shared_lab
from tests.lab.workloads import changes_in, planned, up, verified

pytestmark = pytest.mark.long


@shared_lab
def lab(boot):
    lab = boot(nodes=1, workers=1)
    up(lab)
    web = workloads.pod(lab, "web", "n2")
    web["spec"]["containers"][0]["ports"] = [{"containerPort": 8080, "hostPort": 8088}]
    workloads.apply(lab, web)
    workloads.running_pod(lab, "web")
    return lab


def serves_its_host_port(lab):
    return lab.sh("n1", f"curl -sm 2 http://{lab.address('n2')}:8088/", check=False).stdout == "web\n"


@pytest.mark.parametrize(
    ("damage", "steps", "is_unhealthy"),
    [
        ("flushed rules", {"configure host", "replace kube-proxy", "restore host ports"}, True),
        ("flushed nat rules", {"configure host", "replace kube-proxy", "restore host ports"}, True),
        ("deleted the CNI folder", {"configure host", "configure runtime"}, True),
        ("emptied a CNI plugin", {"configure cni-plugins"}, True),
        ("cut the kubelet's program short", {"configure kubelet-binary"}, False),
        ("disabled Docker", {"configure host"}, True),
        ("turned a restart policy off", {"replace kubelet"}, False),
        ("limited a container", {"replace kube-proxy"}, False),
    ],
)
def test_up_mends_it(lab, damage, steps, is_unhealthy):
    assert serves_its_host_port(lab)
    lab.sh("n2", SCRIPTS[damage])
    if is_unhealthy:
        assert "n2: " in problems(lab)
    assert set(changes_in(up(lab).json["steps"])) == {("n2", step) for step in steps}
    assert serves_its_host_port(lab) and planned(lab) == []
    assert {"dns", "network", "service"} <= verified(lab)


def test_a_lost_revocation_list_is_written_again(lab):
    lab.sh("n1", "rm /etc/kdeploy/etcd/revoked.crl")
    assert changes_in(up(lab).json["steps"]) == [("n1", "update revocation list")]


def test_a_repair_that_leaves_a_node_unable_to_run_pods_fails(lab):
    foreign = '{"cniVersion": "1.0.0", "name": "foreign", "plugins": [{"type": "absent"}]}'
    lab.sh(
        "n2", f"echo '{foreign}' >/etc/cni/net.d/00-foreign.conflist; {SCRIPTS['deleted the CNI plugins']}"
    )
    error = workloads.failed(lab, "up")["error"]
    assert error["node"] == "n2" and "absent" in error["message"]
    lab.sh("n2", "rm /etc/cni/net.d/00-foreign.conflist")
    up(lab)
    assert "network" in verified(lab)


@pytest.mark.spoils
def test_a_mended_node_survives_a_reboot_and_one_that_was_wiped_by_hand_runs_pods_at_once(lab):
    lab.sh("n2", "; ".join(SCRIPTS[name] for name in SCRIPTS if "disabled" in name or "policy" in name))
    up(lab)
    lab.stop("n2")
    lab.start("n2")
    eventually(lambda: serves_its_host_port(lab), "its pod to be back")

    lab.sh(
        "n2",
        "docker rm -f kubelet kube-proxy api-proxy; rm -r /etc/cni /opt/cni /opt/kdeploy /etc/kdeploy/[hk]*",
    )
    up(lab)
    assert workloads.ready_nodes(lab) == ["n1", "n2"] and "network" in verified(lab)

    lab.sh(
        "n2",
        "systemctl stop kdeploy-containerd; rm -r /var/lib/cni /etc/cni /etc/kdeploy/runtime /opt/cni/bin/*",
    )
    up(lab)
    assert "network" in verified(lab)
