"""The life of a jump host's key: pinned by `up`, refused once it changes, and accepted by `trust`."""

import re
import shlex
from dataclasses import replace

import pytest

from kdeploy.clients.ssh import fingerprint
from kdeploy.engine.host_observations import observe_listed
from kdeploy.engine.session import reading
from kdeploy.support.errors import InputError, RefusedError
from tests.unit.clients.ssh.conftest import home, keys, serve, start_sshd  # noqa: F401
from tests.unit.clients.ssh.sshd import USER, Cable, public
from tests.unit.features.history.operator import Operator, address, settings


class Site:
    """A cluster in the model of hosts. Its node's real sshd is behind a jump host that can be rebuilt."""

    def __init__(self, folder, ssh_directory, start, listen):
        self.node, self.gate, self._start = start(), start(), start
        self.known_hosts, self.ssh_config = ssh_directory / "known_hosts", ssh_directory / "config"
        self._cable = Cable(self.gate.port)
        self.port = listen(self._cable).port
        self.operator = Operator(folder)
        self.new_key = public(self.node.key.with_name("other"))

    def create(self, way):
        self.ssh_config.write_text(
            f"HostName 127.0.0.1\nIdentityFile {self.node.key}\nHost gate\n Port {self.port}\n"
            f"Host {address('n1')}\n Port {self.node.port}\n ProxyJump gate\n"
        )
        data = settings({"n1": "ecw"})
        data["nodes"][0]["user"] = USER
        if way == "bastion_host":
            data["bastion_host"] = {"address": "gate", "user": USER}
        self.operator.up(data)

    def log_in(self):
        """Log in to the node as a new run would, and return the jump hosts' keys."""
        with reading(self.operator.cluster._options(), "up") as session:
            target = session.pool.target(session.config.nodes[0])
            session.pool.ssh.connection(replace(target, pinned_key=None)).open()  # the model's key is made up
            return session.pool.bastion_keys()

    def record(self, shown):
        """Save the state that `up` arrives at when the jump hosts show these keys."""
        session = self.operator.session("up")
        session.pool.bastion_keys = lambda: shown
        session.store.save(observe_listed(session).state, "up")

    def rebuild_gate(self):
        self.gate = self._start(f"HostKey {self.node.key.with_name('other')}")
        self._cable.port = self.gate.port

    def follow(self, error):
        name = shlex.split(re.search("`kdeploy trust (.*?)`", error.remedy)[1])[0]
        assert self.operator.cluster.trust(name) == fingerprint(self.new_key)


@pytest.fixture
def site(tmp_path, home, start_sshd, serve):  # noqa: F811
    return Site(tmp_path / "cluster", home / ".ssh", start_sshd, serve)


@pytest.mark.parametrize("way", ["ProxyJump", "bastion_host"])
@pytest.mark.parametrize("is_listed", [False, True])
def test_a_changed_key_stops_the_run_and_the_remedy_cures_it(site, way, is_listed):
    site.create(way)
    old_key = site.gate.host_keys["ed25519"]
    if is_listed:
        site.known_hosts.write_text(f"[127.0.0.1]:{site.port} {old_key}\n")
    site.record(site.log_in())
    name = "gate" if way == "bastion_host" else f"127.0.0.1:{site.port}"
    is_pinned = way == "bastion_host" or not is_listed
    assert site.operator.store.state.bastion_host_keys == ({name: old_key} if is_pinned else {})

    site.rebuild_gate()
    with pytest.raises(RefusedError, match="has changed") as caught:
        site.log_in()
    assert "publickey" not in site.gate.log
    site.follow(caught.value)
    for _ in range(2):
        site.record(site.log_in())
    assert site.operator.store.state.bastion_host_keys == {name: site.new_key}


def test_each_hop_has_its_own_pin_and_can_be_named_by_its_alias(site):
    site.create("ProxyJump")
    first = site.gate
    site.ssh_config.write_text(
        site.ssh_config.read_text().replace("Jump gate", f"Jump first:{first.port},gate")
    )
    site.record(site.log_in())
    site.rebuild_gate()
    with pytest.raises(RefusedError, match="shows the key"):
        site.operator.cluster.trust("gate", fingerprint=fingerprint(first.host_keys["ed25519"]))
    site.operator.cluster.trust("gate", fingerprint=fingerprint(site.new_key))
    site.record(site.log_in())
    assert site.operator.store.state.bastion_host_keys == {
        f"127.0.0.1:{first.port}": first.host_keys["ed25519"],
        f"127.0.0.1:{site.port}": site.new_key,
    }


def test_a_key_that_was_seen_before_the_state_was_fetched_replaces_no_pin(site):
    site.create("ProxyJump")
    site.record(shown := site.log_in())
    site.rebuild_gate()
    with pytest.raises(RefusedError, match=r"jump host .* differs from the one in the state") as caught:
        site.record(dict.fromkeys(shown, site.new_key))
    site.follow(caught.value)
    site.record(dict.fromkeys(shown, site.new_key))


def test_a_name_that_means_a_node_and_another_jump_host_is_refused(site):
    site.create("ProxyJump")
    site.ssh_config.write_text(site.ssh_config.read_text().replace("gate", "n1"))
    with pytest.raises(InputError, match="could mean"):
        site.operator.cluster.trust("n1")


def test_a_run_reports_a_line_that_is_not_honoured_for_a_jump_host(site):
    site.create("ProxyJump")
    site.ssh_config.write_text(f"{site.ssh_config.read_text()}Host gate\n BindInterface eth1\n")
    site.log_in()
    assert [notice for notice in site.operator.notices if "config, line 9: BindInterface" in notice]
