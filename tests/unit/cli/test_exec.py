"""`exec`, through the real command and real sshd, before there is any state."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from kdeploy import Cluster, InputError
from kdeploy.features.maintenance import execute
from kdeploy.support import parallel
from tests.unit.cli.test_contract import run
from tests.unit.clients.ssh.conftest import home, keys, serve, start_sshd  # noqa: F401
from tests.unit.clients.ssh.sshd import USER, Cable, free_port, wait_until

AWKWARD = [
    "it's",
    '"$(id)"',
    "`id`",
    "$HOME",
    "*",
    "~",
    "a b",
    "",
    "\\n",
    "!!",
    "100%",
    "é\n#",
    "-q",
    "--",
    "-o",
]


def write_cluster(folder, key, ports, **settings):
    """Write a file with nodes n1, n2 and so on. All but the first are in the pool `web`."""
    nodes = [
        {"address": "127.0.0.1", "port": port, "user": USER, "hostname_override": f"n{number}"}
        | {"internal_address": f"192.0.2.{number}"}
        | (
            {"role": ["worker"], "pool": "web"}
            if number > 1
            else {"role": ["etcd", "controlplane", "worker"]}
        )
        for number, port in enumerate(ports, 1)
    ]
    config = {"nodes": nodes, "ssh_key_path": str(key), "pools": {"web": {}} if ports[1:] else {}, **settings}
    (folder / "cluster.yml").write_text(json.dumps(config))


@pytest.fixture
def hosts(start_sshd, tmp_path):  # noqa: F811
    """Starts an sshd for each node, on which `whoami` prints the node's name."""

    def start(count, *options, dead=0, **settings):
        servers = [start_sshd(*options) for _ in range(count)]
        for number, server in enumerate(servers, 1):
            server.install("whoami", f"echo n{number}")
        ports = [*(server.port for server in servers), *(free_port() for _ in range(dead))]
        write_cluster(tmp_path, servers[0].key, ports, **settings)
        return servers

    return start


@pytest.fixture
def cluster(tmp_path):
    return Cluster(tmp_path / "cluster.yml")


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(int(pid))], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


@pytest.mark.parametrize("shell", ["sh", "bash", "tcsh", "fish", "zsh"])
def test_the_words_stay_text_in_any_login_shell(hosts, tmp_path, shell):
    if not (path := shutil.which(shell)):
        pytest.skip(f"{shell} is not installed")
    hosts(1, f'ForceCommand printf noise; printf noise >&2; exec {path} -c "$SSH_ORIGINAL_COMMAND"')
    [host] = json.loads(run(tmp_path, "exec", "-o", "json", "--", "printf", "<%s>", *AWKWARD).stdout)["hosts"]
    assert (host["stdout"], host["stderr"]) == ("".join(f"<{word}>" for word in AWKWARD), "")


def test_the_words_stay_text_through_sudo(hosts, cluster):
    [server] = hosts(1)
    server.install("id", "echo 1000")
    server.install("sudo", 'shift; VIA=sudo exec "$@"')
    [host] = cluster.exec("sh", "-c", 'printf "<%s>" "$VIA" "$@"', "sh", *AWKWARD, root=True).hosts
    assert host.stdout == "".join(f"<{word}>" for word in ("sudo", *AWKWARD))


def test_each_host_has_its_output_and_code_and_a_dead_one_stops_no_other(hosts, tmp_path):
    hosts(2, dead=1)
    words = ("--", "sh", "-c", 'whoami; echo oops >&2; [ "$(whoami)" = n1 ] || exit 7')
    result = run(tmp_path, "exec", *words)
    assert (result.returncode, sorted(result.stdout.splitlines())) == (1, ["n1 | n1", "n2 | n2"])
    assert {"n1 | oops", "n1: exit code 0", "n2: exit code 7"} <= set(result.stderr.splitlines())
    assert "failed on 2 of 3 hosts:\n  n2: exit code 7\n  n3: " in result.stderr

    document = json.loads(run(tmp_path, "exec", "-o", "json", *words).stdout)
    assert [(h["node"], h["exit_code"], h["stdout"]) for h in document["hosts"]] == [
        ("n1", 0, "n1\n"),
        ("n2", 7, "n2\n"),
        ("n3", None, ""),
    ]
    assert document["error"]["code"] == "command_failed"
    assert document["hosts"][2]["error"]["code"] == "ssh_unreachable"
    assert not list(tmp_path.glob("*.kdstate*"))


def test_a_limit_takes_names_addresses_and_pools(hosts, cluster):
    servers = hosts(3)

    def reached(limit):
        return [host.stdout.strip() for host in cluster.exec("whoami", limit=limit).hosts]

    assert reached("web") == ["n2", "n3"]
    assert reached([f"127.0.0.1:{servers[2].port},n1", "192.0.2.1"]) == ["n3", "n1"]
    for limit in ("n1,n9", "", []):
        with pytest.raises(InputError):
            reached(limit)


@pytest.mark.parametrize(
    "words",
    [
        ("touch", "-d", "ran"),
        ("touch", "--", "ran"),
        ("--", "--root", "true"),
        ("--", ""),
        ("--timeout=0", "--", "id"),
    ],
)
def test_a_command_line_that_may_not_mean_what_it_says_reaches_no_host(hosts, tmp_path, words):
    [server] = hosts(1)
    assert run(tmp_path, "exec", *words).returncode == 2
    assert "Accepted" not in server.log


def test_hosts_work_at_once_but_no_more_than_concurrency(hosts, cluster, tmp_path):
    hosts(3, concurrency=2)
    (busy := tmp_path / "busy").mkdir()
    # n1 and n2 each wait for the other to start. n3 can start only once one of them has ended.
    script = (
        'cd "$1"; touch $(whoami); until [ -e n1 -a -e n2 ]; do sleep 0.05; done; ls; touch $(whoami).ended'
    )
    result = cluster.exec("sh", "-c", script, "sh", str(busy), timeout=60)
    assert result.ok and ".ended" in result.hosts[2].stdout


def test_a_missing_program_a_signal_and_reading_input_end_as_in_a_shell(hosts, cluster):
    hosts(1)
    commands = [("no-such-program",), ("true; true",), ("sh", "-c", "kill -9 $$"), ("cat",)]
    assert [cluster.exec(*words, timeout=60).hosts[0].exit_code for words in commands] == [127, 127, 137, 0]


def test_output_that_is_not_text_is_shown_safely(hosts, tmp_path):
    hosts(1)
    words = ("--", "printf", r"a\377\033[2J\rb\r\nlast")
    assert run(tmp_path, "exec", *words).stdout == "n1 | a\ufffd\\x1b[2J\\x0db\nn1 | last\n"
    [host] = json.loads(run(tmp_path, "exec", "-o", "json", *words).stdout)["hosts"]
    assert host["stdout"] == "a\ufffd\x1b[2J\rb\r\nlast"


@pytest.mark.parametrize(("name", "descriptor"), [("stdout", 1), ("stderr", 2)])
def test_only_the_end_of_a_long_output_is_kept(hosts, cluster, name, descriptor):
    hosts(1)
    [host] = cluster.exec("sh", "-c", f"exec >&{descriptor}; head -c 5000000 /dev/zero; echo end").hosts
    text = getattr(host, name)
    assert (host.exit_code, host.truncated, len(text), text[-4:]) == (0, True, 1_000_000, "end\n")


def test_many_hosts_share_the_memory_for_output(hosts, cluster, monkeypatch):
    hosts(2)
    monkeypatch.setattr(execute, "_MOST_BYTES_IN_ALL", 8)
    assert [(h.stdout, h.truncated) for h in cluster.exec("printf", "abcd").hosts] == [("abcd", False)] * 2
    assert [(h.stdout, h.truncated) for h in cluster.exec("printf", "abcde").hosts] == [("bcde", True)] * 2


def test_a_timeout_ends_the_command_and_its_children_and_keeps_the_output(hosts, cluster):
    hosts(1)
    script = "trap 'echo terminated; exit' TERM; sleep 600 & echo $!; wait"
    [host] = cluster.exec("sh", "-c", script, timeout=2).hosts
    child, last_word = host.stdout.split()
    assert (host.exit_code, host.error.code, last_word) == (None, "timeout", "terminated")
    wait_until(lambda: not is_running(child))


def test_a_timeout_ends_a_command_that_never_stops_printing(hosts, cluster):
    hosts(1)
    [host] = cluster.exec("yes", timeout=1).hosts
    assert host.error.code == "timeout" and host.stdout.startswith(("y\n", "\ny"))


def test_what_a_finished_command_left_in_the_background_goes_on(hosts, cluster, tmp_path):
    hosts(1)
    go, done = tmp_path / "go", tmp_path / "done"
    script = '(until [ -e "$1" ]; do sleep 0.05; done; touch "$2") >/dev/null 2>&1 &'
    assert cluster.exec("sh", "-c", script, "sh", str(go), str(done)).ok
    go.touch()
    wait_until(done.exists)


def test_a_lost_connection_is_no_success_and_the_command_is_not_run_again(hosts, serve, cluster, tmp_path):  # noqa: F811
    [server], runs = hosts(1), tmp_path / "runs"
    cable = serve(Cable(server.port))
    write_cluster(tmp_path, server.key, [cable.port])
    running = parallel.started(lambda: cluster.exec("sh", "-c", 'echo $$ >>"$1"; sleep 600', "sh", str(runs)))
    wait_until(lambda: runs.exists() and runs.read_text())
    cable.cut()
    [host] = running.result().hosts
    assert (host.exit_code, host.error.code) == (None, "ssh_dropped")
    [pid] = runs.read_text().split()
    wait_until(lambda: not is_running(pid))


def test_an_interrupt_ends_the_command_starts_no_other_and_reports_those_that_finished(hosts, tmp_path):
    servers, pid_file = hosts(3, concurrency=1), tmp_path / "pid"
    script = '[ "$(whoami)" = n1 ] || { echo $$ >"$1"; sleep 600; }'
    command = [
        sys.executable,
        "-m",
        "kdeploy",
        "exec",
        "-o",
        "json",
        "--",
        "sh",
        "-c",
        script,
        "sh",
        pid_file,
    ]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as running:
        wait_until(lambda: pid_file.exists() and pid_file.read_text())
        running.send_signal(signal.SIGINT)
        document = json.load(running.stdout)
    assert (running.returncode, [host["node"] for host in document["hosts"]]) == (130, ["n1"])
    wait_until(lambda: not is_running(pid_file.read_text()))
    assert "Accepted" not in servers[2].log


def test_a_reader_that_leaves_early_does_not_keep_the_command_from_other_hosts(hosts, tmp_path):
    hosts(2, concurrency=1)
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "kdeploy", "exec", "--", "sh", "-c", "touch ~/ran; whoami"]
    result = subprocess.run(command, cwd=tmp_path, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert len(list(tmp_path.glob("sshd*/ran"))) == 2
    assert "fault in kdeploy" not in result.stderr and "Traceback" not in result.stderr
