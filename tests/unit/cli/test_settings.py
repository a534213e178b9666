"""Proxy variables, RKE's flags, and the settings that kdeploy cannot follow."""

import pytest
from typer.testing import CliRunner

from kdeploy.cli.app import app
from kdeploy.config import read_text
from kdeploy.desired.setups import http_proxy
from tests.unit.observe.test_preflight import config

DOCKERS = {"HTTPS_PROXY": "http://dockers.example.com", "NO_PROXY": "a.example.com, b.example.com"}


def test_the_files_proxy_replaces_dockers_and_exceptions_alone_add_to_it():
    assert http_proxy.variables(config(), {"NO_PROXY": "a"}) == {}
    own = http_proxy.variables(config(proxy={"http": "own.example.com:1"}), DOCKERS, ["192.0.2.1"])
    assert own.keys() == {"HTTP_PROXY", "NO_PROXY"} and "a.example.com" not in own["NO_PROXY"]
    assert {"192.0.2.1", "10.42.0.0/16", "10.43.0.0/16", ".cluster.local"} <= set(own["NO_PROXY"].split(","))
    added = http_proxy.variables(config(proxy={"no_proxy": "c.example.com"}), DOCKERS)
    assert added["HTTPS_PROXY"] == DOCKERS["HTTPS_PROXY"]
    assert added["NO_PROXY"].startswith("c.example.com,a.example.com,b.example.com,")


@pytest.mark.parametrize(
    ("service", "setting", "key"),
    [
        ("etcd", "extra_args: {initial-cluster-state: new}", "extra_args.initial-cluster-state"),
        ("kube-api", "extra_args: {secure-port: 443}", "extra_args.secure-port"),
        ("kube-api", "extra_args: {secure-port: 6443}", None),
        ("kubelet", "extra_args_array: {root-dir: [/data]}", "extra_args_array.root-dir"),
    ],
)
def test_settings_that_cannot_be_followed_are_refused_by_name(service, setting, key):
    nodes = "nodes: [{address: 192.0.2.1, role: [etcd, controlplane, worker]}]"
    errors = read_text(f"{nodes}\nservices: {{{service}: {{{setting}}}}}").errors
    assert [error.key for error in errors] == ([f"services.{service}.{key}"] if key else [])


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["up", "--dind", "--dind-dns-server", "192.0.2.1"], "kdeploy lab up"),
        (["remove", "--dind", "--force"], "kdeploy lab down"),
        (["up", "--local"], "kdeploy init --node"),
        (["remove", "--local"], "kdeploy init --node"),
        (["up", "--skip-check", "clok"], "clock"),
    ],
)
def test_flags_that_cannot_work_say_what_to_use(words, advice, tmp_path):
    result = CliRunner().invoke(app, [*words, "--config", str(tmp_path / "absent.yml")])
    assert result.exit_code == 2 and advice in result.output
