"""Pythons and folders of wheels, from which a test installs kdeploy into a clean environment without a network.

Both are downloaded the first time, so they must be asked for before the tests lose their network.
"""

import asyncio
import subprocess
import tomllib
from datetime import date
from itertools import product

from packaging.requirements import Requirement

from kdeploy.lab import cache, conda
from tests import CHECKOUT

PYTHONS = ("3.11", "3.15")
LIBRARIES = ("oldest", "newest")
_PYPROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())


def requirements(python_version):
    """Return kdeploy's requirements on that version of Python."""
    listed = map(Requirement, _PYPROJECT["project"]["dependencies"])
    return [r for r in listed if not r.marker or r.marker.evaluate({"python_version": python_version})]


def oldest_allowed(python_version):
    """Return each library's oldest allowed version, by the library's name."""
    return {
        r.name: next(bound.version for bound in r.specifier if bound.operator == ">=")
        for r in requirements(python_version)
    }


def python(version):
    """Return the path of conda-forge's Python of this version."""
    specs = [f"python={version}", "pip"]
    folder = cache.cached(f"python-{version}", specs, lambda to: asyncio.run(conda.install(specs, to)))
    return folder / "prefix/bin/python"


def wheels(python_version, libraries):
    """Return a folder that has only the oldest or only the newest release of each library, and what builds kdeploy."""
    if libraries == "oldest":
        wanted = [f"{name}=={version}" for name, version in oldest_allowed(python_version).items()]
    else:
        wanted = [f"{r.name}{r.specifier}" for r in requirements(python_version)]
    wanted += _PYPROJECT["build-system"]["requires"]
    pip = [python(python_version), "-m", "pip", "wheel", "--quiet", "--disable-pip-version-check"]
    # What is newest changes, so those wheels are fetched again each month.
    month = f"{date.today():%Y-%m}" if libraries == "newest" else None
    return cache.cached(
        f"wheels-{python_version}-{libraries}",
        [wanted, month],
        lambda to: subprocess.run([*pip, "--wheel-dir", to, *wanted], check=True),
    )


def fetch_all():
    for python_version, libraries in product(PYTHONS, LIBRARIES):
        wheels(python_version, libraries)
