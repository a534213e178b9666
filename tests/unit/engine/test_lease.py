"""When a run finds that it no longer holds the hosts' lock."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from kdeploy.engine.host_lock import EXPIRY, Lease
from kdeploy.state.lock import local_lock
from kdeploy.steps.control import Control, StoppedError
from kdeploy.support.errors import TransientError
from tests.unit.plan.world import config_for


def host(reply):
    run = Mock(side_effect=reply) if isinstance(reply, Exception) else Mock(return_value=Mock(stdout=reply))
    return SimpleNamespace(name="n1", ssh=SimpleNamespace(run=run))


@pytest.fixture
def run(tmp_path):
    with local_lock(tmp_path / "cluster.kdstate", "up", 0) as holder:
        run = SimpleNamespace(now=0.0, holder=holder, control=Control(config_for({"n1": "ecw"}), print))
        run.lease = Lease(holder, run.control, lambda: run.now)
        run.control.check_lease = run.lease.check
        run.lease.add(host(b""))
        yield run


def why_it_stopped(run):
    with pytest.raises(StoppedError):
        run.control.require_hold()
    assert run.control.abort_cause.code == "lock_lost"
    return run.control.abort_cause.message


def test_one_host_that_answers_keeps_the_lock(run):
    for run.now in range(10, 10 * EXPIRY, 10):
        run.lease.renew(host(TransientError("no route")))
        run.lease.renew(host(b""))
        run.control.require_hold()
    assert not run.control.aborted.is_set()


def test_a_run_that_slept_until_another_could_start_renews_nothing(run):
    run.now, untouched = EXPIRY - 1, host(b"")
    run.lease.renew(untouched)
    assert "lock expired" in why_it_stopped(run)
    untouched.ssh.run.assert_not_called()


def test_a_run_that_reaches_no_host_stops_before_its_lock_expires(run):
    for run.now in range(1, EXPIRY):
        run.lease.renew(host(TransientError("no route")))
    assert "lock expired" in why_it_stopped(run)


def test_a_lock_that_another_run_has_is_lost(run):
    run.lease.renew(host(b"\n" + run.holder.but(run="other", pid=7).model_dump_json().encode()))
    assert "process 7 took over the cluster lock" in why_it_stopped(run)


def test_a_lock_that_another_run_took_and_released_is_lost(run):
    run.lease.renew(host(b"\n"))
    assert "released by someone else" in why_it_stopped(run)
