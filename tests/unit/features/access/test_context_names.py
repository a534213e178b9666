"""A new cluster's context is not called `local`, and an existing cluster's keeps its name."""

import shutil
from pathlib import Path

import pytest
import yaml

from kdeploy import Cluster
from kdeploy.features.converge.kubeconfig import ClusterAccess
from kdeploy.model.cluster_name import name_from_path
from tests.unit.features.access.helpers import cluster_in
from tests.unit.features.history.operator import Operator, settings

ENVIRONMENTS = ("dev", "stage", "prod")


def built_from(path):
    operator = Operator(path.parent)
    operator.cluster = Cluster(path)
    operator.files = operator.cluster.files
    operator.up(settings({"n1": "ecw"}, api_endpoint="api.example"))
    return operator


def kubeconfig_of(cluster):
    return yaml.safe_load(cluster.kubeconfig())


def names(config, section):
    return [entry["name"] for entry in config[section]]


@pytest.mark.parametrize("layout", ["{}/cluster.yml", "{}.yml"])
def test_three_clusters_without_a_name_get_three_contexts(tmp_path, layout):
    for name in ENVIRONMENTS:
        config = kubeconfig_of(built_from(tmp_path / layout.format(name)).cluster)
        assert config["current-context"] == name
        # kubectl joins files by these names, so a shared one would lead to the wrong cluster.
        assert (names(config, "clusters"), names(config, "users")) == ([name], [f"kube-admin-{name}"])


def test_a_script_that_names_the_context_local_still_reaches_a_new_cluster(tmp_path):
    config = kubeconfig_of(cluster_in(tmp_path / "prod").cluster)
    contexts = {entry["name"]: entry["context"] for entry in config["contexts"]}
    assert contexts["local"] == contexts["prod"] == {"cluster": "prod", "user": "kube-admin-prod"}


def test_each_api_server_has_a_context_under_the_clusters_name(tmp_path):
    operator = Operator(tmp_path / "prod")
    operator.up(settings({"n1": "ecw", "n2": "c"}))
    access = ClusterAccess.of(operator.session().config, operator.store.state, bool)
    assert names(yaml.safe_load(access.text), "contexts") == ["prod", "prod-n1", "prod-n2", "local"]


@pytest.mark.parametrize("name", ["shop", "local"])
def test_cluster_name_wins_and_restarts_nothing(tmp_path, name):
    operator = cluster_in(tmp_path / "prod")
    steps = operator.up(settings({"n1": "ecw"}, api_endpoint="api.example", cluster_name=name))
    config = kubeconfig_of(operator.cluster)
    assert (config["current-context"], names(config, "contexts")) == (name, [name])
    assert steps == [(None, "save state")]


def test_a_checkout_in_another_folder_gets_the_same_name(tmp_path):
    first = cluster_in(tmp_path / "prod")
    other = Operator(Path(shutil.copytree(first.folder, tmp_path / "build-17")), first.world)
    assert other.up() == []
    assert kubeconfig_of(other.cluster)["current-context"] == "prod"


def test_a_cluster_whose_state_has_no_name_stays_local(tmp_path):
    operator = cluster_in(tmp_path / "prod")
    operator.world.state = operator.store.state.but(default_name=None)
    operator.store.save(operator.world.state, "up")
    assert operator.up() == []
    config = kubeconfig_of(operator.cluster)
    assert (names(config, "contexts"), names(config, "users")) == (["local"], ["kube-admin-local"])


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/srv/prod/k8s/cluster.kdstate", "prod"),
        ("/srv/prod/dev/../cluster.kdstate", "prod"),
        ("/srv/prod/.kdeploy/state.json", "prod"),
        ("/srv/My Shop (EU)/cluster.kdstate", "my-shop-eu"),
        ("/srv/eu.prod.kdstate", "eu.prod"),
        ("/cluster.kdstate", None),
    ],
)
def test_the_name_is_the_nearest_word_that_tells_clusters_apart(path, name):
    assert name_from_path(Path(path)) == name
