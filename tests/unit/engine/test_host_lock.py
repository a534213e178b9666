"""The hosts' lock, with its real scripts run on folders that stand for hosts."""

import os
import subprocess
import time
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from kdeploy.clients.ssh import CommandResult
from kdeploy.desired.layout import RUN_DIR
from kdeploy.engine.host_lock import EXPIRY, clear, host_lock, ssh_user_owns_lock
from kdeploy.state.lock import local_lock
from kdeploy.steps.control import Control
from kdeploy.support.errors import RefusedError
from tests.unit.plan.world import config_for


def host_in(folder):
    def run(command, stdin=b"", timeout=None):
        script = (stdin.decode() or command).replace(RUN_DIR, str(folder))
        done = subprocess.run(["sh", "-ec", script], capture_output=True)
        return CommandResult(done.returncode, done.stdout, done.stderr.decode())

    def run_as_root(script):
        result = run(script)
        assert not result.status, result.stderr
        return result.stdout.decode()

    root = Mock(run=Mock(side_effect=run_as_root))
    ssh = SimpleNamespace(run=run, host_key=folder.name)
    return SimpleNamespace(name=folder.name, lock=folder / "lock", timeout=5, root=root, ssh=ssh)


@pytest.fixture
def hosts(tmp_path):
    return [host_in(tmp_path / name) for name in ("n1", "n2")]


@pytest.fixture
def holding(tmp_path):
    @contextmanager
    def hold(who, hosts, as_user=()):
        with (
            local_lock(tmp_path / f"{who}.kdstate", who, 0) as holder,
            host_lock(hosts, holder, 0, Control(config_for({"n1": "ecw"}), print), as_user),
        ):
            yield

    return hold


def test_one_shared_host_keeps_a_second_run_out_and_that_run_keeps_nothing(hosts, holding):
    with holding("first", hosts[1:]):
        with pytest.raises(RefusedError, match="first") as refusal, holding("second", hosts):
            pass
        assert (refusal.value.code, refusal.value.node) == ("locked", "n2")
        assert [bool(host.lock.read_text()) for host in hosts] == [False, True]
    with holding("second", hosts):
        assert all("second" in host.lock.read_text() for host in hosts)


def test_a_lock_that_a_run_has_left_is_taken_without_root_and_keeps_everyone_out(hosts, holding):
    assert not any(map(ssh_user_owns_lock, hosts))
    with holding("first", hosts), pytest.raises(RefusedError, match="first"), holding("second", hosts, hosts):
        pass
    assert all(map(ssh_user_owns_lock, hosts))
    for host in hosts:
        host.root.reset_mock()
    with holding("second", hosts, as_user=hosts):
        assert not any(host.root.run.called for host in hosts)
        with pytest.raises(RefusedError, match="second"), holding("third", hosts):
            pass


def test_only_an_expired_lock_is_taken_and_its_old_holder_cannot_release_the_new_one(hosts, holding):
    def age(seconds):
        os.utime(hosts[0].lock, (time.time() - seconds,) * 2)

    first = holding("first", hosts[:1])
    first.__enter__()
    age(EXPIRY - 10)
    with pytest.raises(RefusedError), holding("second", hosts[:1]):
        pass
    age(EXPIRY + 1)
    with holding("second", hosts[:1]):
        first.__exit__(None, None, None)
        assert "second" in hosts[0].lock.read_text()


def test_a_lock_that_cannot_be_read_still_holds_until_it_is_cleared(hosts, holding):
    hosts[0].lock.parent.mkdir()
    hosts[0].lock.write_text("a later format")
    with pytest.raises(RefusedError, match="another version"), holding("first", hosts):
        pass
    assert clear(hosts[0])
    with holding("first", hosts):
        assert clear(hosts[1]).writer.command == "first"
