"""The real kubectl reads a merged kubeconfig as intended. This needs the lab's kubectl, and no host."""

import os

import pytest

from kdeploy.lab import conda, images
from tests.lab.harness import run
from tests.unit.features.access.helpers import SAVED_AS, cluster_in, put, replace_ca, without


@pytest.fixture
def kubectl(tmp_path, monkeypatch):
    program = conda.kubernetes(str(images.choose_version(None)), print) / "kubectl"
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(str(tmp_path / name) for name in ("absent", "config")))
    return lambda *words: run([program, "config", *words])


def view(kubectl, *flags):
    return kubectl("view", "--raw", "--output=json", *flags).json


@pytest.mark.parametrize("form", SAVED_AS)
def test_kubectl_sees_the_new_context_and_all_that_it_saw_before(kubectl, tmp_path, form):
    put(tmp_path / "config", SAVED_AS[form])
    before, operator = view(kubectl), cluster_in(tmp_path / "cluster")
    context = operator.cluster.merge_kubeconfig().context
    assert without(view(kubectl), context) == before

    kubectl("set-context", context, "--namespace=shop")
    replace_ca(operator)
    operator.cluster.merge_kubeconfig()
    own = view(kubectl, "--minify", f"--context={context}")
    alone = view(kubectl, f"--kubeconfig={operator.cluster.get_kubeconfig()}")
    del alone["clusters"][0]["cluster"]["extensions"]
    assert own["contexts"][0]["context"]["namespace"] == "shop"
    assert own["users"][0]["user"] == alone["users"][0]["user"]
    assert own["clusters"][0]["cluster"] == alone["clusters"][0]["cluster"]
    assert without(view(kubectl), context) == before


def test_a_kubeconfig_that_kubectl_has_rewritten_is_still_kdeploys(kubectl, tmp_path):
    operator = cluster_in(tmp_path / "prod")
    path = operator.cluster.get_kubeconfig(path=tmp_path / "config")
    kubectl("set-cluster", "prod", "--server=https://elsewhere.example")
    assert "elsewhere" in path.read_text()
    replace_ca(operator)
    assert operator.cluster.get_kubeconfig(path=path).read_text() == operator.cluster.kubeconfig()
