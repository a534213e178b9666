"""A folder with the oldest release of each library that pyproject.toml allows."""

import re
import subprocess
import sys
import tomllib

from kdeploy.lab import cache
from tests import CHECKOUT


def pins():
    dependencies = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    return dict(re.match(r"([\w.-]+)>=([\d.]+)", dependency).groups() for dependency in dependencies)


def folder():
    """Downloads the first time, so it must be called before the tests lose their network."""

    def install(target):
        wanted = [f"{name}=={version}" for name, version in pins().items()]
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-warn-conflicts"]
        subprocess.run([*pip, "--disable-pip-version-check", "--target", target, *wanted], check=True)

    return cache.cached("oldest-libraries", [pins(), sys.version], install)
