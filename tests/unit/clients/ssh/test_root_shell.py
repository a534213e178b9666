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


@pytest.fixture
def borrowing(sshd, pool):
    """Here $WHERE is docker's command: `exec` for the kubelet's container, and `run` for a helper."""
    docker = """exec sh -c 'WHERE=$1 exec sh' docker"""
    shell = RootShell("n1", pool.connection(sshd.target()), docker, "/no.sock", ["helper"], 60)
    shell.may_use_kubelet = True
    yield shell
    shell.close()


def test_only_a_repeatable_script_borrows_and_only_until_a_helper_runs(borrowing):
    places = [borrowing.run("echo $WHERE", repeatable=repeatable) for repeatable in (True, True, False, True)]
    assert "".join(places).split() == ["exec", "exec", "run", "run"]


def test_the_shell_in_the_kubelets_container_serves_the_next_script_and_is_no_helper(borrowing):
    assert borrowing.run("echo $$", repeatable=True) == borrowing.run("echo $$", repeatable=True)
    assert not borrowing.has_helper


def test_a_kubelet_that_is_not_ours_runs_no_script(borrowing):
    borrowing.may_use_kubelet = False
    assert borrowing.run("echo $WHERE", repeatable=True) == "run\n"


def test_a_script_that_the_kubelets_end_cuts_short_runs_again_in_a_helper(borrowing):
    assert borrowing.run("[ $WHERE = run ] || { kill -9 $$; exit; }; echo $WHERE", repeatable=True) == "run\n"
    assert not borrowing.may_use_kubelet
