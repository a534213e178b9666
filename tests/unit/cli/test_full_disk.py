"""Output that cannot be written is an error like any other."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests import CHECKOUT


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /dev/full")
@pytest.mark.parametrize("output", ["text", "json"])
def test_output_to_a_full_disk(output):
    command = [
        sys.executable,
        "-m",
        "kdeploy",
        "validate",
        "--config=inventories/ha.yml",
        f"--output={output}",
    ]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, cwd=CHECKOUT)
    assert done.returncode == 1
    assert done.stderr.count("No space left on device") == 1 and "Traceback" not in done.stderr
