"""A whole cluster on one virtual machine, with Debian's kernel, cgroup v2 and QEMU's oldest processor."""

import re

from tests.lab import other_hosts
from tests.lab.harness import ALL_ROLES, eventually
from tests.lab.other_hosts import over_ssh
from tests.lab.workloads import failed, planned, up

CACHE = "169.254.20.10"
ANSWERED = r'(?m)^coredns_dns_requests_total\{.*server="dns://10.43.0.10:53".*type="A".*\} [1-9]'


def test_a_control_plane_comes_up_and_the_dns_cache_answers(boot, folder):
    lab = boot(nodes=1, image_folder=folder)
    lab.stop("n1")
    host = other_hosts.new_host(lab, other_hosts.with_kernel())
    with lab.edit() as config:
        config["nodes"] = [other_hosts.entry(lab, host, ALL_ROLES)]
        config["timeouts"] = {"component": 900, "node": 900, "addons": 900}
        config["network"] = {"plugin": "canal"}
    with other_hosts.emulated(lab, host):
        eventually(lambda: over_ssh(lab, host, "docker version"), "its Docker", 600)
        [finding] = [found for found in failed(lab, "check")["findings"] if found["check"] == "processor"]
        assert finding["level"] == "error" and "QEMU Virtual CPU" in finding["message"]

        with lab.edit() as config:
            config["network"], config["dns"] = {"plugin": "static"}, {"nodelocal": {"ip_address": CACHE}}
            # An emulated processor is too slow to renew a leader's lease, and there is no rival.
            for service in ("kube-controller", "scheduler"):
                config.setdefault("services", {})[service] = {"extra_args": {"leader-elect": "false"}}
        up(lab, timeout=2700)
        assert over_ssh(lab, host, "stat -fc %T /sys/fs/cgroup") == "cgroup2fs\n"
        # `apply` would give up waiting for the emulated API server's OpenAPI document.
        lab.kubectl("run", "asker", f"--image={lab.busybox}", "--", "sleep", "3600")
        lab.kubectl("wait", "--for=condition=Ready", "pod/asker", "--timeout=600s")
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
