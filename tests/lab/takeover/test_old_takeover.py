"""The oldest Kubernetes in the catalogue, taken over with one control-plane node and workers behind RKE's proxy."""

import pytest

from tests.lab import workloads
from tests.lab.converge.test_upgrades import finish
from tests.lab.harness import eventually
from tests.lab.outside_writer import writing
from tests.lab.takeover.test_takeover import populate, serves
from tests.lab.workloads import kill_at, planned, refused, up


def rkes_containers(lab):
    found = ((name, lab.containers(name)) for name in lab.hosts)
    return {(name, key, value[0]) for name, own in found for key, value in own.items() if key[:4] != "k8s_"}


def it_is_given_back_halfway(lab):
    before = rkes_containers(lab)
    lab.kdeploy("import-rke")
    kill_at(lab, "n2: convert", "up", once=lambda: "rke-old-kube-proxy" in lab.containers("n2"))
    steps = finish(lab, "import-rke", "--undo", "--dry-run").json["steps"]
    assert [step["node"] for step in steps if step["action"] == "give back to RKE"] == ["n2", "n1"]
    finish(lab, "import-rke", "--undo")
    eventually(lambda: rkes_containers(lab) == before, "RKE's containers alone", 10)
    assert not any(lab.sh(name, "ls -d /etc/kdeploy", check=False).stdout for name in lab.hosts)
    assert refused(lab, "import-rke", "--undo")["code"] == "no_way_back"
    serves(lab)


@pytest.mark.long
def test_a_1_29_cluster_is_given_back_then_taken_over_loses_a_worker_and_upgrades(boot):
    lab = boot(nodes=1, workers=2, kubernetes="1.29.4", as_rke=True)
    populate(lab)
    it_is_given_back_halfway(lab)
    assert "the API is down" in lab.kdeploy("import-rke").stdout
    with writing(lab, ["n1"]):
        up(lab)
    assert planned(lab) == []
    assert sorted(lab.containers("n2")) == ["api-proxy", "kube-proxy", "kubelet"]
    serves(lab)

    lab.kdeploy("remove-node", "n3")
    lab.build("1.30.3")
    with lab.edit() as config:
        config["kubernetes_version"] = "v1.30.3"
    up(lab)
    assert planned(lab) == []
    assert workloads.ready_nodes(lab) == ["n1", "n2"]
    assert workloads.has_data(lab)
    serves(lab)
