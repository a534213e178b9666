"""`exec` and `status` on hosts that are no cluster yet."""

import signal

import pytest

from tests.lab.harness import eventually
from tests.lab.sharing import shared_lab
from tests.lab.workloads import failed, refused, up

pytestmark = pytest.mark.long


@shared_lab
def lab(boot):
    """n1 has Docker and a user without sudo. n2 has no Docker, and a user with sudo."""
    lab = boot(nodes=1, bare=1)
    with lab.edit() as config:
        config["nodes"] = [lab.node("n1"), lab.node("n2") | {"user": lab.sudo_user}]
        config["timeouts"] = {"ssh": 4}
    return lab


def test_status_says_that_there_is_no_cluster(lab):
    assert refused(lab, "status")["code"] == "no_cluster"
    assert not list(lab.directory.glob("*.kdstate*"))


def test_root_comes_from_sudo_or_from_docker(lab):
    script = "echo $(id -un) ${SUDO_USER:-none} $PWD"
    assert sorted(lab.kdeploy("exec", "--root", "--", "sh", "-c", script).stdout.splitlines()) == [
        "n1 | root none /",
        f"n2 | root {lab.sudo_user} /",
    ]


def test_a_user_with_neither_sudo_nor_docker_is_told_so(lab):
    lab.sh("n1", f"gpasswd -d {lab.user} docker")
    try:
        first, second = lab.kdeploy("exec", "-o", "json", "--root", "--", "true", check=False).json["hosts"]
    finally:
        lab.sh("n1", f"gpasswd -a {lab.user} docker")
    assert (first["error"]["code"], second["exit_code"]) == ("no_root", 0)


def test_an_interrupt_ends_a_root_command_that_ignores_sigterm(lab):
    def count_running():
        return sum(
            not lab.sh(name, "pgrep -xf 'sleep 4321'", check=False).returncode for name in ("n1", "n2")
        )

    with lab.spawn("exec", "--root", "--", "sh", "-c", "trap '' TERM; sleep 4321; :") as running:
        eventually(lambda: count_running() == 2, "the command to start on both hosts", 60)
        running.send_signal(signal.SIGINT)
        assert running.wait() == 130
    eventually(lambda: count_running() == 0, "the command to end", 30)
    eventually(lambda: not lab.sh("n1", "docker ps -aq").stdout, "the helper containers to go", 30)


def test_a_host_that_is_cut_off_stops_no_other_and_hides_whether_there_is_a_cluster(lab):
    lab.cut("n1")
    try:
        first, second = lab.kdeploy("exec", "-o", "json", "--", "uname", "-n", check=False).json["hosts"]
        error = failed(lab, "status")["error"]
    finally:
        lab.heal("n1")
    assert (first["error"]["code"], second["stdout"]) == ("ssh_unreachable", "n2\n")
    assert error["code"] == "ssh_unreachable" and "health is not known" in error["message"]


@pytest.mark.spoils
def test_exec_reaches_a_host_that_is_listed_but_no_node_and_a_node_that_is_no_longer_listed(lab):
    with lab.edit() as config:
        newcomer = config["nodes"].pop()
    up(lab)
    with lab.edit() as config:
        config["nodes"] = [newcomer | {"pool": "new"}]
        config["pools"] = {"new": {}}
    assert sorted(lab.kdeploy("exec", "--", "uname", "-n").stdout.splitlines()) == ["n1 | n1", "n2 | n2"]
    assert lab.kdeploy("exec", "--limit=new", "--", "uname", "-n").stdout == "n2 | n2\n"
