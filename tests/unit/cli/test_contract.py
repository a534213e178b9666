"""Exit codes and the JSON document, through the real command."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import kdeploy
from kdeploy.pki.certificates import new_key


def run(folder, *words):
    command = [sys.executable, "-m", "kdeploy", *words]
    return subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)


@pytest.fixture
def folder(tmp_path):
    """A cluster whose only host refuses connections."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        node = {
            "address": "127.0.0.1",
            "port": closed.getsockname()[1],
            "user": "u",
            "hostname_override": "n1",
        }
        node |= {"internal_address": "192.0.2.1", "role": ["etcd", "controlplane", "worker"]}
        config = {"nodes": [node], "network": {"plugin": "static"}, "services": {"etcd": {"snapshot": False}}}
        config |= {
            "ingress": {"provider": "none"},
            "monitoring": {"provider": "none"},
            "ssh_key": new_key("ecdsa"),
        }
        (tmp_path / "cluster.yml").write_text(json.dumps(config))
        yield tmp_path


@pytest.mark.parametrize(
    "words", [("up", "--no-such-flag"), ("up", "--config", "absent.yml"), ("remove-node",)]
)
def test_bad_input_exits_2_with_one_document(tmp_path, words):
    result = run(tmp_path, *words, "--output", "json")
    document = json.loads(result.stdout)
    assert (result.returncode, document["ok"]) == (2, False)
    assert set(document["error"]) == {"code", "message", "node", "step", "remedy"}


@pytest.mark.parametrize("command", ["plan", "up"])
def test_an_unreachable_host_exits_1_and_leaves_no_state(folder, command):
    result = run(folder, command, "-o", "json")
    document = json.loads(result.stdout)
    assert (result.returncode, document["error"]["node"], document["steps"]) == (1, "n1", [])
    assert "Traceback" not in result.stderr
    assert not (folder / "cluster.kdstate").exists()


def test_debug_shows_the_traceback(folder):
    assert "Traceback" in run(folder, "plan", "--debug").stderr


def test_the_api_raises_and_prints_nothing(folder, capsys):
    (folder / "cluster.kdstate").write_text("{")
    settings = json.loads((folder / "cluster.yml").read_text())
    (folder / "cluster.yml").write_text(json.dumps(settings | {"nonsense": 1}))
    events = []
    with pytest.raises(kdeploy.RefusedError, match="state recover"):
        kdeploy.Cluster(folder / "cluster.yml", on_event=events.append).up()
    assert ["nonsense: unknown key" in event.message for event in events] == [True]
    assert capsys.readouterr() == ("", "")


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "kdeploy", "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "kdeploy.cli.app" in loaded
    assert not {"paramiko", "docker", "pydantic", "cryptography", "boto3", "rich", "jinja2"} & loaded


def test_a_pyyaml_without_libyaml_is_named(folder):
    program = "import runpy, sys; sys.modules['yaml._yaml'] = None; runpy.run_module('kdeploy', run_name='__main__')"
    command = [sys.executable, "-c", program, "validate"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 1 and "libyaml-dev" in result.stderr


def test_validate_loads_no_client_library():
    sample = Path(kdeploy.__file__).parents[1] / "inventories/ha.yml"
    command = [sys.executable, "-X", "importtime", "-m", "kdeploy", "validate", "--config", sample]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "kdeploy.config" in loaded
    assert not {"paramiko", "docker", "requests", "jinja2", "rich", "boto3"} & loaded


@pytest.mark.parametrize(
    "words", [("plan", "-q"), ("etcd", "-q", "status"), ("status", "-d"), ("up", "--trace")]
)
def test_global_flags_may_follow_the_command(folder, words):
    result = run(folder, *words)
    assert result.returncode in (1, 3) and "No such option" not in result.stderr
    assert ("Traceback" in result.stderr) == ("-q" not in words)
