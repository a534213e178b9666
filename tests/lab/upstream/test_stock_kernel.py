"""A whole cluster on one virtual machine, with Debian's kernel, cgroup v2 and QEMU's oldest processor."""

import re

from tests.lab import other_hosts, workloads
from tests.lab.harness import ALL_ROLES, eventually
from tests.lab.other_hosts import over_ssh
from tests.lab.workloads import failed, planned, up

CACHE = "169.254.20.10"
ANSWERED = r'(?m)^coredns_dns_requests_total\{.*server="dns://10.43.0.10:53".*type="A".*\} [1-9]'


def test_a_control_plane_comes_up_and_the_dns_cache_answers(boot_with_defaults):
    lab = boot_with_defaults(nodes=1)
    lab.stop("n1")
    host = other_hosts.new_host(lab, other_hosts.with_kernel())
    with lab.edit() as config:
        config["nodes"] = [other_hosts.entry(lab, host, ALL_ROLES)]
        config["timeouts"] = {"component": 600, "node": 600, "addons": 600}
    with other_hosts.emulated(lab, host):
        eventually(lambda: over_ssh(lab, host, "docker version"), "its Docker", 600)
        [finding] = [found for found in failed(lab, "check")["findings"] if found["level"] == "error"]
        assert finding["check"] == "processor" and "QEMU Virtual CPU" in finding["message"]

        with lab.edit() as config:
            config["network"], config["dns"] = {"plugin": "static"}, {"nodelocal": {"ip_address": CACHE}}
            config["ingress"], config["monitoring"] = {"provider": "none"}, {"provider": "none"}
        up(lab, timeout=1800)
        assert over_ssh(lab, host, "stat -fc %T /sys/fs/cgroup") == "cgroup2fs\n"
        workloads.apply(lab, workloads.pod(lab, "asker", host.name))
        workloads.running_pod(lab, "asker")
        answer = lab.kubectl(
            "exec", "asker", "--", "nslookup", "-type=a", "kubernetes.default.svc.cluster.local."
        )
        assert "10.43.0.1" in answer.stdout.split()
        assert re.search(ANSWERED, over_ssh(lab, host, "curl -s http://127.0.0.1:9253/metrics"))

        pods = int(over_ssh(lab, host, "cat /sys/fs/cgroup/kubepods.slice/cpu.weight"))
        for name in ("etcd", "kube-apiserver"):
            process = f"/proc/$(pgrep -x {name})"
            assert over_ssh(lab, host, f"cat {process}/oom_score_adj") == "-998\n"
            group = over_ssh(lab, host, f"cut -d: -f3 {process}/cgroup").strip()
            assert group.count("/") == 1
            assert int(over_ssh(lab, host, f"cat /sys/fs/cgroup{group}/cpu.weight")) > pods
        assert planned(lab) == []
