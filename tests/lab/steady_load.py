"""Two clients on a worker: one writes through its api-proxy, and one calls a replicated Service.

The writer holds what a pod holds: a service-account token, and the authority as it was at the start.
"""

import http.client
import json
import ssl
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from itertools import count, pairwise
from pathlib import Path

LONGEST_GAP = 5
PAUSE = 0.2
TIMEOUT = 3
WRITES = "/api/v1/namespaces/load/configmaps"


def deploy(lab):
    from tests.lab import workloads

    labels = {"app": "web"}
    selector = {"matchLabels": labels}
    pod = workloads.pod_spec(lab, terminationGracePeriodSeconds=4)
    pod["containers"][0]["readinessProbe"] = {
        "tcpSocket": {"port": 8080},
        "periodSeconds": 2,
        "timeoutSeconds": 5,
    }
    pod["topologySpreadConstraints"] = [
        {
            "maxSkew": 1,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": selector,
        }
    ]
    specs = {
        ("apps/v1", "Deployment"): {
            "replicas": 3,
            "selector": selector,
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
        ("v1", "Service"): {"selector": labels, "ports": [{"port": 80, "targetPort": 8080}]},
        ("policy/v1", "PodDisruptionBudget"): {"selector": selector, "minAvailable": 2},
    }
    workloads.apply(
        lab,
        *(
            {"apiVersion": v, "kind": k, "metadata": {"name": "web"}, "spec": s}
            for (v, k), s in specs.items()
        ),
    )
    lab.kubectl("create", "namespace", "load")
    lab.kubectl("create", "serviceaccount", "writer")
    lab.kubectl(
        "create", "clusterrolebinding", "writer", "--clusterrole=edit", "--serviceaccount=default:writer"
    )
    lab.kubectl("rollout", "status", "deployment/web", "--timeout=120s")


@contextmanager
def running(lab, worker, what):
    """Fails if an acknowledged write is lost, or if either client goes unanswered for too long."""
    settings = {
        "token": lab.kubectl("create", "token", "writer").stdout.strip(),
        "authority": lab.sh(
            worker, "cat /etc/kdeploy/kubelet/ca.crt || cat /etc/kubernetes/ssl/kube-ca.pem"
        ).stdout,
        "service": lab.kubectl_json("get", "service", "web")["spec"]["clusterIP"],
    }
    network = lab.sh(worker, "readlink /proc/self/ns/net").stdout.strip()
    command = ["nsenter", f"--net={_namespace_file(lab, worker, network)}", sys.executable, __file__]
    report = {}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as client:
        try:
            print(json.dumps(settings), file=client.stdin, flush=True)
            assert client.stdout.readline() == "both answer\n"
            yield report
        finally:
            report.update(json.loads(client.communicate(timeout=30)[0]))
            for name, tally in report.items():
                print(f"{what}: {name}: { ({k: v for k, v in tally.items() if k != 'acknowledged'}) }")
    stored = {
        item["metadata"]["name"] for item in lab.kubectl_json("get", "-n", "load", "configmaps")["items"]
    }
    assert not set(report["writes"]["acknowledged"]) - stored
    assert max(tally["longest_gap"] for tally in report.values()) <= LONGEST_GAP


def _namespace_file(lab, worker, network):
    pid = int((lab.host(worker).workspace / f"{worker}.pid").read_text())
    path = Path(f"/proc/{pid}/ns/net")
    assert str(path.readlink()) == network
    return path


class _Client(threading.Thread):
    def __init__(self, call, done):
        super().__init__()
        self._call, self._done = call, done
        self.answered = threading.Event()
        self.times, self.acknowledged, self.failures = [], [], []

    def run(self):
        for number in count():
            name = f"write-{self.native_id}-{number}"
            try:
                self._call(name)
            except (OSError, http.client.HTTPException) as error:
                if self.times:
                    self.failures.append(f"{time.strftime('%X')} {error!r}"[:80])
            else:
                self.times.append(time.monotonic())
                self.acknowledged.append(name)
                self.answered.set()
            if self._done.wait(PAUSE):
                self.times.append(time.monotonic())
                return

    def tally(self):
        return {
            "succeeded": len(self.acknowledged),
            "failed": len(self.failures),
            "longest_gap": round(max((b - a for a, b in pairwise(self.times)), default=0), 2),
            "failures": self.failures[:30],
            "acknowledged": self.acknowledged,
        }


def _request(connection, expected, *request):
    try:
        connection.request(*request)
        response = connection.getresponse()
        response.read()
    finally:
        connection.close()
    if response.status != expected:
        raise http.client.HTTPException(response.status)


def main():
    settings, done = json.loads(sys.stdin.readline()), threading.Event()
    context = ssl.create_default_context(cadata=settings["authority"])
    headers = {"Authorization": f"Bearer {settings['token']}", "Content-Type": "application/json"}

    def write(name):
        connection = http.client.HTTPSConnection("127.0.0.1", 6443, timeout=TIMEOUT, context=context)
        _request(connection, 201, "POST", WRITES, json.dumps({"metadata": {"name": name}}), headers)

    def call(_):
        _request(http.client.HTTPConnection(settings["service"], timeout=TIMEOUT), 200, "GET", "/")

    clients = {"writes": _Client(write, done), "calls": _Client(call, done)}
    for client in clients.values():
        client.start()
    print("both answer" if all(c.answered.wait(30) for c in clients.values()) else "no answer", flush=True)
    sys.stdin.read()
    done.set()
    for client in clients.values():
        client.join()
    print(json.dumps({name: client.tally() for name, client in clients.items()}))


if __name__ == "__main__":
    main()
