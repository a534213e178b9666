"""What the finder of a control-plane disk holds, and whether it still opens anything."""

import base64
import json
import re
import shutil
import tarfile
from dataclasses import dataclass
from pathlib import Path

from tests.lab import workloads
from tests.lab.harness import Harness, eventually
from tests.lab.rotation.api_caller import calling_from

ROTATE = ("cert", "rotate", "--all-keys", "--yes", "--lock-timeout=60")
MOMENTS = ("rewrite secrets", "stage 2", "wait for clients", "stage 4")
WAYS_IN = {"kubeconfig", "token", "token Secret", "etcd certificate", "encryption key"}


def secrets_token(lab):
    return base64.b64decode(
        lab.kubectl_json("get", "secret", "robot").get("data", {}).get("token", "")
    ).decode()


def is_admitted(lab, token, node):
    arguments = (
        f"--server=https://{lab.address(node)}:6443",
        "--insecure-skip-tls-verify",
        f"--token={token}",
    )
    answer = lab.kubectl("--kubeconfig=/dev/null", *arguments, "get", "--raw=/api", check=False)
    assert not answer.returncode or "logged in" in answer.stderr, answer.stderr
    return not answer.returncode


@dataclass
class Leak:
    lab: Harness
    kubeconfig: Path
    token: str
    secrets_token: str
    state: dict

    @classmethod
    def of(cls, lab):
        lab.kubectl("create", "serviceaccount", "robot")
        metadata = {"name": "robot", "annotations": {"kubernetes.io/service-account.name": "robot"}}
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}
        workloads.apply(lab, secret | {"type": "kubernetes.io/service-account-token"})
        return cls(
            lab,
            shutil.copy(lab.kubeconfig_path, lab.directory / "leaked-kubeconfig"),
            lab.kubectl("create", "token", "robot", "--duration=24h").stdout.strip(),
            eventually(lambda: secrets_token(lab), "the Secret's token"),
            workloads.state_of(lab),
        )

    def ways_in(self, nodes):
        """Returns what works on any of these nodes, which have every role."""
        tries = {
            "kubeconfig": self._kubeconfig_works,
            "token": lambda node: is_admitted(self.lab, self.token, node),
            "token Secret": lambda node: is_admitted(self.lab, self.secrets_token, node),
            "etcd certificate": self._etcd_answers,
        }
        found = {name for name, works in tries.items() if any(map(works, nodes))}
        return found | ({"encryption key"} if self._key_opens_a_new_snapshot() else set())

    def _kubeconfig_works(self, node):
        server = (f"--server=https://{self.lab.address(node)}:6443", "--insecure-skip-tls-verify")
        answer = self.lab.kubectl(
            f"--kubeconfig={self.kubeconfig}", *server, "get", "--raw=/api", check=False
        )
        assert not answer.returncode or "logged in" in answer.stderr, answer.stderr
        return not answer.returncode

    def _etcd_answers(self, node):
        pair = self.state["certificates"]["etcd-admin"]
        script = "cat >/tmp/leaked.pem; curl -sk -m 5 --cert /tmp/leaked.pem https://127.0.0.1:2379/version"
        return "etcdserver" in self.lab.sh(node, script, input=pair["cert"] + pair["key"], check=False).stdout

    def _key_opens_a_new_snapshot(self):
        """Each encrypted value starts with the name of its key, also in etcd's history and in its free pages."""
        saved = self.lab.kdeploy("etcd", "snapshot-save", "--download", self.lab.directory, "--output=json")
        with tarfile.open(saved.json["snapshot"]["file"]) as archive:
            used = re.findall(rb"k8s:enc:\w+:v1:([\w-]+):", archive.extractfile("etcd.db").read())
        return any(key["name"].encode() in used for key in self.state["encryption_keys"])


def end_a_leak(lab, servers, worker, kill_at=MOMENTS):
    """Replaces every key under load, with a kill at each of these moments."""
    leak = Leak.of(lab)
    assert leak.ways_in(servers) == WAYS_IN
    with calling_from(lab, worker):
        for moment in kill_at:
            _kill_in(lab, moment)
            assert "--all-keys" in workloads.refused(lab, "plan")["message"]
        lab.kdeploy(*ROTATE)
    assert leak.ways_in(servers) == set()
    assert all(is_admitted(lab, secrets_token(lab), node) for node in servers)
    state = json.dumps(workloads.state_of(lab))
    keys = re.findall(r"-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]+", json.dumps(leak.state))
    assert len(keys) > 10 and [key for key in keys if key in state] == []
    assert workloads.has_data(lab) and workloads.planned(lab) == []


def _kill_in(lab, moment):
    """A stage's heading stands for the moment in it at which one API server has been replaced."""
    with lab.spawn(*ROTATE) as process:
        try:
            if moment.startswith("stage"):
                workloads.read_until(process, f"starting {moment}")
                moment = "replace kube-apiserver: done"
            workloads.read_until(process, moment)
        finally:
            process.kill()
