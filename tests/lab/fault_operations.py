"""What the fault suite asks kdeploy to do. Each edits the files, and yields the command that carries the edit out."""

import json
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from random import Random

from tests.lab import workloads
from tests.lab.charts import helpers as charts
from tests.lab.damage import SCRIPTS
from tests.lab.harness import Harness, eventually
from tests.lab.outside_writer import Writer
from tests.lab.proofs.helpers import filtering

HOSTS = ("n1", "n2", "n3", "n4")
OLD, NEW = "1.33.4", "1.34.3"
USERS_FILE = "/etc/shop.conf"
DAMAGES_IN_A_ROUND = 6
FILTERS = (
    "-p udp --dport 8472",
    "-p udp --dport 8472 -m length --length 1300:65535",
    "-i eth0 -p tcp --dport 10250",
)


@dataclass
class Subject:
    lab: Harness
    random: Random
    roles: dict = field(default_factory=lambda: dict.fromkeys(HOSTS[:3], "ecw"))
    writer: Writer | None = None
    round: int = 0
    off: set = field(default_factory=set)
    """The hosts that an operation has turned off."""
    tally: Counter = field(default_factory=Counter)

    def write_nodes(self):
        """List the nodes. Those that are only workers are in a pool, as is n2."""
        workloads.set_nodes(self.lab, **self.roles)
        with self.lab.edit() as config:
            for entry in config["nodes"]:
                if entry["role"] == ["worker"] or entry["hostname_override"] == "n2":
                    entry["pool"] = "edge"


def furnish(subject):
    """Give the cluster a pool, files and a chart."""
    with subject.lab.edit() as config:
        config["pools"] = {"edge": {"labels": {"place": "edge"}, "kubelet": {"config": {"maxPods": 60}}}}
        config["files"] = [
            {"path": USERS_FILE, "content": "for every host\n"},
            {"path": "/etc/edge.conf", "content": "for the pool\n", "pools": ["edge"]},
        ]
    want_chart(subject)
    subject.write_nodes()


def want_chart(subject):
    settings = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "shop"},
        "data": {"round": f"r{subject.round}"},
    }
    charts.write_chart(subject.lab, "any")
    with subject.lab.edit() as config:
        config["charts"] = [charts.release("shop", "shop", settings, timeout=60)]


def require_honesty(lab, command):
    """Run a command that may fail. If it exits 0, `verify` has to pass."""
    if not (code := lab.kdeploy(command, check=False).returncode):
        workloads.verified(lab)
    return code


@contextmanager
def damage_hosts(subject):
    lab, random = subject.lab, subject.random
    scripts = {**SCRIPTS, "deleted a user's file": f"rm {USERS_FILE}"}
    for damage in random.sample(sorted(scripts), DAMAGES_IN_A_ROUND):
        print(node := random.choice(sorted(subject.roles)), damage, flush=True)
        # One damage may have taken away what the next would.
        if not lab.sh(node, scripts[damage], check=False).returncode:
            subject.tally[f"fault: damage: {damage}"] += 1
    subject.tally["damaged clusters that `status` called healthy"] += not require_honesty(lab, "status")
    yield ("up",)


@contextmanager
def filter_port(subject):
    lab, rule = subject.lab, subject.random.choice(FILTERS)
    with filtering(lab, subject.random.choice(sorted(subject.roles)), rule):
        subject.tally["fault: damage: filtered a port"] += 1
        assert require_honesty(lab, "status") and require_honesty(lab, "up")
    yield ("up",)


@contextmanager
def remove_host_that_is_off(subject):
    """It boots afterwards. A fourth node joins first, if there is none."""
    lab, roles = subject.lab, subject.roles
    if spare := [name for name in HOSTS if name not in roles]:
        roles[spare[0]] = subject.random.choice(["w", "ecw"])
        subject.write_nodes()
        workloads.up(lab)
    name = subject.random.choice([name for name in roles if roles[name] == "w"] or sorted(roles))
    workloads.apply(
        lab, workloads.pod(lab, f"round-{subject.round}", name, automountServiceAccountToken=False)
    )
    workloads.running_pod(lab, f"round-{subject.round}")
    lab.stop(name)
    subject.off.add(name)
    del roles[name]
    yield "remove-node", name
    lab.start(name)
    subject.off.remove(name)
    subject.tally["fault: damage: booted a removed host"] += 1
    eventually(lambda: "kubelet" in lab.sh(name, "docker ps").stdout, "its kubelet to start")
    [advice] = [
        w["message"]
        for w in lab.kdeploy("status", "--output=json").json["warnings"]
        if "not clean" in w["message"]
    ]
    workloads.verified(lab)
    assert workloads.running_pods(lab, name) == []
    lab.kdeploy(*workloads.remedy_in(advice))


@contextmanager
def change_nodes(subject):
    roles, random = subject.roles, subject.random
    if spare := [name for name in HOSTS if name not in roles]:
        roles[spare[0]] = random.choice(["w", "ecw", "ecw"])
        if random.random() < 0.5:
            subject.write_nodes()
            yield "add-node", subject.lab.address(spare[0])
            return
    else:
        name = random.choice([name for name in roles if roles[name] == "w"] or sorted(roles))
        del roles[name]
        if random.random() < 0.5:
            yield "remove-node", name
            return
    subject.write_nodes()
    yield ("up",)


@contextmanager
def replace_host(subject):
    """A node moves to the spare host without faults, and back under them. It makes room first, if need be."""
    lab, roles = subject.lab, subject.roles
    if len(roles) == len(HOSTS):
        lab.kdeploy("remove-node", leaving := min(roles, key=lambda name: len(roles[name])))
        del roles[leaving]
    name, spare = subject.random.choice(sorted(roles)), next(name for name in HOSTS if name not in roles)
    lab.kdeploy("replace-node", name, lab.address(spare))
    yield "replace-node", name, lab.address(name)
    if workloads.state_of(lab)["leftovers"]:  # a fault made it miss its cleaning
        lab.kdeploy("reset-host", lab.address(spare))
    assert lab.containers(spare) == {}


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
        config["files"][0]["content"] = f"{name}\n"
    want_chart(subject)
    yield ("up",)
    assert charts.get(lab, "shop", "configmap/shop")["data"] == {"round": f"r{subject.round}"}
    assert {lab.sh(node, f"cat {USERS_FILE}").stdout for node in subject.roles} == {f"{name}\n"}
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
    *(replace_host, change_nodes, damage_hosts, upgrade, change_addons, damage_hosts, filter_port),
    *(rotate_certificates, damage_hosts, remove_host_that_is_off, restore, damage_hosts),
    *(change_settings, rotate_encryption_key, damage_hosts, change_nodes, filter_port, change_addons),
    *(damage_hosts, rotate_authorities, remove_host_that_is_off, replace_host),
)


def dealt(seed):
    """Each seed starts at another place, so that a few short ones cover every kind. A lab is upgraded once."""
    start = 4 * (seed - 1) % len(KINDS)
    yield from KINDS[start:] + KINDS[:start]
    while True:
        yield from (kind for kind in KINDS if kind is not upgrade)
