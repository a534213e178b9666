"""Waiting for hosts, against real sshd on loopback. A script in place of `systemctl` says how far each has booted."""

import json
import shutil

import pytest

from kdeploy import Cluster, InputError, KdeployError, RefusedError
from kdeploy.desired import layout
from kdeploy.engine.session import reading
from kdeploy.features.hosts import host_watch
from kdeploy.features.hosts.arrivals import Arrivals
from kdeploy.features.hosts.intake import Readiness, make_ready
from kdeploy.model.events import Waiting
from tests.unit.cli.test_contract import folder, run  # noqa: F401
from tests.unit.clients.ssh.conftest import home, keys, start_sshd  # noqa: F401
from tests.unit.clients.ssh.sshd import USER, TcpServer, free_port, public

PATIENCE = 60


class Site:
    """A cluster file whose hosts are ports on loopback, and the sshd that can be started on each."""

    def __init__(self, directory, key_folder, start):
        self.keys, self._start, self._directory = key_folder, start, directory
        self.ports = {"n1": free_port(), "n2": free_port()}
        self.jobs, self.boot = directory / "jobs", directory / "boot"
        self.jobs.write_text("")
        self.boot.write_text("1")
        self.conditions, self.reactions, self._servers = [], {}, {}
        (directory / "bin").mkdir()
        for tool in ("awk", "cat"):
            (directory / "bin" / tool).symlink_to(shutil.which(tool))
        script = f"#!/bin/sh\ncase $1 in list-jobs) cat {self.jobs} ;; show) cat {self.boot} ;; esac\n"
        (directory / "bin/systemctl").write_text(script)
        (directory / "bin/systemctl").chmod(0o755)

    def start(self, name="n1", host_key="ed25519"):
        if name in self._servers:
            self._servers[name].stop()
        listen = f"ListenAddress 127.0.0.1:{self.ports[name]}"
        self._servers[name] = self._start(listen, f"HostKey {self.keys / host_key}")
        return self._servers[name]

    def options(self, timeouts=None, **settings):
        nodes = [
            {"address": "127.0.0.1", "port": port, "hostname_override": name, "user": USER}
            | {"internal_address": f"192.0.2.{name[1]}", "ssh_key_path": str(self.keys / "client")}
            | {"role": ["etcd", "controlplane"] if name == "n1" else ["worker"], **settings}
            for name, port in self.ports.items()
        ]
        config = {"nodes": nodes, "timeouts": timeouts or {}}
        return Cluster(self._directory / "cluster.yml", config=config, on_event=self._react)._options()

    def wait_for_n1(self, seconds=PATIENCE, **settings):
        return make_ready(self.options(**settings), ["n1"], Readiness(seconds), "up")[0]

    def _react(self, event):
        if isinstance(event, Waiting) and event.condition not in self.conditions:
            self.conditions.append(event.condition)
            self.reactions.get(event.condition, lambda: None)()


@pytest.fixture
def site(tmp_path, keys, start_sshd, monkeypatch):  # noqa: F811
    monkeypatch.setattr(layout, "HOST_PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(host_watch, "_PAUSE_AFTER_REFUSAL", 0.1)
    return Site(tmp_path, keys, start_sshd)


def test_each_condition_is_named_in_turn(site):
    site.jobs.write_text("1 cloud-final.service start running\n")
    started = []
    site.reactions = {
        "sshd": lambda: started.append(site.start()),
        "its SSH login": lambda: started[0].authorize(site.keys / "other"),
        "cloud-init": lambda: site.jobs.write_text(""),
    }
    site.wait_for_n1(ssh_key_path=str(site.keys / "other"))
    assert site.conditions == ["sshd", "its SSH login", "cloud-init"]


def test_a_wait_that_runs_out_gives_the_last_error(site):
    site.jobs.write_text("1 cloud-final.service start running\n")
    site.start()
    with pytest.raises(KdeployError, match=r"for cloud-init: cloud-final\.service has not") as caught:
        make_ready(site.options(), ["n1", "n2"], Readiness(0.1), "up")
    assert (caught.value.code, caught.value.result.failed_nodes) == ("host_not_ready", ("n1", "n2"))
    assert "Also n2: waited 0.1 s for sshd: 127.0.0.1:" in caught.value.message


def test_the_key_that_a_host_has_once_it_has_started_is_the_one_that_it_is_held_to(site):
    site.jobs.write_text("1 cloud-final.service start running\n")
    site.start(host_key="authority")
    site.reactions = {"cloud-init": lambda: (site.start(host_key="ed25519"), site.jobs.write_text(""))}
    options = site.wait_for_n1()
    assert options.host_keys == {"n1": public(site.keys / "ed25519")}

    site.start(host_key="authority")
    with reading(options, "up") as session, pytest.raises(RefusedError, match="key has changed"):
        session.pool.host(options.config.nodes[0]).ssh.open()


def test_a_named_host_key_is_waited_for_and_no_other_is_logged_in_to(site):
    first = site.start(host_key="authority")
    named = public(site.keys / "ed25519")
    with pytest.raises(KdeployError, match="for its host key") as caught:
        site.wait_for_n1(0.1, host_key=named)
    assert caught.value.code == "host_key_changed"

    site.conditions, site.reactions = [], {"its host key": site.start}
    assert site.wait_for_n1(host_key=named).host_keys == {"n1": named}
    assert "Accepted" not in first.log


def test_a_key_that_contradicts_known_hosts_ends_the_wait(site, home):  # noqa: F811
    (home / ".ssh/known_hosts").write_text(f"[127.0.0.1]:{site.ports['n1']} {public(site.keys / 'other')}\n")
    site.start()
    with pytest.raises(RefusedError, match="key has changed"):
        site.wait_for_n1()
    assert site.conditions == []


def test_a_silent_host_does_not_hold_up_the_others_for_its_whole_timeout(site):
    site.ports["n2"] = TcpServer(lambda _: None).port
    site.start()
    options = site.options(timeouts={"ssh": 8})
    with reading(options, "up") as session, Arrivals(session, options.config.nodes, PATIENCE) as arrivals:
        arrived, failed = arrivals.take(required=["n1"])
        assert ([entry.name for entry in arrived], failed) == (["n1"], {})
        assert arrivals.pending["n2"].message == "still waiting for sshd: 127.0.0.1 has not answered yet"


def test_a_host_is_waited_for_again_after_a_reboot_and_has_to_keep_its_key(site):
    site.start()
    options = site.options()
    with reading(options, "up") as session, Arrivals(session, options.config.nodes[:1], PATIENCE) as arrivals:
        arrivals.take()
        assert arrivals.watch_again_if_rebooted(["n1"]) == set()
        site.boot.write_text("2")
        assert arrivals.watch_again_if_rebooted(["n1"]) == {"n1"}
        assert [entry.name for entry in arrivals.take()[0]] == ["n1"]

        site.start(host_key="authority")
        arrivals.watch_again_if_rebooted(["n1"])
        with pytest.raises(RefusedError, match="run the command again"):
            arrivals.take()


@pytest.mark.parametrize("wait", [(), ("--wait-for-hosts", "0.2s")], ids=["at once", "waiting"])
@pytest.mark.parametrize("command", ["check", "prepare", "up", "up --prepare"])
def test_a_host_that_is_down_has_one_code(folder, command, wait):  # noqa: F811
    result = run(folder, *command.split(), *wait, "-o", "json")
    error = json.loads(result.stdout)["error"]
    assert (result.returncode, error["code"], error["node"]) == (1, "ssh_unreachable", "n1")
    assert "refused the connection" in error["message"]
    assert ("waited 0.2 s for sshd" in error["message"]) == bool(wait)


def test_check_still_reports_a_host_that_is_down_as_a_finding(folder):  # noqa: F811
    [finding] = Cluster(folder / "cluster.yml").check(wait_for_hosts=0.1).findings
    assert (finding.check, finding.node, finding.code) == ("ssh", "n1", "ssh_unreachable")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"firewall": True}, "--firewall has no effect without --prepare"),
        ({"system_packages": True}, "--system-packages has no effect"),
        ({"prepare": True, "docker_repository": "nowhere"}, "not the URL of a package repository"),
        ({"prepare": True, "init": True}, "cannot use it with --prepare"),
        ({"prepare": True, "plan": "saved.json"}, "cannot use it with --prepare"),
        ({"wait_for_hosts": -1}, "cannot wait"),
    ],
)
def test_options_that_would_be_ignored_are_refused(folder, arguments, complaint):  # noqa: F811
    with pytest.raises(InputError, match=complaint):
        Cluster(folder / "cluster.yml").up(**arguments)


def test_what_up_would_plainly_refuse_is_refused_before_any_wait(folder):  # noqa: F811
    events = []
    cluster = Cluster(folder / "cluster.yml", on_event=events.append)
    with pytest.raises(RefusedError, match="--limit is not safe"):
        cluster.up(prepare=True, wait_for_hosts=PATIENCE, limit="n1")
    (folder / "cluster.rkestate").write_text("{}")
    with pytest.raises(RefusedError, match="import-rke"):
        cluster.up(prepare=True, wait_for_hosts=PATIENCE)
    assert not any(isinstance(event, Waiting) for event in events)
