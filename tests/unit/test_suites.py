"""Which tests each command line selects, asked of pytest itself."""

import os
import shutil
import subprocess
import sys

import pytest

from tests import CHECKOUT

LAB_TESTS = """
import pytest
def test_full(): ...
@pytest.mark.short
def test_short(): ...
@pytest.mark.long
def test_long(): ...
@pytest.mark.manual
def test_manual(): ...
"""


@pytest.fixture
def run_pytest(tmp_path):
    """Runs pytest with this project's settings, on one test of each suite."""
    for folder in ("tests/unit", "tests/lab/upstream", "images"):
        (tmp_path / folder).mkdir(parents=True)
    for name in ("pyproject.toml", "tests/__init__.py", "tests/conftest.py", "tests/suites.py"):
        shutil.copy(CHECKOUT / name, tmp_path / name)
    (tmp_path / "tests/unit/test_a.py").write_text("def test_quick(): ...")
    (tmp_path / "tests/lab/test_b.py").write_text(LAB_TESTS)
    (tmp_path / "tests/lab/upstream/test_c.py").write_text("def test_upstream(): ...")

    def run(*arguments, **variables):
        command = [sys.executable, "-m", "pytest", "-c", "pyproject.toml", "-q", *arguments]
        environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | variables
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    ("arguments", "suites"),
    [
        ("--quick", "quick"),
        ("", "quick short"),
        ("--full", "quick short full"),
        ("--full --long", "quick short full long"),
        ("--full --part=lab", "short full"),
        ("--full --part=unit", "quick"),
        ("tests/lab", "short full"),
        ("-k test_full", "full"),
        ("--manual", "quick short manual"),
        ("--upstream images", "quick short upstream"),
    ],
)
def test_the_arguments_select_their_suites(run_pytest, arguments, suites):
    lines = run_pytest("--collect-only", *arguments.split()).stdout.splitlines()
    assert {line.partition("::test_")[2] for line in lines if "::" in line} == set(suites.split())


@pytest.mark.parametrize(("ci", "status"), [("", 0), ("true", 1)])
def test_a_skip_fails_in_ci(run_pytest, tmp_path, ci, status):
    (tmp_path / "tests/unit/test_d.py").write_text("import pytest\ndef test_it(): pytest.skip('no tcsh')")
    result = run_pytest("--full", "-rs", CI=ci)
    assert result.returncode == status and "no tcsh" in result.stdout
