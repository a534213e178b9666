"""Clusters whose root keys never leave a real Vault."""

import pytest

from tests import CHECKOUT
from tests.lab import steady_load, vault
from tests.lab.workloads import planned, ready_nodes, set_nodes, state_of, up

pytestmark = pytest.mark.long


@pytest.fixture
def shell(tmp_path):
    with vault.running(tmp_path) as shell:
        yield shell


def certificates(lab):
    return {pair["cert"] for node in state_of(lab)["nodes"] for pair in node["certificates"].values()}


def test_vault_signs_every_request_for_a_new_node_and_for_renewal(boot, shell):
    lab = boot(nodes=3, workers=1)

    def sign_and_up():
        lab.kdeploy("cert", "generate-csr")
        shell(str(CHECKOUT / "examples/sign_with_vault.sh"), lab.directory)
        up(lab, "--custom-certs")

    set_nodes(lab, n1="ecw", n2="ecw", n3="ecw")
    sign_and_up()
    set_nodes(lab, n1="ecw", n2="ecw", n3="ecw", n4="w")
    before = lab.containers("n1")
    sign_and_up()
    assert ready_nodes(lab) == ["n1", "n2", "n3", "n4"] and lab.containers("n1") == before
    assert [authority["key"] for authority in state_of(lab)["authorities"].values()] == ["", "", ""]
    steady_load.deploy(lab)
    old = certificates(lab)
    with steady_load.running(lab, "n4", "renewal with Vault"):
        shell("rm cluster_certs/*.pem", lab.directory)
        sign_and_up()
    assert not old & certificates(lab) and planned(lab) == []
