import json
import signal
from pathlib import Path

import pytest
from typer.testing import CliRunner

from kdeploy import catalogue
from kdeploy.cli.app import app
from kdeploy.config import load, read
from tests.unit.config.helpers import NODE, ROOT


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    return lambda *words, answers=None: CliRunner().invoke(app, list(map(str, words)), input=answers)


def test_init_from_flags_writes_a_valid_file(run):
    result = run(
        *("init", "--user", "ops", "--node", "192.0.2.1", "--node", "root@b.example.com:2222=worker"),
        *("--bastion", "192.0.2.9", "--cluster-name", "no", "--version", "1.33", "-n", "site/a.yml"),
    )
    assert result.exit_code == 0
    config, _ = load("site/a.yml", strict=True)
    assert [(n.user, n.port, len(n.roles)) for n in config.nodes] == [("ops", None, 3), ("root", 2222, 1)]
    assert (config.cluster_name, config.kubernetes_version, config.bastion_host.user) == ("no", "1.33", "ops")


def test_init_overwrites_nothing_unasked(run):
    Path("cluster.yml").write_text("mine")
    assert run("init", "--node", "a").exit_code == 3
    assert run("init", "--node", "a=worker", "--yes").exit_code == 2
    assert run("init", "--from-inventory", "cluster.yml", "--yes").exit_code == 2
    assert "address: a" in run("init", "--node", "a", "--print").stdout
    assert Path("cluster.yml").read_text() == "mine"
    assert run("init", "--node", "a", "--yes").exit_code == 0
    assert load("cluster.yml")[0].nodes[0].name == "a"


def test_init_never_asks_without_a_terminal(run):
    result = run("init", answers="192.0.2.1\n")
    assert (result.exit_code, Path("cluster.yml").exists()) == (2, False)
    assert "--node" in result.stderr


def test_the_skeleton_lacks_only_an_address(run):
    assert run("init", "--empty").exit_code == 0
    assert [problem.key for problem in read("cluster.yml").errors] == ["nodes.0.address"]


def test_rke_config_listings(run):
    assert run("init", "-l").stdout == f"v{catalogue.default_version()}\n"
    assert len(run("init", "-l", "-a").stdout.split()) == len(catalogue.releases())
    assert "registry.k8s.io/kube-proxy:v1.32.6" in run("init", "-s", "--version", "v1.32.6-rancher1-1").stdout
    assert not Path("cluster.yml").exists()


def test_validate_lists_nodes_beside_errors(run):
    Path("cluster.yml").write_text(NODE + "network: {plugin: weave}")
    result = run("validate", "--output", "json")
    document = json.loads(result.stdout)
    assert (result.exit_code, document["ok"], document["error"]["code"]) == (2, False, "bad_config")
    roles = ["controlplane", "etcd", "worker"]
    assert document["nodes"] == [{"name": "192.0.2.1", "address": "192.0.2.1", "roles": roles}]
    assert [(p["level"], p["key"], p["line"]) for p in document["problems"]] == [
        ("error", "network.plugin", 5)
    ]


def test_schema_and_versions(run):
    schema = json.loads(run("schema").stdout)
    assert schema["$defs"]["Node"]["required"] == ["address"]
    assert "kube-api" in schema["$defs"]["Services"]["properties"]
    versions = json.loads(run("versions", "--output", "json").stdout)["versions"]
    assert [entry["minor"] for entry in versions if entry["default"]] == [catalogue.default_version().series]


@pytest.mark.parametrize("path", sorted((ROOT / "inventories").glob("*.yml")), ids=lambda path: path.name)
def test_every_ready_file_is_valid(run, path):
    result = run("validate", "--strict", "--config", path)
    assert result.exit_code == 0, result.stderr


@pytest.mark.parametrize("path", sorted((ROOT / "inventories/ansible").iterdir()), ids=lambda path: path.name)
def test_every_ready_inventory_imports_to_a_valid_file(run, path):
    assert run("init", "--from-inventory", path).exit_code == 0
    assert run("validate", "--strict").exit_code == 0
