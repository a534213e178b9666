"""A folder with the oldest release of each library that pyproject.toml allows."""

import subprocess
import sys
import sysconfig

from kdeploy.lab import cache
from tests.lab import installations


def pins():
    return installations.oldest_allowed(sysconfig.get_python_version())


def folder():
    """Downloads the first time, so it must be called before the tests lose their network."""

    def install(target):
        wanted = [f"{name}=={version}" for name, version in pins().items()]
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-warn-conflicts"]
        subprocess.run([*pip, "--disable-pip-version-check", "--target", target, *wanted], check=True)

    return cache.cached("oldest-libraries", [pins(), sys.version], install)
