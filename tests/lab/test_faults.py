"""Random operations under random faults, with a client writing throughout. The seed fixes what is tried."""

import subprocess
import time
from collections import Counter
from contextlib import suppress
from itertools import count
from random import Random

import pytest

from tests.lab import faults, workloads
from tests.lab.harness import eventually
from tests.lab.outside_writer import writing
from tests.lab.workloads import planned, up

pytestmark = pytest.mark.faults
HOSTS = ("n1", "n2", "n3", "n4")
MOST_AT_ONCE = 4


def next_operation(lab, roles, random, number):
    """Edits the cluster file and `roles`, and returns the command that carries the edit out."""
    kind = random.choice(["nodes"] * 4 + ["kubelet", "kube-api", "etcd", "certificates"])
    if kind == "certificates":
        return "cert", "rotate", "--service=kubelet"
    if kind != "nodes":
        with lab.edit() as config:
            config["services"].setdefault(kind, {})["extra_env"] = [f"ROUND={number}"]
        return "up", f"# {kind} changes"
    if spare := [name for name in HOSTS if name not in roles]:
        roles[spare[0]] = random.choice(["w", "ecw", "ecw"])
        workloads.set_nodes(lab, **roles)
        return "up", f"# {spare[0]} joins as {roles[spare[0]]}"
    name = random.choice([name for name in roles if roles[name] == "w"] or sorted(roles))
    del roles[name]
    if random.random() < 0.5:
        return "remove-node", name
    workloads.set_nodes(lab, **roles)
    return "up", f"# {name} leaves"


def hurt(lab, process, random, tally):
    """A fault counts only if kdeploy is still running when it strikes."""
    # Drawn first, so that timing does not change the later rounds.
    draws = [
        (random.uniform(0.5, 5), random.choice(faults.ON_HOSTS), random.choice(HOSTS), random.uniform(1, 6))
        for _ in range(MOST_AT_ONCE - 1)
    ]
    for pause, fault, name, seconds in [*draws, (random.uniform(0.5, 8), None, None, random.random())]:
        with suppress(subprocess.TimeoutExpired):
            process.wait(pause)
            return
        if fault:
            print(f"  {time.strftime('%X')} {fault.__name__} on {name} for {seconds:.1f} s")
            with fault(lab, name):
                time.sleep(seconds)
            tally[fault.__name__] += 1
        elif seconds < 0.6:
            print(f"  {time.strftime('%X')} kdeploy is killed")
            process.kill()
            tally["killed"] += 1


def has_converged(lab, roles, patience):
    members = [f"etcd-{name}" for name in sorted(roles) if "e" in roles[name]]

    def check():
        assert planned(lab) == []
        assert workloads.etcd_members(lab, members[0].removeprefix("etcd-")) == members
        return lab.kdeploy("status")

    return eventually(check, "a healthy cluster with nothing planned", patience)


def test_the_cluster_converges_after_faults(boot, pytestconfig, tmp_path):
    lab, random = boot(nodes=3, spare=1), Random(pytestconfig.getoption("--seed"))
    roles, tally, reruns = dict.fromkeys(HOSTS[:3], "ecw"), Counter(), 0
    with lab.edit() as config:
        config["timeouts"] = {
            "ssh": 10,
            "docker": 20,
            "component": 90,
            "node": 90,
            "addons": 120,
            "drain": 120,
        }
        # Otherwise a disk that was full for a moment keeps pods off its node for five minutes.
        config["services"]["kubelet"]["extra_args"]["eviction-pressure-transition-period"] = "5s"
    with faults.own_disks(lab):
        up(lab)
        workloads.write_data(lab)
        with writing(lab, HOSTS):
            for number in count(1):
                described = next_operation(lab, roles, random, number)
                command = [word for word in described if not word.startswith("#")]
                print(f"round {number}: {' '.join(described)}", flush=True)
                with (
                    (tmp_path / "log").open("w") as log,
                    lab.spawn(*command, stdout=log, stderr=log) as process,
                ):
                    hurt(lab, process, random, tally)
                said = (tmp_path / "log").read_text()
                print(f"{said}exit {process.returncode}")
                assert "Traceback" not in said and "a fault in kdeploy" not in said
                with suppress(AssertionError):
                    if not process.returncode and has_converged(lab, roles, 20):
                        command = None
                if command:
                    reruns += 1
                    lab.kdeploy(*(command if process.returncode else ["up"]))
                    has_converged(lab, roles, 60)
                print(
                    f"so far: {number} operations, {reruns} run again, {tally.total()} faults: {dict(tally)}"
                )
                if tally.total() >= pytestconfig.getoption("--faults"):
                    break
        assert workloads.has_data(lab)
