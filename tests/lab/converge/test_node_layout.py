"""A node as other software sees it, and the control plane's place among its processes."""

import re

import pytest

from tests.lab import workloads
from tests.lab.harness import eventually
from tests.lab.sharing import shared_lab
from tests.lab.workloads import failed, planned, planned_changes, up

DROP_IN = "/etc/containerd/conf.d/99-other.toml"
# A handler, beside a default of the host's own instance that would stop every pod.
HANDLER = """version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "registry.invalid/pause:1"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.other]
runtime_type = "io.containerd.runc.v2"
options = {SystemdCgroup = true}
"""


@shared_lab
def lab(boot):
    lab = boot(nodes=1)
    up(lab)
    workloads.apply(lab, workloads.pod(lab, "first", "n1"))
    workloads.running_pod(lab, "first")
    return lab


def test_the_kubelets_process_and_file_are_called_kubelet(lab):
    [pid] = lab.sh("n1", "pgrep -x kubelet").stdout.split()
    assert lab.sh("n1", f"readlink /proc/{pid}/exe").stdout.endswith("/kubelet\n")
    assert "--root-dir=/var/lib/kubelet" in lab.sh("n1", f"cat /proc/{pid}/cmdline").stdout.split("\0")


def test_container_metrics_have_their_labels_without_the_flag_that_1_37_removed(lab):
    assert "--containerd" not in lab.sh("n1", "pgrep -ax kubelet").stdout
    labelled = re.compile(r'container_cpu_usage_seconds_total\{container="main".*busybox.*pod="first"')
    path = "/api/v1/nodes/n1/proxy/metrics/cadvisor"
    eventually(lambda: labelled.search(lab.kubectl("get", "--raw", path).stdout), "labelled metrics", 40)
    assert "moby" in lab.sh("n1", "ctr namespaces list --quiet").stdout  # the host still sees Docker's


def test_crictls_settings_name_the_pods_runtime(lab):
    socket = lab.sh("n1", "sed -n 's|^runtime-endpoint: unix://||p' /etc/crictl.yaml").stdout.strip()
    assert "busybox" in lab.sh("n1", f"ctr --address {socket} --namespace k8s.io containers list").stdout


@pytest.mark.parametrize("name", ["etcd", "kube-apiserver"])
def test_the_control_plane_gets_the_processor_before_all_pods(lab, name):
    weights = lab.sh(
        "n1",
        f"""cd /sys/fs/cgroup; file=cpu.weight; [ -e cgroup.controllers ] || {{ cd cpu; file=cpu.shares; }}
        cat kubepods.slice/$file *$(docker inspect --format '{{{{.Id}}}}' {name})*/$file""",
    )
    pods, own = map(int, weights.stdout.split())
    assert own > pods


def test_a_restarted_runtime_keeps_the_sandboxes_that_systemd_has_moved(lab):
    workloads.running_pod(lab, "first")
    # What systemd does to some of them on cgroup v1.
    lab.sh(
        "n1",
        "[ -d /sys/fs/cgroup/devices ] || exit 0; "
        "for pid in $(pgrep -x pause); do echo $pid >/sys/fs/cgroup/devices/kubepods.slice/cgroup.procs; done",
    )
    tasks = "ctr -a /run/kdeploy/containerd/containerd.sock -n k8s.io tasks list -q | sort"
    before = lab.sh("n1", tasks).stdout
    lab.sh("n1", "systemctl restart kdeploy-containerd")
    assert before and lab.sh("n1", tasks).stdout == before


@pytest.mark.spoils
def test_a_drop_in_adds_a_runtime_handler_and_survives(lab):
    before = workloads.running_pod(lab, "first")["status"]["containerStatuses"]
    lab.sh("n1", f"mkdir -p /etc/containerd/conf.d; echo '[broken' >{DROP_IN}")
    assert DROP_IN in failed(lab, "up")["error"]["message"]

    lab.sh("n1", f"cat >{DROP_IN}", input=HANDLER)
    assert planned_changes(lab) == [("n1", "configure runtime")]
    up(lab)
    handler = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "other"}}
    workloads.apply(
        lab, handler | {"handler": "other"}, workloads.pod(lab, "second", "n1", runtimeClassName="other")
    )
    workloads.running_pod(lab, "second")
    assert workloads.running_pod(lab, "first")["status"]["containerStatuses"] == before
    assert planned(lab) == []

    lab.kdeploy("remove", "--yes")
    assert lab.sh("n1", f"cat {DROP_IN}; test ! -L /etc/crictl.yaml").stdout == HANDLER
