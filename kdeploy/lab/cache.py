"""Keeps what the lab has built, under a name that changes with its recipe."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import BaseFileLock, FileLock

from kdeploy.lab.machine import run


def root() -> Path:
    """Return the lab's cache directory.

    It is machine-wide, so that sudo and a root shell find the same labs.
    """
    path = (
        Path(os.environ.get("KDEPLOY_LAB_CACHE") or platformdirs.site_cache_path("kdeploy")).resolve() / "lab"
    )
    # The host images hold setuid programs, which other users must not reach.
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def fingerprint(recipe: object) -> str:
    """Return a short digest of any value that can be written as JSON."""
    return hashlib.sha256(json.dumps(recipe, sort_keys=True, default=str).encode()).hexdigest()[:12]


def lock(name: str) -> BaseFileLock:
    """Return the machine-wide lock of this name."""
    return FileLock(root() / f"{name}.lock")


def cached(name: str, recipe: object, build: Callable[[Path], None]) -> Path:
    """Return the cache's directory for a recipe, calling `build` to fill it if it does not exist.

    The directory gets its name only once it is complete.
    """
    entry = root() / f"{name}-{fingerprint(recipe)}"
    if entry.is_dir():
        return entry
    with lock(name):
        if not entry.is_dir():
            partial = root() / f"{name}.partial"
            delete(partial)
            partial.mkdir()
            build(partial)
            partial.rename(entry)
    return entry


def delete(path: Path) -> None:
    """Delete a tree, without crossing a mount point."""
    run("rm", "-rf", "--one-file-system", "--", path)
