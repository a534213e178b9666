"""kdeploy works when it is installed away from its checkout."""

import json
import sys
import sysconfig
from pathlib import Path

import pytest

from tests import CHECKOUT
from tests.lab.harness import run

# Tests have no network, so the new environment borrows this one's dependencies.
PIP = (sys.executable, "-m", "pip")
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation")


def wheel(folder):
    run([*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, CHECKOUT])
    return next(folder.glob("*.whl"))


def git_url(_):
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, pytest.param(git_url, marks=pytest.mark.long)])
def test_lab_up_works_from_an_installation(source, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"])
    python, kdeploy = tmp_path / "venv/bin/python", tmp_path / "venv/bin/kdeploy"
    packages = Path(
        run([python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"]).stdout.strip()
    )
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    run([python, "-m", "pip", "install", "--ignore-installed", *OFFLINE, source(tmp_path)])
    templates = run(
        [python, "-c", "from kdeploy.support.templating import TEMPLATES; print(TEMPLATES)"], cwd=tmp_path
    )
    assert Path(templates.stdout.strip()).is_relative_to(packages)
    try:
        run([kdeploy, "lab", "up", "--nodes", "1"], cwd=tmp_path)
        kubectl = [
            tmp_path / "lab/bin/kubectl",
            "--kubeconfig=lab/kube_config_cluster.yml",
            "--cache-dir=cache",
        ]
        nodes = json.loads(run([*kubectl, "get", "nodes", "--output=json"], cwd=tmp_path).stdout)["items"]
        assert [node["metadata"]["name"] for node in nodes] == ["n1"]
    finally:
        run([kdeploy, "lab", "down"], cwd=tmp_path)
