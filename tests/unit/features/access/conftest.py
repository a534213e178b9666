import signal

import pytest
from typer.testing import CliRunner

from kdeploy.cli.app import app
from tests.unit.features.access.helpers import cluster_in


@pytest.fixture
def usual(tmp_path, monkeypatch):
    """~/.kube/config of a home directory that is still empty."""
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("CONFIG", "STATE_PASSPHRASE", "STATE_PASSPHRASE_FILE"):
        monkeypatch.delenv(f"KDEPLOY_{name}", raising=False)
    for name in ("KUBECONFIG", "RKE_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "home/.kube/config"


@pytest.fixture
def operator(tmp_path, usual, monkeypatch):
    operator = cluster_in(tmp_path / "first")
    monkeypatch.chdir(operator.folder)
    return operator


@pytest.fixture
def run(operator, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    return lambda *words: CliRunner().invoke(app, list(map(str, words)))
