"""A highly available cluster, from its first pull to its removal. Plain `scripts/test` runs this."""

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
from tests.lab.journeys.stages import follow

NODES = ("n1", "n2", "n3")


@pytest.mark.short
def test_a_short_life(boot):
    follow(
        boot(nodes=3, spare=1, preload=False),
        up_does_what_plan_showed,
        three_nodes_are_up_without_sudo,
        nothing_stops_while_an_etcd_member_is_down,
        pods_start_on_every_node,
        pods_reach_each_other_a_service_and_the_api,
        logs_and_port_forward_work,
        a_write_to_a_sub_path_lands_on_the_host,
        a_second_up_does_nothing,
        verify_passes_and_leaves_nothing,
        a_kubelet_argument_replaces_only_kubelets,
        a_deleted_container_and_a_damaged_certificate_are_repaired,
        a_worker_joins,
        the_worker_outlives_a_control_plane_host,
        everything_returns_after_a_power_cut,
        the_worker_and_then_the_cluster_are_removed,
    )


def all_containers(lab, names=NODES):
    return {(name, key): value for name in names for key, value in lab.containers(name).items()}


def changed(before, after):
    return {key for key in before.keys() | after.keys() if before.get(key) != after.get(key)}


def up_does_what_plan_showed(lab):
    with lab.edit() as config:
        config["nodes"][0]["labels"] = {"zone": "a"}
        config["authentication"] = {"sans": ["api.example.test"]}
    plan, up = w.planned(lab), w.up(lab, "--log-format=json")
    result, events = up.json, map(json.loads, up.stderr.splitlines())
    pulled = [event for event in events if event["event"] == "pulling" and event["stage"] == "done"]
    api_servers = [event for event in pulled if "/kube-apiserver:" in event["image"]]
    assert sorted(event["node"] for event in api_servers) == list(NODES)
    assert all(event["received"] == event["total"] > 10**7 for event in api_servers)
    assert [(step["node"], step["action"]) for step in result["steps"]] == plan
    assert {step["status"] for step in result["steps"]} == {"done"}
    assert ("n1", "pull images") in plan
    assert (result["changed"], result["failed_nodes"]) == (True, [])


def three_nodes_are_up_without_sudo(lab):
    assert w.ready_nodes(lab) == list(NODES)
    assert w.etcd_members(lab, "n1") == ["etcd-n1", "etcd-n2", "etcd-n3"]
    assert lab.sh("n1", f"runuser -u {lab.user} -- sudo -n true", check=False).returncode != 0
    assert lab.kubectl_json("get", "node", "n1")["metadata"]["labels"]["zone"] == "a"
    for path in (lab.kubeconfig_path, lab.directory / "cluster.kdstate"):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert lab.kubectl("config", "current-context").stdout != "local\n"
    assert lab.kubectl("--context=local", "get", "--raw=/readyz").stdout == "ok"
    assert lab.kubectl("--tls-server-name=api.example.test", "get", "--raw=/readyz").stdout == "ok"


def nothing_stops_while_an_etcd_member_is_down(lab):
    lab.sh("n3", "docker stop etcd")
    # The other two may have to elect a leader first.
    eventually(
        lambda: [m["healthy"] for m in w.failed(lab, "etcd", "status")["members"]] == [True, True, False],
        "two healthy members",
    )
    status = eventually(
        lambda: (found := w.failed(lab, "status"))["error"]["node"] == "n3" and found,
        "status to name n3 alone",
    )
    assert "n3: etcd is not running" in status["error"]["message"]
    assert [member["node"] for member in status["etcd"] if not member["healthy"]] == ["n3"]
    before = lab.containers("n1")["etcd"]
    for words in (("reboot",), ("reboot", "n1"), ("restart", "etcd"), ("etcd", "defrag")):
        error = w.refused(lab, *words)
        assert (error["code"], error["node"]) == ("quorum", "n3")
    assert w.refused(lab, "up", "--limit=n1")["code"] == "unsafe_limit"
    assert lab.containers("n1")["etcd"] == before
    lab.kdeploy("restart", "etcd", "--limit=n3")
    lab.kdeploy("etcd", "status")


def pods_start_on_every_node(lab):
    w.write_data(lab)
    w.apply(lab, *(w.pod(lab, f"on-{name}", name) for name in NODES))
    lab.kubectl("expose", "pod", "on-n3", "--name=web", "--port=80", "--target-port=8080", "--type=NodePort")
    for name in NODES:
        w.running_pod(lab, f"on-{name}")


def pods_reach_each_other_a_service_and_the_api(lab):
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


def logs_and_port_forward_work(lab):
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


def a_write_to_a_sub_path_lands_on_the_host(lab):
    volume = {"name": "data", "hostPath": {"path": "/srv/data", "type": "DirectoryOrCreate"}}
    mount = {"name": "data", "mountPath": "/out", "subPath": "part"}
    w.apply(
        lab,
        w.pod(
            lab, "writer", "n2", script="echo landed >/out/file; sleep 9999", mounts=[mount], volumes=[volume]
        ),
    )
    assert eventually(lambda: lab.sh("n2", "cat /srv/data/part/file").stdout, "the file") == "landed\n"


def a_second_up_does_nothing(lab):
    before, state = all_containers(lab), (lab.directory / "cluster.kdstate").read_bytes()
    since = time.time()
    assert lab.kdeploy("plan", "--detailed-exitcode").returncode == 0
    result = w.up(lab).json
    assert [w.started_containers(lab, name, since) for name in NODES] == [[], [], []]
    assert (result["steps"], result["changed"]) == ([], False)
    assert all_containers(lab) == before
    assert (lab.directory / "cluster.kdstate").read_bytes() == state


def verify_passes_and_leaves_nothing(lab):
    checks = lab.kdeploy("verify", "--output=json").json["checks"]
    passed = dict.fromkeys(("pods", "logs", "exec", "network", "service", "dns"), "passed")
    skipped = dict.fromkeys(("ingress", "policy", "metrics"), "skipped")
    assert {check["name"]: check["outcome"] for check in checks} == passed | skipped
    eventually(lambda: "kdeploy-verify" not in lab.kubectl("get", "namespaces").stdout, "its namespace to go")


def a_kubelet_argument_replaces_only_kubelets(lab):
    lab.kubectl("cordon", "n2")
    before = all_containers(lab)
    with lab.edit() as config:
        config["services"]["kubelet"]["extra_args"]["max-pods"] = 77
    assert lab.kdeploy("plan", "--detailed-exitcode", check=False).returncode == 4
    steps = [(step["node"], step["action"]) for step in w.up(lab).json["steps"]]
    assert [step for step in steps if step != (None, "save state")] == [
        (name, action) for name in NODES for action in ("replace kubelet", "commit")
    ]
    assert changed(before, all_containers(lab)) == {(name, "kubelet") for name in NODES}
    nodes = lab.kubectl_json("get", "nodes")["items"]
    assert [node["metadata"]["name"] for node in nodes if node["spec"].get("unschedulable")] == ["n2"]
    lab.kubectl("uncordon", "n2")
    eventually(
        lambda: lab.kubectl_json("get", "node", "n3")["status"]["capacity"]["pods"] == "77", "the limit"
    )
    assert w.running_pod(lab, "on-n1")["status"]["containerStatuses"][0]["restartCount"] == 0


def a_deleted_container_and_a_damaged_certificate_are_repaired(lab):
    """A host's certificate differs from the state's, and its user must be restarted."""
    lab.sh("n1", "docker rm -f kube-proxy")
    lab.sh("n2", "cp /etc/kdeploy/kubelet/ca.crt /etc/kdeploy/kubelet/kubelet-server.crt")
    before = all_containers(lab)
    steps = lab.kdeploy("plan", "--output=json").json["steps"]
    assert [(step["node"], step["action"]) for step in steps] == [
        ("n1", "start kube-proxy"),
        ("n2", "replace kubelet"),
        ("n2", "commit"),
    ]
    assert "kubelet-server.crt" in steps[1]["reason"]
    drift = run([sys.executable, CHECKOUT / "examples/drift_check.py", lab.config_path], check=False)
    assert (drift.returncode, len(drift.stdout.splitlines())) == (4, len(steps))
    w.up(lab)
    assert changed(before, all_containers(lab)) == {("n1", "kube-proxy"), ("n2", "kubelet")}
    assert lab.kubectl("logs", "on-n2").stdout == "serving\n"
    assert w.planned(lab) == []


def a_worker_joins(lab):
    with lab.edit() as config:
        config["nodes"].append(lab.node("n4", ["worker"]))
    w.up(lab)
    assert w.ready_nodes(lab) == [*NODES, "n4"]


def the_worker_outlives_a_control_plane_host(lab):
    # The one that the worker's kubelet is talking to.
    peers = lab.sh("n4", "ss -Htn state established dport = :6443").stdout
    off = max(NODES, key=lambda name: peers.count(f"{lab.address(name)}:6443"))
    context = f"--context={lab.context_of(next(name for name in NODES if name != off))}"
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


def everything_returns_after_a_power_cut(lab):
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
    assert w.has_data(lab)


def the_worker_and_then_the_cluster_are_removed(lab):
    lab.kdeploy("remove-node", "n4")
    assert w.node_names(lab) == list(NODES) and lab.containers("n4") == {}
    lab.kdeploy("remove", "--yes")
    assert all_containers(lab) == {} and not lab.kubeconfig_path.exists()
