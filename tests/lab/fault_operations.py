"""What the fault suite asks kdeploy to do. Each edits the files, and yields the command that carries the edit out."""

import json
from contextlib import contextmanager
from dataclasses import dataclass, field
from random import Random

from tests.lab import workloads
from tests.lab.harness import Harness
from tests.lab.outside_writer import Writer

HOSTS = ("n1", "n2", "n3", "n4")
OLD, NEW = "1.33.4", "1.34.3"


@dataclass
class Subject:
    lab: Harness
    random: Random
    roles: dict = field(default_factory=lambda: dict.fromkeys(HOSTS[:3], "ecw"))
    writer: Writer | None = None
    round: int = 0


@contextmanager
def change_nodes(subject):
    roles, random = subject.roles, subject.random
    if spare := [name for name in HOSTS if name not in roles]:
        roles[spare[0]] = random.choice(["w", "ecw", "ecw"])
    else:
        name = random.choice([name for name in roles if roles[name] == "w"] or sorted(roles))
        del roles[name]
        if random.random() < 0.5:
            yield "remove-node", name
            return
    workloads.set_nodes(subject.lab, **roles)
    yield ("up",)


@contextmanager
def change_settings(subject):
    service = subject.random.choice(["kubelet", "kubeproxy", "kube-api", "etcd"])
    with subject.lab.edit() as config:
        config["services"].setdefault(service, {})["extra_env"] = [f"ROUND={subject.round}"]
    yield ("up",)


@contextmanager
def change_addons(subject):
    lab, name = subject.lab, f"round-{subject.round}"
    settings = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}
    with lab.edit() as config:
        config["addons"] = "\n---\n".join(map(json.dumps, (settings, workloads.deployment(lab, name, "n1"))))
        config["dns"] = {"stubdomains": {f"{name}.test": ["10.43.0.53"]}}
    yield ("up",)
    listed = lab.kubectl("get", "configmaps,deployments", "-l", "kdeploy.io/addon", "--output=name").stdout
    assert listed.split() == [f"configmap/{name}", f"deployment.apps/{name}"]


@contextmanager
def upgrade(subject):
    with subject.lab.edit() as config:
        config["kubernetes_version"] = f"v{NEW}"
    yield ("up",)
    nodes = subject.lab.kubectl_json("get", "nodes")["items"]
    assert {node["status"]["nodeInfo"]["kubeletVersion"] for node in nodes} == {f"v{NEW}"}


@contextmanager
def restore(subject):
    """A restore is meant to undo later writes, so the client makes none."""
    lab, name = subject.lab, f"round-{subject.round}"
    with subject.writer.paused():
        lab.kdeploy("etcd", "snapshot-save", "--name", name)
        lab.kubectl("create", "configmap", "after-the-snapshot")
        yield "etcd", "snapshot-restore", "--name", name
    assert "after-the-snapshot" not in lab.kubectl("get", "configmaps").stdout


@contextmanager
def rotate_certificates(subject):
    yield "cert", "rotate", f"--service={subject.random.choice(['kubelet', 'etcd', 'kube-apiserver'])}"


@contextmanager
def rotate_authorities(subject):
    before = workloads.state_of(subject.lab)["authorities"]
    yield "cert", "rotate", "--rotate-ca"
    after = workloads.state_of(subject.lab)
    assert after["authorities"] != before and not after["former_authorities"]


@contextmanager
def rotate_encryption_key(subject):
    before = workloads.state_of(subject.lab)["encryption_keys"]
    yield "encrypt", "rotate-key"
    [key] = workloads.state_of(subject.lab)["encryption_keys"]
    assert key not in before


KINDS = (
    *(change_nodes, upgrade, change_addons, rotate_certificates, change_nodes, restore),
    *(
        change_settings,
        rotate_encryption_key,
        change_nodes,
        change_addons,
        rotate_authorities,
        change_settings,
    ),
)


def dealt(seed):
    """Each seed starts at another place, so that a few short ones cover every kind. A lab is upgraded once."""
    start = 5 * (seed - 1) % len(KINDS)
    yield from KINDS[start:] + KINDS[:start]
    while True:
        yield from (kind for kind in KINDS if kind is not upgrade)
