"""Random edits of charts and manifests, with failures and kills. Every deletion was planned, and no claim is lost."""

import json
import random
import re

import pytest

from tests.lab.charts.helpers import release, want
from tests.lab.harness import eventually
from tests.lab.workloads import apply, planned, up
from tests.objects import body, claim, config_map, deployment, secret

pytestmark = pytest.mark.long
NAMESPACE = "default"
ROUNDS = 14
OWNERS = ("a", "b", "c", "manifests", None)
MAKERS = {
    "c1": lambda name, _: claim(name, NAMESPACE),
    "c2": lambda name, _: claim(name, NAMESPACE),
    "m1": lambda name, mark: config_map(name, NAMESPACE, **{f"key{mark}": "1"}),
    "m2": lambda name, mark: config_map(name, NAMESPACE, mark=f"n{mark}"),
    "s1": lambda name, mark: secret(name, NAMESPACE, word=f"word{mark}"),
    "d1": lambda name, mark: deployment(name, NAMESPACE, minReadySeconds=mark),
}


def live_objects(lab):
    """Return each object's name by its UID."""
    items = lab.kubectl_json("get", "-n", NAMESPACE, "pvc,configmaps,secrets,deployments")["items"]
    return {
        item["metadata"]["uid"]: f"{item['kind']} {NAMESPACE}/{item['metadata']['name']}"
        for item in items
        if item["metadata"]["name"] in MAKERS and "deletionTimestamp" not in item["metadata"]
    }


def write(lab, owners, marks, listed, broken=None):
    def objects_of(owner):
        return [MAKERS[name](name, marks[name]) for name in MAKERS if owners[name] == owner]

    stuck = [deployment("stuck", replicas=1, app="stuck")]
    entries = (
        release(
            name,
            NAMESPACE,
            *objects_of(name),
            *(stuck if name == broken else ()),
            timeout=3 if name == broken else 20,
        )
        for name in listed
    )
    want(lab, *entries, manifests=objects_of("manifests"))


def kill_inside_a_step(lab, chance):
    """Kill `up` as one of its first steps on objects begins or ends, or once Helm runs."""
    remaining, awaits_helm = chance.randint(1, 3), chance.random() < 0.5
    with lab.spawn("up") as running:
        for line in running.stderr:
            if re.search("chart|user-addons", line) and (remaining := remaining - 1) == 0:
                break
        if awaits_helm:
            eventually(lambda: running.poll() is not None or "kdeploy-helm" in lab.containers("n1"), "Helm")
        running.kill()
    eventually(lambda: "kdeploy-helm" not in lab.containers("n1"), "Helm to end")


@pytest.mark.parametrize("random_seed", [1])
def test_every_deletion_was_planned_and_no_claim_is_lost(boot, random_seed):
    lab, chance = boot(nodes=1), random.Random(random_seed)
    up(lab)
    spec = {"capacity": {"storage": "1Mi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/srv"}}
    apply(lab, *(body("v1", "PersistentVolume", name, spec=spec) for name in ("one", "two")))
    owners, marks, deletions, outcomes = dict.fromkeys(MAKERS), dict.fromkeys(MAKERS, 0), 0, set()
    for number in range(1, ROUNDS + 1):
        listed = chance.sample(OWNERS[:3], chance.randint(1, 3))
        for name in chance.sample(sorted(MAKERS), 3):
            owners[name], marks[name] = chance.choice([*listed, *OWNERS[3:]]), number
        fault = "none" if number == ROUNDS else chance.choice(["none", "failure", "kill"])
        write(lab, owners, marks, listed, chance.choice(listed) if fault == "failure" else None)
        before, steps = live_objects(lab), lab.kdeploy("plan", "--output=json").json["steps"]
        shown = {
            c["path"] for step in steps for c in step["changes"] if (c["old"], c["new"]) == ("present", None)
        }
        print(number, fault, listed, owners, json.dumps([(step["action"], step["reason"]) for step in steps]))
        if fault == "kill":
            kill_inside_a_step(lab, chance)
        else:
            assert up(lab, check=False).returncode == (1 if fault == "failure" else 0)
        after = live_objects(lab)
        gone = {name for key, name in before.items() if key not in after}
        assert gone <= shown and not any(name.startswith("PersistentVolumeClaim") for name in gone)
        if fault == "none":
            wanted = {name for name, owner in owners.items() if owner in (*listed, "manifests")}
            assert wanted <= {name.rpartition("/")[2] for name in after.values()} and planned(lab) == []
        deletions, outcomes = deletions + len(gone), outcomes | {fault}
    assert deletions and len(outcomes) == 3
