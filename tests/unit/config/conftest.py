import pytest

from kdeploy.config import unbuilt


@pytest.fixture
def all_built(monkeypatch):
    """Lets a test use any setting, whether or not the engine honours it yet."""
    monkeypatch.setattr(unbuilt, "UNBUILT", ())


@pytest.fixture(autouse=True)
def empty_home_and_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("KDEPLOY_CONFIG", raising=False)
    monkeypatch.delenv("RKE_CONFIG", raising=False)
    monkeypatch.chdir(tmp_path)
