"""`init` asks for names, takes a wrong answer back at once, and names a next command that works."""

import os
import pty
import re
import select
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from kdeploy.cli.app import app
from kdeploy.config import load
from kdeploy.pki.certificates import new_key

ALL = ["controlplane", "etcd", "worker"]
NO_SETTINGS = [("SSH private key", ""), ("Bastion", ""), ("Load balancer", ""), ("Kubernetes version", "")]
CTRL_D = "\x04"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "shop").mkdir()
    monkeypatch.chdir(tmp_path / "shop")
    for name in ("KDEPLOY_CONFIG", "RKE_CONFIG"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    return lambda line: CliRunner().invoke(app, shlex.split(line))


def converse(flags, *turns):
    """Run `init` on a pseudo-terminal. Each turn is words to wait for, and the line to type at their prompt."""
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "kdeploy", "init", *flags.split()]
    process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)

    def read(so_far):
        assert select.select([ours], [], [], 60)[0], f"init has gone silent after:\n{so_far}"
        try:
            return os.read(ours, 4096).decode()
        except OSError:  # how Linux says that the other side has closed
            return ""

    try:
        for words, answer in turns:
            screen = ""
            while not (words in screen and screen.endswith(": ")):
                text = read(screen)
                assert text, f"init ended before {words!r}:\n{screen}"
                screen += text
            os.write(ours, (answer if answer == CTRL_D else f"{answer}\n").encode())
        screen = ""
        while text := read(screen):
            screen += text
        return process.wait(), screen
    finally:
        process.kill()
        process.wait()
        os.close(ours)


def host(number, address, name="", roles=""):
    return [(f"Host {number}", address), ("Name", name), ("Roles", roles), ("other nodes", "")]


def nodes(path="cluster.yml"):
    return [(node.name, sorted(node.roles)) for node in load(path, strict=True)[0].nodes]


def test_init_asks_for_the_clusters_name_and_each_nodes():
    status, screen = converse(
        "",
        ("Name of the cluster, as kubectl shows it [shop]", ""),
        ("name cannot change", "192.0.2.1"),
        ("Name [node-1]", "Alpha"),
        ("Roles", ""),
        ("other nodes", "10.0.0.1"),
        *host(2, "db.example.com"),
        *host(3, "192.0.2.3"),
        *host(4, "192.0.2.4"),
        ("Host 5", ""),
        ("SSH user", "ops"),
        *NO_SETTINGS,
    )
    assert status == 0 and "then run `kdeploy up --prepare`" in screen
    assert nodes() == [("alpha", ALL), ("db", ALL), ("node-3", ALL), ("node-4", ["worker"])]
    config, _ = load("cluster.yml")
    assert (config.cluster_name, config.nodes[0].internal_address) == ("shop", "10.0.0.1")


def test_no_wrong_answer_costs_the_earlier_ones():
    Path("empty").touch()
    Path("key").write_text(new_key("ecdsa"))
    status, screen = converse(
        "--cluster-name prod --config prod/cluster.yml",
        ("Host 1", ""),
        ("at least one host", "a b"),
        ("must be an IP address", "ops@192.0.2.1"),
        ("Name", "web_1"),
        ("cannot be a node's name", "web"),
        ("Roles", "boss"),
        ("is not a role", "worker"),
        ("other nodes", ""),
        ("Host 2", "192.0.2.1:22"),
        ("That host is already listed as web", "ops@[2001:db8::2]=worker"),
        ("Name", "WEB"),
        ("Another node is called web", "six"),
        ("Roles [worker]", ""),
        ("other nodes", ""),
        ("give an IPv4", "192.0.2.1"),
        ("duplicate internal address", "192.0.2.2"),
        ("Host 3", ""),
        ("needs controlplane and etcd", "n"),
        ("Host 3", ""),
        ("Add controlplane and etcd to web?", ""),
        ("SSH private key", "absent"),
        ("There is no file absent", "empty"),
        ("the key is empty", "key"),
        *NO_SETTINGS[1:3],
        ("Kubernetes version", "1.2"),
        ("Kubernetes version", "1.33"),
    )
    assert status == 0, screen
    assert nodes("prod/cluster.yml") == [("web", ALL), ("six", ["worker"])]
    config, _ = load("prod/cluster.yml")
    assert (config.ssh_key_path, config.kubernetes_version) == (Path("key").absolute(), "1.33")


@pytest.mark.parametrize("flag", ["--version 1.2", "--network weave", "--user a/b"])
def test_a_wrong_flag_is_refused_before_the_first_question(flag):
    status, screen = converse(flag)
    assert status == 2 and "Host 1" not in screen


def test_giving_up_writes_nothing():
    status, screen = converse("", ("Name of the cluster", ""), ("Host 1", CTRL_D))
    assert status != 0 and "interrupted" in screen and not Path("cluster.yml").exists()


def test_an_empty_answer_does_not_rename_a_cluster_that_exists():
    Path("cluster.kdstate").touch()
    converse("", ("kubectl shows it: ", ""), *host(1, "ops@a"), ("Host 2", ""), *NO_SETTINGS)
    assert not load("cluster.yml")[0].is_set("cluster_name")


@pytest.mark.parametrize(
    "flags",
    ["--node a --node-name N1 --node b=worker --node-name n2", "--node a --node b=worker --node-name n1,n2"],
)
def test_flags_give_node_names(run, flags):
    assert "--node-name" not in run(f"init {flags}").stderr
    assert nodes() == [("n1", ALL), ("n2", ["worker"])]


def test_without_names_a_node_is_named_after_its_address_and_init_says_so(run):
    assert "--node-name" in run("init --node 192.0.2.1").stderr
    assert nodes() == [("192.0.2.1", ALL)]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--node a --node b --node-name n1", "1 name for 2 nodes"),
        ("--empty --node-name n1", "1 name for 0 nodes"),
        ("--node a --node b --node-name n1,n1", "duplicate node name"),
        ("--node a --node-name n_1", "cannot be a node's name"),
    ],
)
def test_names_that_do_not_fit_the_nodes_are_refused(run, flags, words):
    result = run(f"init {flags}")
    assert result.exit_code == 2 and words in result.stderr and not Path("cluster.yml").exists()


@pytest.mark.parametrize(
    ("flags", "variable", "config"),
    [
        ("", "", []),
        ("--config 'my site/prod.yml'", "", ["--config", "my site/prod.yml"]),
        ("", "prod.yml", []),
        ("--name cluster.yml", "prod.yml", ["--config", "cluster.yml"]),
    ],
)
def test_the_next_command_suits_bare_hosts_and_finds_the_new_file(run, monkeypatch, flags, variable, config):
    monkeypatch.setenv("KDEPLOY_CONFIG", variable)
    [command] = re.findall("`(.*)`", run(f"init --node a {flags}").stdout)
    assert shlex.split(command) == ["kdeploy", "up", "--prepare", *config]
