import pytest


@pytest.fixture(autouse=True)
def empty_home_and_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("KDEPLOY_CONFIG", raising=False)
    monkeypatch.delenv("RKE_CONFIG", raising=False)
    monkeypatch.chdir(tmp_path)
