"""kdeploy works when it is installed away from its checkout."""

import json
import sys
import sysconfig
from pathlib import Path

import pytest
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests import CHECKOUT
from tests.lab import installations
from tests.lab.harness import run

OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation")


def wheel(folder):
    run([sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", folder, CHECKOUT])
    return next(folder.glob("*.whl"))


def git_url(_):
    return f"git+{CHECKOUT.as_uri()}"


@pytest.fixture(autouse=True)
def without_the_checkout(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


def build_a_cluster(folder):
    """Build a lab cluster with the kdeploy in the folder's `venv`, and check that it uses its own templates."""
    python, kdeploy = folder / "venv/bin/python", folder / "venv/bin/kdeploy"
    templates = run(
        [python, "-c", "from kdeploy.support.templating import TEMPLATES; print(TEMPLATES)"], cwd=folder
    )
    assert Path(templates.stdout.strip()).is_relative_to(folder / "venv")
    try:
        run([kdeploy, "lab", "up", "--nodes", "1"], cwd=folder)
        kubectl = [
            folder / "lab/bin/kubectl",
            "--kubeconfig=lab/kube_config_cluster.yml",
            "--cache-dir=cache",
        ]
        nodes = json.loads(run([*kubectl, "get", "nodes", "--output=json"], cwd=folder).stdout)["items"]
        assert [node["metadata"]["name"] for node in nodes] == ["n1"]
    finally:
        run([kdeploy, "lab", "down"], cwd=folder)


def test_a_wheel_builds_a_cluster(tmp_path):
    """The new environment borrows this one's libraries, which saves CI the downloads."""
    run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"])
    python = tmp_path / "venv/bin/python"
    packages = run([python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"]).stdout.strip()
    Path(packages, "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    run([python, "-m", "pip", "install", "--ignore-installed", *OFFLINE, wheel(tmp_path)])
    build_a_cluster(tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("source", [wheel, git_url])
@pytest.mark.parametrize("libraries", installations.LIBRARIES)
@pytest.mark.parametrize("python_version", installations.PYTHONS)
def test_a_clean_installation_builds_a_cluster(python_version, libraries, source, tmp_path):
    run([installations.python(python_version), "-m", "venv", tmp_path / "venv"])
    pip, wheels = tmp_path / "venv/bin/pip", installations.wheels(python_version, libraries)
    run([pip, "install", "--no-index", "--find-links", wheels, source(tmp_path)])

    installed = json.loads(run([pip, "list", "--format=json", "--disable-pip-version-check"]).stdout)
    versions = {canonicalize_name(entry["name"]): Version(entry["version"]) for entry in installed}
    oldest = installations.oldest_allowed(python_version)
    are_oldest = all(versions[canonicalize_name(name)] == Version(oldest[name]) for name in oldest)
    assert are_oldest == (libraries == "oldest")
    build_a_cluster(tmp_path)
