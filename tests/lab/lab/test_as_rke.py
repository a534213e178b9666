"""`lab up --as-rke` leaves a working cluster that behaves as a takeover expects."""

import json
from base64 import b64decode

import pytest

from tests.lab.harness import eventually

pytestmark = pytest.mark.long

SERVE = "hostname > /tmp/index.html; exec httpd -f -p 8080 -h /tmp"


def test_the_cluster_works_and_its_pods_follow_the_kubelet(boot):
    lab = boot(nodes=1, workers=1, as_rke=True)
    lab.kdeploy("validate")
    assert lab.kdeploy("lab", "up", "--as-rke", "--dir", lab.directory, check=False).returncode == 3
    assert not (lab.directory / "cluster.kdstate").exists()

    for node in ("n1", "n2"):
        placed = json.dumps({"spec": {"nodeName": node}})
        options = (f"--image={lab.busybox}", f"--overrides={placed}", "--port=8080", "--expose")
        lab.kubectl("run", f"on-{node}", *options, "--", "sh", "-c", SERVE)

    def answers(client, server):
        url = f"http://{server}.default.svc.cluster.local:8080"
        return lab.kubectl("exec", client, "--", "timeout", "3", "wget", "-qO-", url).stdout.strip() == server

    eventually(lambda: answers("on-n1", "on-n2"), "a pod on n2 to answer to its Service's name")

    secret = lab.kubectl_json("get", "secret", "--namespace=kube-system", "full-cluster-state")
    assert b64decode(secret["data"]["full-cluster-state"]) == lab.rke_state_path.read_bytes()
    stored = lab.sh(
        "n1", "docker exec etcd etcdctl get -w json /registry/secrets/kube-system/full-cluster-state"
    )
    assert b64decode(stored.json["kvs"][0]["value"]).startswith(b"k8s:enc:aescbc:v1:key-")

    def pod_processes():
        return lab.sh("n2", "grep -l kubepods /proc/[0-9]*/cgroup", check=False).stdout.split()

    assert pod_processes()
    lab.sh("n2", "docker stop kubelet")
    assert not pod_processes()
    assert lab.sh("n2", "curl -s 127.0.0.1:18080").stdout == "web-n2\n"
    lab.sh("n2", "docker rm -f $(docker ps -q --filter name=k8s_)")
    assert lab.sh("n2", "curl -s 127.0.0.1:18080", check=False).returncode

    lab.sh("n2", "docker start kubelet")
    eventually(lambda: answers("on-n1", "on-n2") and answers("on-n2", "on-n1"), "n2's pod to come back")
