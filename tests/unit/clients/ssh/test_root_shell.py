import hashlib
import random
import shlex

import pytest

from kdeploy.clients.root_shell import RootShell
from kdeploy.support.errors import KdeployError


@pytest.fixture
def shell(sshd, pool):
    """A plain shell stands where the helper container would."""
    shell = RootShell("n1", pool.connection(sshd.target()), "exec sh #", "/no.sock", ["helper"], 60)
    yield shell
    shell.close()


@pytest.mark.parametrize("length", [0, 100, 300_000])
def test_a_script_of_any_length_arrives_unchanged(shell, length):
    text = "".join(random.Random(1).choices("'\"\\$`é\n a", k=length))
    output = shell.run(f"printf %s {shlex.quote(text)} | sha256sum")
    assert output.split()[0] == hashlib.sha256(text.encode()).hexdigest()


def test_a_failed_script_says_why_and_the_next_one_runs(shell):
    with pytest.raises(KdeployError, match="no room"):
        shell.run("echo no room >&2; false; echo reached")
    assert shell.run("") == ""
    assert shell.run("echo next") == "next\n"
