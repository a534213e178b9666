"""The default version is for new clusters alone, and its end of life is announced."""

import json
from datetime import date
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from typer.testing import CliRunner

from kdeploy import Cluster, catalogue
from kdeploy.cli import configure
from kdeploy.cli.app import app
from kdeploy.engine import preflight
from kdeploy.engine.host_pool import HostPool
from kdeploy.features.backups.origin import Origin
from kdeploy.features.backups.restore_state import fitted, new_state
from kdeploy.observe.preflight.fitness import Fitness
from kdeploy.plan.next_state import with_settings
from kdeploy.state.store import Store
from kdeploy.steps.control import Control
from kdeploy.support.errors import RefusedError
from tests.unit.config.helpers import NODE
from tests.unit.plan.world import World, config_for

ROLES = {"n1": "ecw", "n2": "w"}
EARLIER_DEFAULT = "1.34.12"


def earlier_state():
    return with_settings(config_for(ROLES, kubernetes_version=EARLIER_DEFAULT), None)


def test_only_a_new_cluster_gets_the_default():
    assert with_settings(config_for(ROLES), None).kubernetes_version == str(catalogue.default_version())
    # Its first `up` may have been cut short before anything started.
    assert with_settings(config_for(ROLES), earlier_state()).kubernetes_version == EARLIER_DEFAULT


def test_a_running_cluster_has_nothing_to_change_when_its_file_names_no_version():
    world = World()
    world.converge(config_for(ROLES, kubernetes_version=EARLIER_DEFAULT))
    assert not world.plan(config_for(ROLES)).steps


def test_the_images_are_those_of_the_clusters_version(tmp_path):
    (tmp_path / "cluster.yml").write_text(NODE)
    cluster = Cluster(tmp_path / "cluster.yml")
    assert f"registry.k8s.io/kube-proxy:v{catalogue.default_version()}" in cluster.list_images()
    Store(cluster.files.state, None).save(earlier_state(), "up")
    assert f"registry.k8s.io/kube-proxy:v{EARLIER_DEFAULT}" in cluster.list_images()


def test_hosts_are_checked_for_the_version_of_a_state_that_was_found_during_the_run():
    config = config_for(ROLES)
    pool = HostPool(config, None, Control(config, print))
    session = SimpleNamespace(config=config, pool=pool, store=SimpleNamespace(state=earlier_state()))
    [subject] = preflight.subjects_of(session, config.nodes, {"n1": Mock(spec=Fitness)})
    assert (str(subject.version), str(subject.running)) == (EARLIER_DEFAULT, EARLIER_DEFAULT)


@pytest.mark.parametrize(("written", "expected"), [(None, "1.32.6"), ("v1.33.4", "1.33.4")])
def test_rkes_snapshot_comes_back_on_bare_hosts_with_its_own_version(written, expected):
    config = config_for(ROLES, kubernetes_version=written)
    origin = Origin("v1.32.6-rancher1-1", service_account_key=earlier_state().service_account_key)
    state = fitted(config, new_state(config, origin), origin, ())
    assert (state.kubernetes_version, state.etcd_series) == (expected, "3.5")


def test_a_snapshot_from_before_the_catalogue_is_told_which_versions_take_it():
    config, origin = config_for(ROLES), Origin("v1.28.15-rancher1-1")
    with pytest.raises(RefusedError, match=r"to 1\.28 or 1\.29"):
        fitted(config, new_state(config, origin), origin, ())


@pytest.mark.parametrize(
    ("days_left", "said"),
    [(90, None), (89, "has 89 days left until its end of life"), (0, "has 0 days left"), (-1, "reached")],
)
@pytest.mark.parametrize("output", ["text", "json"])
def test_versions_warns_when_the_default_has_under_90_days_left(monkeypatch, output, days_left, said):
    [default] = [release for release in catalogue.releases() if release.default]
    today = date.fromordinal(date.fromisoformat(default.end_of_life).toordinal() - days_left)
    monkeypatch.setattr(configure, "date", SimpleNamespace(today=lambda: today))
    result = CliRunner().invoke(app, ["versions", "--output", output])
    assert result.exit_code == 0
    if said:
        assert result.stderr.startswith(f"Warning: Kubernetes {default.minor}, the default, {said}")
    else:
        assert result.stderr == ""
    if output == "json":
        warnings = [f"Warning: {text}" for text in json.loads(result.stdout)["warnings"]]
        assert warnings == result.stderr.splitlines()
