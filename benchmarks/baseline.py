"""Unpacks an earlier commit, so that its kdeploy can be timed in turn with this one."""

import compileall
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kdeploy.lab.machine import run

CHECKOUT = Path(__file__).parents[1]


@contextmanager
def unpacked(commit: str) -> Iterator[Path]:
    """Return a temporary folder with the source of a commit."""
    with tempfile.TemporaryDirectory() as name:
        run(
            "git",
            "-C",
            str(CHECKOUT),
            "archive",
            "--output",
            f"{name}/source.tar",
            "--end-of-options",
            commit,
        )
        run("tar", "--extract", "--file", f"{name}/source.tar", "--directory", name)
        write_bytecode(Path(name))
        yield Path(name)


def write_bytecode(source: Path) -> None:
    """Compile kdeploy as pip does when it installs. A checkout may have no bytecode, or be told to write none."""
    compileall.compile_dir(source / "kdeploy", quiet=2)
