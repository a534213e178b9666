"""`cert rotate --all-keys` ends all access that an old copy of the state gives."""

import pytest

from tests.lab import workloads
from tests.lab.harness import eventually
from tests.lab.rotation.leak import ROTATE, WAYS_IN, Leak, end_a_leak, is_admitted, secrets_token
from tests.lab.workloads import refused, state_of, up


@pytest.mark.long
def test_a_leak_ends_under_load_with_a_kill_in_each_stage(boot):
    lab = boot(nodes=3, workers=1)
    up(lab)
    workloads.write_data(lab)
    end_a_leak(lab, ["n1", "n2", "n3"], "n4")
    assert {"pods", "dns"} <= workloads.verified(lab)


@pytest.mark.long
def test_it_asks_first_and_an_earlier_snapshot_brings_no_old_key_back(boot):
    lab = boot(nodes=1)
    up(lab)
    workloads.write_data(lab)
    leak, before = Leak.of(lab), state_of(lab)
    assert leak.ways_in(["n1"]) == WAYS_IN
    plan = lab.kdeploy("cert", "rotate", "--all-keys", "--dry-run", "--output=json").json
    assert len(plan["steps"]) == 4 and any("default/robot" in warning for warning in plan["warnings"])
    assert refused(lab, "cert", "rotate", "--all-keys")["code"] == "not_confirmed"
    assert state_of(lab) == before

    lab.kdeploy(*ROTATE)
    assert leak.ways_in(["n1"]) == set()

    # The snapshot with which the leak was tried has the old keys, and the old token in its Secret.
    listed = lab.kdeploy("etcd", "snapshot-list", "--output=json").json["snapshots"]
    lab.kdeploy(
        "etcd", "snapshot-restore", "--name", next(s["name"] for s in listed if s["kind"] == "manual")
    )
    assert leak.ways_in(["n1"]) <= {"encryption key"} and workloads.has_data(lab)
    assert is_admitted(lab, eventually(lambda: secrets_token(lab), "a new token"), "n1")
