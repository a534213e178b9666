"""Clusters whose root keys never leave a real Vault."""

import os
import subprocess
from functools import partial

import pytest

from kdeploy.lab import conda
from tests import CHECKOUT
from tests.lab import steady_load
from tests.lab.harness import eventually, run
from tests.lab.workloads import planned, ready_nodes, set_nodes, state_of, up

pytestmark = pytest.mark.long


@pytest.fixture
def shell(tmp_path):
    """Runs a script that can use Vault, which has a root for each authority."""
    path = f"{conda.vault(print).parent}:{os.environ['PATH']}"
    variables = {
        "PATH": path,
        "HOME": str(tmp_path),
        "VAULT_ADDR": "http://127.0.0.1:8200",
        "VAULT_TOKEN": "lab",
    }

    def shell(script, cwd=tmp_path):
        return run(["sh", "-ec", script], env=variables, cwd=cwd)

    command = [conda.vault(print), "server", "-dev", "-dev-root-token-id=lab", "-log-level=error"]
    with subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL) as server:
        try:
            eventually(lambda: shell("vault secrets list"), "Vault", 60)
            for name in ("cluster", "etcd", "front-proxy"):
                shell(f"vault secrets enable -path=kdeploy-{name} -max-lease-ttl=87600h pki")
                shell(f"vault write kdeploy-{name}/root/generate/internal common_name={name} ttl=87600h")
            yield shell
        finally:
            server.terminate()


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


def test_vault_signs_and_renews_an_intermediate(boot, shell):
    lab = boot(nodes=1, workers=1)
    here = partial(shell, cwd=lab.directory)
    here(
        "mkdir cluster_certs; openssl req -new -newkey rsa:2048 -nodes -subj /CN=kube-ca "
        "-keyout cluster_certs/kube-ca-key.pem -out kube-ca.csr"
    )
    sign = (
        "vault write -field=certificate kdeploy-cluster/root/sign-intermediate csr=@kube-ca.csr ttl=%s "
        ">cluster_certs/kube-ca.pem; echo >>cluster_certs/kube-ca.pem; "
        "vault read -field=certificate kdeploy-cluster/cert/ca >>cluster_certs/kube-ca.pem"
    )
    set_nodes(lab, n1="ecw")
    here(sign % "8760h")
    up(lab, "--custom-certs")
    first = state_of(lab)["authorities"]["cluster"]["cert"]
    set_nodes(lab, n1="ecw", n2="w")
    up(lab)
    here(sign % "17520h")
    up(lab, "--custom-certs")
    assert state_of(lab)["authorities"]["cluster"]["cert"] != first
    assert ready_nodes(lab) == ["n1", "n2"] and planned(lab) == []
