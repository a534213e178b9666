"""Reservations and graceful shutdown, on one host with every role."""

import json

import pytest

from kdeploy import Cluster
from kdeploy.model.events import StepStarted
from kdeploy.observe.rollout import has_ended
from kdeploy.support.quantity import MIB, parse_quantity
from tests.lab.harness import eventually
from tests.lab.sharing import shared_lab
from tests.lab.workloads import apply, deployment, planned, pod, ready_nodes, running_pod, state_of, up

DELAY = (
    "busctl get-property org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager "
    "InhibitDelayMaxUSec"
)
# As the package unattended-upgrades has it.
RIVAL_DROP_IN = "/usr/lib/systemd/logind.conf.d/unattended-upgrades-logind-maxdelay.conf"
# The eviction threshold in the lab's cluster file.
THRESHOLD_MIB = 50


def reserved(lab):
    """Return the millicores and MiB that the Node keeps back from pods."""
    status = lab.kubectl_json("get", "node", "n1")["status"]
    cpu, memory = (
        parse_quantity(status["capacity"][name]) - parse_quantity(status["allocatable"][name])
        for name in ("cpu", "memory")
    )
    return {"millicores": cpu * 1000, "memory_mib": memory / MIB - THRESHOLD_MIB}


def recorded(lab):
    return state_of(lab)["nodes"][0]["reservation"]


def live_pods(lab):
    return lab.kubectl_json("get", "pods", "--all-namespaces")["items"]


def book(lab, name, **requests):
    body = pod(lab, name, "n1")
    body["spec"]["containers"][0]["resources"] = {"requests": requests}
    apply(lab, body)
    running_pod(lab, name)


def unbooked(lab, resource):
    containers = [container for found in live_pods(lab) for container in found["spec"]["containers"]]
    booked = sum(parse_quantity(c["resources"].get("requests", {}).get(resource, 0)) for c in containers)
    return parse_quantity(lab.kubectl_json("get", "node", "n1")["status"]["allocatable"][resource]) - booked


def running_containers(lab):
    return {
        (found["metadata"]["name"], found["status"]["phase"], status["containerID"], *status["state"])
        for found in live_pods(lab)
        for status in found["status"].get("containerStatuses", ())
    }


@shared_lab
def lab(boot):
    lab = boot(nodes=1)
    lab.sh(
        "n1",
        f"mkdir -p $(dirname {RIVAL_DROP_IN}); printf '[Login]\\nInhibitDelayMaxSec=30\\n' >{RIVAL_DROP_IN}",
    )
    up(lab)
    return lab


def test_a_live_node_reserves_only_what_its_pods_leave(lab):
    full = recorded(lab)["full"]
    assert reserved(lab) == full and full["millicores"] >= 200 and full["memory_mib"] >= 768

    with lab.edit() as config:
        config["services"]["kubelet"]["config"] = {"kubeReserved": {}}
    up(lab)
    eventually(lambda: reserved(lab) == {"millicores": 0, "memory_mib": 0}, "the user's setting to win")
    with lab.edit() as config:
        del config["services"]["kubelet"]["config"]

    # Pods book all of the CPU, and leave less memory than the node should reserve.
    cpu, memory = int(unbooked(lab, "cpu") * 1000), int(unbooked(lab, "memory") / MIB)
    book(lab, "large", cpu=f"{cpu}m", memory=f"{memory - 900}Mi")
    plan = lab.kdeploy("plan", "--output=json")
    [restart] = [step for step in plan.json["steps"] if step["action"] == "replace kubelet"]
    assert "kubeReserved.memory" in json.dumps(restart["changes"]) and "512Mi" in json.dumps(
        restart["changes"]
    )
    assert "kdeploy drain n1" in plan.stderr

    # One more pod arrives after `up` has made its plan, and takes room that the plan counted on.
    before = set()

    def book_late(event):
        if isinstance(event, StepStarted) and event.step.action == "replace kubelet":
            book(lab, "late", memory="600Mi")
            before.update(running_containers(lab))

    Cluster(lab.config_path, on_event=book_late).up()
    partial = {"millicores": 0, "memory_mib": 250}
    eventually(lambda: reserved(lab) == partial, "the part that was free to be reserved", 30)
    assert running_containers(lab) == before and {"large", "late"} <= {name for name, *_ in before}
    assert recorded(lab) == {"full": full, "granted": partial} and planned(lab) == []

    lab.kubectl("delete", "pod", "late")
    assert planned(lab) == []
    lab.kubectl("delete", "pod", "large")
    up(lab)
    eventually(lambda: reserved(lab) == full, "the rest to be reserved", 30)
    assert planned(lab) == []


@pytest.mark.long
def test_a_shutdown_waits_for_pods_to_end(lab):
    assert lab.sh("n1", DELAY).stdout.split() == ["t", "45000000"]
    server = deployment(lab, "server", "n1")
    spec = server["spec"]["template"]["spec"]
    spec |= {
        "terminationGracePeriodSeconds": 30,
        "volumes": [{"name": "host", "hostPath": {"path": "/root"}}],
    }
    # The hook outlasts the 5 s that logind allows by default.
    hook = {"exec": {"command": ["sh", "-c", "sleep 7; hostname >/host/stopped"]}}
    spec["containers"][0] |= {
        "command": ["sh", "-c", "trap 'exit 0' TERM; sleep 3600 & wait"],
        "volumeMounts": [{"name": "host", "mountPath": "/host"}],
        "lifecycle": {"preStop": hook},
    }
    apply(lab, server)
    first = running_pod(lab, "server")["metadata"]["name"]

    lab.kdeploy("reboot", "--no-drain", "--yes")
    assert lab.sh("n1", "cat /root/stopped").stdout.strip() == first
    assert running_pod(lab, "server")["metadata"]["name"] != first
    ended = [found["status"] for found in live_pods(lab) if has_ended(found)]
    assert not ended, json.dumps(ended)
    assert "kubelet" in lab.sh("n1", "systemd-inhibit --list --mode=delay").stdout


@pytest.mark.spoils
def test_the_kubelet_runs_without_logind_and_removal_leaves_logind_as_it_was(lab):
    lab.sh("n1", "systemctl mask --now systemd-logind")
    lab.kdeploy("restart", "kubelet")
    eventually(
        lambda: lab.sh("n1", "docker logs kubelet 2>&1 | grep 'start node shutdown manager'"), "its log", 30
    )
    assert ready_nodes(lab) == ["n1"]
    lab.sh("n1", "systemctl unmask systemd-logind; systemctl start systemd-logind")

    lab.kdeploy("remove", "--yes")
    assert lab.sh("n1", "find /etc/systemd -path '*logind.conf.d*'").stdout == ""
    assert lab.sh("n1", DELAY).stdout.split() == ["t", "30000000"]
