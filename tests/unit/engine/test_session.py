"""What `changing` does to the hosts before a command starts, and how the pool treats a host that fails."""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import MagicMock, Mock

import pytest

from kdeploy.clients.root_shell import NoHelperImageError
from kdeploy.engine import host_pool, session
from kdeploy.engine.run_options import RunOptions
from kdeploy.steps.control import StoppedError
from kdeploy.steps.image_supply import ImageSupply
from kdeploy.support.errors import KdeployError
from tests.unit.plan.world import config_for

ROLES = {"n1": "ec", "n2": "e", "n3": "w"}


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Hosts that lack the helper's image until it is pulled."""
    files = SimpleNamespace(state=tmp_path / "cluster.kdstate")
    site = SimpleNamespace(options=RunOptions(config_for(ROLES), Mock(), files, print), hosts={}, locked=[])
    for name in ROLES:
        host = site.hosts[name] = MagicMock(pulled=False)
        host.name, host.root.open.side_effect = name, NoHelperImageError("no image")

    def pull(_, host, __):
        host.pulled, host.root.open.side_effect = True, None

    @contextmanager
    def lock(hosts, *_):
        site.locked = [host.name for host in hosts]
        try:
            yield
        finally:
            site.aborted_at_release = site.control.aborted.is_set()

    @contextmanager
    def changing(**settings):
        with session.changing(site.options, "up", **settings) as opened:
            site.control = opened.control
            yield opened

    site.changing = changing
    monkeypatch.setattr(host_pool, "Host", lambda name, *_: site.hosts[name])
    monkeypatch.setattr(ImageSupply, "fetch", pull)
    monkeypatch.setattr(session, "host_lock", lock)
    return site


def pulled(site):
    return [name for name, host in site.hosts.items() if host.pulled]


def test_every_host_gets_a_root_shell_and_only_etcd_and_control_plane_hosts_are_locked(site):
    with site.changing():
        assert (pulled(site), site.locked) == (["n1", "n2", "n3"], ["n1", "n2"])


def test_a_host_that_is_down_is_not_locked_and_not_tried_again(site):
    down = site.hosts["n2"].ssh.open
    down.side_effect = failure = KdeployError("no route")
    with site.changing() as opened:
        outcomes = opened.pool.each(lambda entry: entry.name, opened.config.nodes)
    assert (outcomes, site.locked) == (["n1", failure, "n3"], ["n1"])
    assert (failure.node, down.call_count) == ("n2", 1)


@pytest.mark.parametrize("to_observe", [None, lambda opened: opened.config.nodes])
def test_a_first_install_pulls_and_locks_nothing_while_an_etcd_host_is_down(site, to_observe):
    site.hosts["n2"].ssh.open.side_effect = KdeployError("no route")
    with pytest.raises(KdeployError, match="no route"), site.changing(may_create=True, to_observe=to_observe):
        pass
    assert (pulled(site), site.locked) == ([], [])


def test_any_work_on_many_hosts_notices_one_that_hangs(site):
    with session.reading(site.options, "status") as opened:
        hang = KdeployError("no command runs")
        site.hosts["n3"].ssh.noticing_a_hang.return_value.__exit__ = Mock(side_effect=hang)
        opened.pool.each(Mock(), opened.config.nodes)
        assert opened.pool.failures(opened.config.nodes) == [hang]


def test_an_interrupt_stops_the_steps_before_the_lock_is_released(site):
    with pytest.raises(KeyboardInterrupt), site.changing():
        raise KeyboardInterrupt
    assert site.aborted_at_release


def test_an_aborted_run_reports_the_cause(site):
    with pytest.raises(KdeployError, match="lock was lost"), site.changing() as opened:
        opened.control.abort(KdeployError("the lock was lost"))
        raise StoppedError
