"""The completion script, as bash runs it."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")

SCRIPT = """
source <(kdeploy completion bash)
read -r _ _ _ _ function _ < <(complete -p kdeploy)
COMP_WORDS=(kdeploy "$@") COMP_CWORD=$#
$function kdeploy
echo "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    ("words", "offers"),
    [
        (["remove-n"], ["remove-node"]),
        (["etcd", "snapshot-r"], ["snapshot-restore"]),
        (["up", "--tim"], ["--timings"]),
        (["remove-node", "w"], ["w1", "w2"]),
        (["remove-node", "--config", "other.yml", ""], ["far"]),
        (["remove-node", "--config", "absent.yml", ""], []),
    ],
)
def test_bash_completes_commands_flags_and_nodes(tmp_path, words, offers):
    for file, names in {"cluster.yml": ("c1", "w1", "w2"), "other.yml": ("far",)}.items():
        nodes = "".join(f"- {{address: {name}, role: [etcd, controlplane]}}\n" for name in names)
        (tmp_path / file).write_text(f"nodes:\n{nodes}")
    (tmp_path / "kdeploy").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m kdeploy "$@"\n')
    (tmp_path / "kdeploy").chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-c", SCRIPT, "bash", *words], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (done.stdout.split(), done.stderr) == (offers, "")
