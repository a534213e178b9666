"""The oldest Kubernetes in the catalogue, taken over with one control-plane node and workers behind RKE's proxy."""

import pytest

from tests.lab import workloads
from tests.lab.outside_writer import writing
from tests.lab.takeover.test_takeover import populate, serves
from tests.lab.workloads import planned, up


@pytest.mark.long
def test_a_1_29_cluster_is_taken_over_loses_a_worker_and_upgrades(boot):
    lab = boot(nodes=1, workers=2, kubernetes="1.29.4", as_rke=True)
    populate(lab)
    assert "the API is away" in lab.kdeploy("import-rke").stdout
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
