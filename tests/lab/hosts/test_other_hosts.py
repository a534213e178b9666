"""Workers that differ from the lab's own hosts each join, run a pod and survive a reboot."""

import pytest

from tests.lab import other_hosts, workloads
from tests.lab.harness import ALL_ROLES, eventually, run
from tests.lab.other_hosts import over_ssh
from tests.lab.workloads import failed, planned, up

pytestmark = pytest.mark.long


def join_and_run_a_pod(lab, host, patience):
    with lab.edit() as config:
        config["nodes"].append(other_hosts.entry(lab, host, ["worker"]))
    eventually(lambda: over_ssh(lab, host, "docker version"), "its Docker", patience)
    up(lab)
    workloads.apply(lab, workloads.pod(lab, "here", "n1"), workloads.pod(lab, "there", host.name))
    eventually(lambda: workloads.pod_reaches(lab, "here", "there"), "its pod", patience)
    return lab.kubectl_json("get", "node", host.name)["status"]["nodeInfo"]


def returns_by_itself(lab, patience):
    def restarted():
        return workloads.running_pod(lab, "there")["status"]["containerStatuses"][0]["restartCount"]

    eventually(lambda: restarted() and workloads.pod_reaches(lab, "here", "there"), "its pod again", patience)
    assert eventually(
        lambda: workloads.fetch_from(lab, "there", "http://kube-dns.kube-system:9153/metrics"), "a Service"
    )
    assert planned(lab) == []


def test_a_worker_with_a_stock_kernel_and_cgroup_v2(boot):
    lab = boot(nodes=1)
    up(lab)
    host = other_hosts.new_host(lab, other_hosts.with_kernel())
    with other_hosts.emulated(lab, host):
        assert "cloud" in join_and_run_a_pod(lab, host, 600)["kernelVersion"]
        assert over_ssh(lab, host, "sync; stat -fc %T /sys/fs/cgroup") == "cgroup2fs\n"
    with other_hosts.emulated(lab, host):
        returns_by_itself(lab, 600)


def test_twelve_workers(boot):
    lab = boot(nodes=1, workers=12)
    up(lab)
    assert len(workloads.ready_nodes(lab)) == 13
    assert not up(lab).json["changed"]
    workloads.apply(lab, workloads.pod(lab, "here", "n2"), workloads.pod(lab, "there", "n13"))
    workloads.running_pod(lab, "here")
    assert workloads.pod_reaches(lab, "here", "there")


@pytest.mark.parametrize("firewall", ["firewalld", "ufw"])
def test_a_firewall_that_keeps_pods_from_the_api_is_found_before_anything_is_built(boot, firewall):
    lab = boot(nodes=1)
    host = other_hosts.new_host(lab, other_hosts.with_firewalls())
    host.boot()
    start = {
        "firewalld": "systemctl start firewalld; firewall-cmd --state",
        "ufw": "systemctl disable --now firewalld; ufw allow 22; ufw --force enable",
    }
    run(host.command("sh", "-ec", f"{start[firewall]}; cp -r /home/{lab.user}/.ssh /root/"))
    with lab.edit() as config:
        config["nodes"] = [other_hosts.entry(lab, host, ALL_ROLES)]
    assert (
        f"{firewall} is on, and blocks pods from reaching port 6443" in failed(lab, "up")["error"]["message"]
    )
    assert not (lab.directory / "cluster.kdstate").exists()

    with lab.edit() as config:
        config["nodes"][0]["user"] = "root"
    lab.kdeploy("prepare", "--firewall", "--system-packages")
    up(lab)  # CoreDNS is ready only once it has reached the API
