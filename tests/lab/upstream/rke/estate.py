"""What users keep on an RKE cluster, and the checks that it is all still there."""

import re
import shutil
import threading
from contextlib import contextmanager, suppress
from urllib.request import Request, urlopen

from tests.lab import steady_load, workloads
from tests.lab.harness import eventually
from tests.lab.takeover.test_readiness import host_path, pinned
from tests.lab.takeover.test_takeover import with_old_kubeconfig
from tests.lab.upstream.test_default_cluster import EVERY_CHECK

USERS_ADDON = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: mine\ndata:\n  owner: user\n"
LOW_PORT = "exec httpd -f -p 80 -h /etc"
FORWARDED = 9000
WORKER = "n4"
SNAPSHOT = "by-rke"


def ready_for_import(boot_for_rke):
    """Three nodes with every role and a worker, with nothing that blocks, and RKE's snapshot of them."""
    lab = boot_for_rke(nodes=3, workers=1)
    build(lab, WORKER)
    free_the_stranded_data(lab, WORKER)
    lab.rke("etcd", "snapshot-save", "--name", SNAPSHOT)
    return lab


def build(lab, worker):
    with lab.edit() as config:
        config["addons"] = USERS_ADDON
    lab.rke("up")
    shutil.copy(lab.kubeconfig_path, lab.directory / "old-kubeconfig")
    workloads.write_data(lab)
    steady_load.deploy(lab)
    fence = {"podSelector": {"matchLabels": {"app": "fenced"}}, "policyTypes": ["Ingress"]}
    workloads.apply(
        lab,
        workloads.pod(lab, "low", worker, script=LOW_PORT, securityContext={"runAsUser": 1000}),
        workloads.pod(lab, "client", worker),
        workloads.deployment(lab, "fenced", worker),
        pinned(lab, "db", worker, **host_path("/srv/db", subPath="data")),
        _networking("NetworkPolicy", "fence", fence),
    )
    publish_web(lab)
    metadata = {"name": "tcp-services", "namespace": "ingress-nginx"}
    workloads.apply(
        lab,
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": metadata,
            "data": {FORWARDED: "default/web:80"},
        },
    )
    lab.kubectl("exec", _pod(lab, "db"), "--", "sh", "-c", "echo precious >/mnt/row")
    lab.kubectl("wait", "-A", "--for=condition=Available", "deployment", "--all", "--timeout=180s")
    eventually(lambda: lab.kubectl("top", "nodes"), "metrics")
    works(lab)


def publish_web(lab):
    rule = {
        "path": "/",
        "pathType": "Prefix",
        "backend": {"service": {"name": "web", "port": {"number": 80}}},
    }
    ingress = _networking("Ingress", "web", {"rules": [{"host": "web.test", "http": {"paths": [rule]}}]})
    eventually(lambda: workloads.apply(lab, ingress) or True, "nginx's webhook", 180)


def free_the_stranded_data(lab, worker):
    """As the blocker advises. Until the takeover has ended, the pod stays stopped."""
    before = {name: _lasting(lab, name) for name in lab.hosts}
    result = lab.kdeploy("import-rke", "--output=json", check=False)
    assert result.returncode == 3, result.stdout
    [blocker] = result.json["blockers"]
    assert (blocker["node"], "/srv/db/data exists only inside" in blocker["message"]) == (worker, True)
    assert {name: _lasting(lab, name) for name in lab.hosts} == before
    assert not (lab.directory / "cluster.kdstate").exists()
    assert not any(lab.sh(name, "ls -d /etc/kdeploy", check=False).stdout for name in lab.hosts)

    lab.kubectl("scale", "deployment/db", "--replicas=0")
    lab.kubectl("wait", "--for=delete", "pod", "--selector=app=db", "--timeout=60s")
    for command in re.findall("`(.+?)`", blocker["remedy"]):
        lab.sh(worker, command)


def works(lab):
    """Whoever runs the cluster."""

    def fetch(url):
        return workloads.fetch_from(lab, "client", url)

    assert workloads.has_data(lab)
    assert with_old_kubeconfig(lab, "get", "-n", "kube-system", "configmap", "mine").returncode == 0
    eventually(lambda: fetch("http://web").startswith("web-"), "the Service by its name")
    eventually(lambda: fetch(f"http://{_address(lab, 'low')}/hostname") == "low", "port 80 without root")
    fenced = ("timeout", "3", "wget", "-qO-", f"http://{_address(lab, 'fenced')}:8080")
    assert lab.kubectl("exec", "client", "--", *fenced, check=False).returncode == 143
    for pod in _controllers(lab):
        eventually(lambda pod=pod: through_ingress(pod["status"]["hostIP"]), "the Ingress")
        forwarded = f"http://{pod['status']['podIP']}:{FORWARDED}"
        eventually(lambda url=forwarded: fetch(url).startswith("web-"), "the forwarded port")


def came_through(lab):
    lab.kubectl("scale", "deployment/db", "--replicas=1")
    assert (
        eventually(lambda: lab.kubectl("exec", _pod(lab, "db"), "--", "cat", "/mnt/row").stdout, "db")
        == "precious\n"
    )
    works(lab)
    assert workloads.verified(lab) == EVERY_CHECK
    assert workloads.planned(lab) == []
    nodes = lab.kubectl_json("get", "nodes")["items"]
    assert {node["status"]["nodeInfo"]["containerRuntimeVersion"][:10] for node in nodes} == {"containerd"}
    for name in workloads.node_names(lab):
        assert not [found for found in lab.containers(name) if found.startswith(("rke-", "k8s_", "service-"))]


def through_ingress(address):
    with (
        suppress(OSError),
        urlopen(Request(f"http://{address}/", headers={"Host": "web.test"}), timeout=3) as reply,
    ):
        return reply.read().startswith(b"web-")
    return False


@contextmanager
def watching_ingress(lab):
    """As a load balancer would: fails if ever more than one node's controller does not answer."""
    addresses, rounds, done = [pod["status"]["hostIP"] for pod in _controllers(lab)], [], threading.Event()

    def watch():
        while not done.wait(0.5):
            rounds.append(sum(not through_ingress(address) for address in addresses))

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    print(f"ingress: {len(rounds)} rounds, {rounds.count(1)} with one node down, most down {max(rounds)}")
    assert max(rounds) <= 1


def _networking(kind, name, spec):
    return {"apiVersion": "networking.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def _controllers(lab):
    pods = lab.kubectl_json("get", "pods", "-n", "ingress-nginx", "--selector=app=ingress-nginx")["items"]
    assert pods
    return pods


def _pod(lab, app):
    return workloads.running_pod(lab, app)["metadata"]["name"]


def _address(lab, app):
    return workloads.running_pod(lab, app)["status"]["podIP"]


def _lasting(lab, name):
    return {key: value for key, value in lab.containers(name).items() if not key.startswith("k8s_")}
