import pytest

from tests.unit.features.history.operator import Operator


@pytest.fixture
def operator(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("KDEPLOY_CONFIG", "RKE_CONFIG", "KDEPLOY_STATE_PASSPHRASE", "KDEPLOY_STATE_PASSPHRASE_FILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    return Operator(tmp_path / "mine")
