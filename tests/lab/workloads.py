"""Pods, data and checks that several lab tests use."""

import json
import re
import subprocess
import threading
from contextlib import contextmanager

from ruamel.yaml import YAML

from tests.lab.harness import eventually

SECRET_TEXT = "only-the-api-server-may-read-this"
SERVE = "mkdir -p /tmp/www; hostname >/tmp/www/index.html; echo serving; exec httpd -f -p 8080 -h /tmp/www"


def apply(lab, *objects):
    lab.kubectl("apply", "-f", "-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))


def pod_spec(lab, script=SERVE, mounts=(), **spec):
    container = {
        "name": "main",
        "image": lab.busybox,
        "command": ["sh", "-c", script],
        "volumeMounts": mounts,
    }
    return {"terminationGracePeriodSeconds": 1, "containers": [container], **spec}


def pod(lab, name, node, **options):
    metadata = {"name": name, "labels": {"app": name}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": pod_spec(lab, nodeName=node, **options),
    }


def deployment(lab, name, prefer):
    """One pod, which starts on the preferred node and can move."""
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [prefer]}]}
    preference = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]}
    template = {
        "metadata": {"labels": {"app": name}},
        "spec": pod_spec(lab, affinity={"nodeAffinity": preference}),
    }
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def running_pod(lab, app):
    def find():
        pods = lab.kubectl_json("get", "pods", "-l", f"app={app}")["items"]
        live = (p for p in pods if "deletionTimestamp" not in p["metadata"])
        return next(
            (p for p in live if any(c["ready"] for c in p["status"].get("containerStatuses", ()))), None
        )

    return eventually(find, f"a running pod of {app}")


def fetch_from(lab, client, url):
    return lab.kubectl("exec", client, "--", "timeout", "5", "wget", "-qO-", url).stdout.strip()


def pod_reaches(lab, client, server):
    return fetch_from(lab, client, f"http://{running_pod(lab, server)['status']['podIP']}:8080") == server


def node_names(lab):
    return sorted(node["metadata"]["name"] for node in lab.kubectl_json("get", "nodes")["items"])


def ready_nodes(lab):
    return sorted(
        node["metadata"]["name"]
        for node in lab.kubectl_json("get", "nodes")["items"]
        if any(c["type"] == "Ready" and c["status"] == "True" for c in node["status"].get("conditions", ()))
    )


def etcd_members(lab, name):
    listed = json.loads(lab.sh(name, "docker exec etcd etcdctl member list -w json").stdout)["members"]
    return sorted(
        member.get("name", "") + ("(learner)" if member.get("isLearner") else "") for member in listed
    )


def write_data(lab):
    lab.kubectl("create", "secret", "generic", "precious", f"--from-literal=text={SECRET_TEXT}")


def has_data(lab):
    template = "--template={{.data.text | base64decode}}"
    return lab.kubectl("get", "secret", "precious", template).stdout == SECRET_TEXT


def set_nodes(lab, **roles):
    """For example `n1="ecw"`: etcd, control plane and worker."""
    names = {"e": "etcd", "c": "controlplane", "w": "worker"}
    with lab.edit() as config:
        config["nodes"] = [
            lab.node(name, [names[letter] for letter in letters]) for name, letters in roles.items()
        ]


def make_dual_stack(lab, network):
    with lab.edit() as config:
        config["network"] = network
        config["services"]["kube-controller"] = {"cluster_cidr": "10.42.0.0/16,fd00:42::/56"}
        config["services"]["kube-api"] = {"service_cluster_ip_range": "10.43.0.0/16,fd00:43::/112"}
        config["timeouts"] = {"node": 120, "addons": 120}


def state_of(lab):
    return json.loads((lab.directory / "cluster.kdstate").read_text())["state"]


def up(lab, *args, **options):
    return lab.kdeploy("up", "--output=json", *args, **options)


def planned(lab):
    """Return the planned steps, but for one that only records the file, as after an edit that was taken back."""
    steps = lab.kdeploy("plan", "--output=json").json["steps"]
    return [(s["node"], s["action"]) for s in steps if not re.fullmatch(r"record revision \d+", s["reason"])]


def changes_in(steps):
    """Return the steps' nodes and actions, without those that only keep the books."""
    return [
        (step["node"], step["action"]) for step in steps if step["action"] not in ("save state", "commit")
    ]


def planned_changes(lab):
    return changes_in(lab.kdeploy("plan", "--output=json").json["steps"])


def refused(lab, *args, **options):
    """Runs a command that must exit 3, and returns its error."""
    result = lab.kdeploy(*args, "--output=json", check=False, **options)
    assert result.returncode == 3, result.stdout + result.stderr
    return result.json["error"]


def failed(lab, *args):
    result = lab.kdeploy(*args, "--output=json", check=False)
    assert result.returncode == 1, result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    return result.json


def read_until(process, pattern):
    """Follows a command's progress up to the first line that matches."""
    lines = []
    for line in process.stderr:
        lines.append(line)
        if re.search(pattern, line):
            return
    raise AssertionError(f"no line matched {pattern!r}:\n{''.join(lines)}")


@contextmanager
def writing_from(lab, worker):
    """Creates objects through a worker's api-proxy, and at the end checks that every acknowledged one exists."""
    user = YAML().load(lab.kubeconfig_path)["users"][0]["user"]
    pem = f"(echo {user['client-certificate-data']} | base64 -d; echo {user['client-key-data']} | base64 -d)"
    lab.sh(worker, f"{pem} >/root/admin.pem")
    command = (
        "curl -sf -m 5 -o /dev/null --cacert /etc/kdeploy/kubelet/ca.crt --cert /root/admin.pem "
        "-H Content-Type:application/json https://127.0.0.1:6443/api/v1/namespaces/default/configmaps "
        """-d '{"metadata": {"generateName": "write-", "labels": {"write": "%d"}}}'"""
    )
    acknowledged, done = [], threading.Event()

    def write():
        for number in range(100_000):
            if subprocess.run(lab.host(worker).command("sh", "-c", command % number)).returncode == 0:
                acknowledged.append(number)
            if done.wait(0.3):
                return

    thread = threading.Thread(target=write)
    thread.start()
    try:
        yield
        before = len(acknowledged)
        eventually(lambda: len(acknowledged) > before, "a write after the change", 30)
    finally:
        done.set()
        thread.join()
    stored = lab.kubectl_json("get", "configmaps", "-l", "write")["items"]
    assert set(acknowledged) <= {int(item["metadata"]["labels"]["write"]) for item in stored}
    lab.kubectl("delete", "--raw", "/api/v1/namespaces/default/configmaps?labelSelector=write")


def verified(lab):
    """The names of the checks that passed. None may fail."""
    checks = lab.kdeploy("verify", "--output=json").json["checks"]
    return {check["name"] for check in checks if check["outcome"] == "passed"}


def etcd_versions(lab):
    return [member["version"] for member in lab.kdeploy("status", "--output=json").json["etcd"]]


def other_findings(checked):
    """Debian's containerd is older than the one that is advised, which every check of a lab host says."""
    return [
        f for f in checked.json["findings"] if (f["check"], f["level"]) != ("containerd-version", "warning")
    ]


def started_containers(lab, name, since):
    """By Docker's events, which also tell of containers that are gone again."""
    window = f"--since {since} --until $(date +%s.%N) --filter event=start"
    return lab.sh(name, f"docker events {window} --format '{{{{.Actor.Attributes.name}}}}'").stdout.split()


def kill_at(lab, pattern, *args, once=lambda: True):
    """Kill a command once its progress has shown `pattern` and `once` holds."""
    with lab.spawn(*args) as process:
        try:
            read_until(process, pattern)
            eventually(once, "the moment to kill")
        finally:
            process.kill()
    assert process.returncode == -9


def remedy_in(text, command=""):
    """Return the arguments of the first kdeploy command that a message advises, or of the first that starts so."""
    return re.search(f"`kdeploy ({command}[^`]*)`", text)[1].split()


def running_pods(lab, host):
    """Return the IDs of the pods that have a process on a host, whatever the API says."""
    script = "cat /proc/[0-9]*/cgroup 2>/dev/null | grep -oE 'pod[0-9a-f_]{36}' | sort -u"
    return lab.sh(host, script, check=False).stdout.split()
