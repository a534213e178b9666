"""A highly available cluster, from its first pull to a cold boot."""

import json
import re
import stat
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import CHECKOUT
from tests.lab import workloads as w
from tests.lab.harness import eventually, run
from tests.lab.sharing import shared_lab

NODES = ("n1", "n2", "n3")


@shared_lab
def lab(boot):
    lab = boot(nodes=3, spare=1, preload=False)
    with lab.edit() as config:
        config["nodes"][0]["labels"] = {"zone": "a"}
        config["authentication"] = {"sans": ["api.example.test"]}
    lab.first_plan = w.planned(lab)
    lab.first_up = w.up(lab).json
    w.apply(lab, *(w.pod(lab, f"on-{name}", name) for name in NODES))
    lab.kubectl("expose", "pod", "on-n3", "--name=web", "--port=80", "--target-port=8080", "--type=NodePort")
    for name in NODES:
        w.running_pod(lab, f"on-{name}")
    return lab


def all_containers(lab, names=NODES):
    return {(name, key): value for name in names for key, value in lab.containers(name).items()}


def changed(before, after):
    return {key for key in before.keys() | after.keys() if before.get(key) != after.get(key)}


def test_three_nodes_come_up_without_sudo(lab):
    assert w.ready_nodes(lab) == list(NODES)
    assert w.etcd_members(lab, "n1") == ["etcd-n1", "etcd-n2", "etcd-n3"]
    assert lab.sh("n1", f"runuser -u {lab.user} -- sudo -n true", check=False).returncode != 0
    assert lab.kubectl_json("get", "node", "n1")["metadata"]["labels"]["zone"] == "a"
    for path in (lab.kubeconfig_path, lab.directory / "cluster.kdstate"):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert lab.kubectl("--tls-server-name=api.example.test", "get", "--raw=/readyz").stdout == "ok"


def test_up_ran_what_plan_showed(lab):
    assert [(step["node"], step["action"]) for step in lab.first_up["steps"]] == lab.first_plan
    assert {step["status"] for step in lab.first_up["steps"]} == {"done"}
    assert ("n1", "pull images") in lab.first_plan
    assert (lab.first_up["changed"], lab.first_up["failed_nodes"]) == (True, [])


def test_pods_reach_each_other_a_service_and_the_api(lab):
    assert w.pod_reaches(lab, "on-n1", "on-n2")
    assert w.pod_reaches(lab, "on-n2", "on-n3")
    assert (
        eventually(lambda: w.fetch_from(lab, "on-n1", "http://web.default.svc.cluster.local"), "DNS")
        == "on-n3"
    )

    port = lab.kubectl_json("get", "service", "web")["spec"]["ports"][0]["nodePort"]
    curl = f"curl -sfm 3 http://{lab.address('n2')}:{port}"
    assert eventually(lambda: lab.sh("n4", curl).stdout, "the NodePort") == "on-n3\n"

    # busybox cannot verify TLS, so the host's curl asks from inside the pod's network, with the pod's files.
    script = """
        pid=$(pgrep -f '^httpd'); account=$(echo /var/lib/kubelet/pods/$uid/volumes/*projected/kube-api-access-*)
        nsenter -t $pid -n curl -sf --cacert $account/ca.crt -H "Authorization: Bearer $(cat $account/token)" \\
          -H Content-Type:application/json -d '{}' https://10.43.0.1/apis/authentication.k8s.io/v1/selfsubjectreviews
    """
    review = json.loads(lab.sh("n1", f"uid={w.running_pod(lab, 'on-n1')['metadata']['uid']}{script}").stdout)
    assert review["status"]["userInfo"]["username"] == "system:serviceaccount:default:default"


def test_logs_and_port_forward(lab):
    assert lab.kubectl("logs", "on-n2").stdout == "serving\n"
    forward = subprocess.Popen(
        lab.kubectl_command("port-forward", "on-n2", ":8080"), stdout=subprocess.PIPE, text=True
    )
    try:
        port = re.search(r":(\d+) ->", forward.stdout.readline())[1]
        with urllib.request.urlopen(f"http://127.0.0.1:{port}", timeout=10) as response:
            assert response.read() == b"on-n2\n"
    finally:
        forward.kill()
        forward.communicate()


def test_a_write_to_a_sub_path_lands_on_the_host(lab):
    volume = {"name": "data", "hostPath": {"path": "/srv/data", "type": "DirectoryOrCreate"}}
    mount = {"name": "data", "mountPath": "/out", "subPath": "part"}
    w.apply(
        lab,
        w.pod(
            lab, "writer", "n2", script="echo landed >/out/file; sleep 9999", mounts=[mount], volumes=[volume]
        ),
    )
    assert eventually(lambda: lab.sh("n2", "cat /srv/data/part/file").stdout, "the file") == "landed\n"


def test_a_second_up_does_nothing(lab):
    before, state = all_containers(lab), (lab.directory / "cluster.kdstate").read_bytes()
    since = time.time()
    assert lab.kdeploy("plan", "--detailed-exitcode").returncode == 0
    result = w.up(lab).json
    assert [w.started_containers(lab, name, since) for name in NODES] == [[], [], []]
    assert (result["steps"], result["changed"]) == ([], False)
    assert all_containers(lab) == before
    assert (lab.directory / "cluster.kdstate").read_bytes() == state


def test_a_kubelet_argument_replaces_only_kubelets(lab):
    before = all_containers(lab)
    with lab.edit() as config:
        config["services"]["kubelet"]["extra_args"]["max-pods"] = 77
    assert lab.kdeploy("plan", "--detailed-exitcode", check=False).returncode == 4
    w.up(lab)
    assert changed(before, all_containers(lab)) == {(name, "kubelet") for name in NODES}
    eventually(
        lambda: lab.kubectl_json("get", "node", "n3")["status"]["capacity"]["pods"] == "77", "the limit"
    )
    assert w.running_pod(lab, "on-n1")["status"]["containerStatuses"][0]["restartCount"] == 0


def test_a_deleted_container_and_a_damaged_certificate_are_repaired(lab):
    """Founding case H: a host's certificate differs from the state's, and its user must be restarted."""
    lab.sh("n1", "docker rm -f kube-proxy")
    lab.sh("n2", "cp /etc/kdeploy/kubelet/ca.crt /etc/kdeploy/kubelet/kubelet-server.crt")
    before = all_containers(lab)
    steps = lab.kdeploy("plan", "--output=json").json["steps"]
    assert [(step["node"], step["action"]) for step in steps] == [
        ("n1", "start kube-proxy"),
        ("n2", "replace kubelet"),
    ]
    assert "kubelet-server.crt" in steps[1]["reason"]
    drift = run([sys.executable, CHECKOUT / "examples/drift_check.py", lab.config_path], check=False)
    assert (drift.returncode, len(drift.stdout.splitlines())) == (4, 2)
    w.up(lab)
    assert changed(before, all_containers(lab)) == {("n1", "kube-proxy"), ("n2", "kubelet")}
    assert lab.kubectl("logs", "on-n2").stdout == "serving\n"
    assert w.planned(lab) == []


def test_a_wrong_flag_is_rolled_back_on_the_first_node(lab):
    before = all_containers(lab)
    with lab.edit() as config:
        config["services"]["kube-api"] = {"extra_args": {"token-auth-file": "/no/such/file"}}
    error = w.failed(lab, "up")["error"]
    assert (error["node"], error["code"]) == ("n1", "crash_loop")
    assert "/no/such/file" in error["message"]
    after = all_containers(lab)
    assert after["n1", "kube-apiserver"][0] == before["n1", "kube-apiserver"][0]
    assert not any(name == "kube-apiserver" and node != "n1" for node, name in changed(before, after))
    with lab.edit() as config:
        del config["services"]["kube-api"]
    assert w.up(lab).json["steps"] == []


@pytest.mark.spoils
def test_a_worker_outlives_a_control_plane_host_and_all_return_after_a_cold_boot(lab):
    with lab.edit() as config:
        config["nodes"].append(lab.node("n4", ["worker"]))
    w.up(lab)
    # The one that the worker's kubelet is talking to.
    peers = lab.sh("n4", "ss -Htn state established dport = :6443").stdout
    off = max(NODES, key=lambda name: peers.count(f"{lab.address(name)}:6443"))
    context = f"--context=local-{next(name for name in NODES if name != off)}"
    lab.stop(off)

    def readiness():
        nodes = lab.kubectl_json(context, "--request-timeout=10s", "get", "nodes")["items"]
        return {
            n["metadata"]["name"]: c["status"]
            for n in nodes
            for c in n["status"]["conditions"]
            if c["type"] == "Ready"
        }

    seen = []
    eventually(lambda: seen.append(readiness()) or seen[-1][off] != "True", f"{off} to be missed", 180)
    assert all(status == "True" for nodes in seen for name, status in nodes.items() if name != off)

    everyone = [*NODES, "n4"]
    for name in everyone:
        lab.stop(name)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lab.start, everyone))
    eventually(lambda: w.pod_reaches(lab, "on-n1", "on-n2"), "the pod network", 300)
    assert (
        eventually(lambda: w.fetch_from(lab, "on-n2", "http://web.default.svc.cluster.local"), "DNS")
        == "on-n3"
    )
    eventually(lambda: w.ready_nodes(lab) == everyone, "every node")
    assert eventually(lambda: [w.planned(lab)], "a plan") == [[]]
