"""No wrong clock costs access or data."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from kdeploy.features.rotation import new_keys
from kdeploy.model.observed import Facts, HostSeen, Identity
from kdeploy.observe.api import is_held
from kdeploy.plan import clocks
from kdeploy.state import store
from kdeploy.support.errors import RefusedError
from tests.unit.plan.world import World, config_for

HOUR = 3600
CONFIG = config_for({"n1": "ecw", "n2": "w", "n3": "w"})


def host(ahead):
    return HostSeen(Facts("192.0.2.1", Identity("c", "h")), clock_ahead=ahead)


@pytest.fixture(scope="module")
def state():
    world = World()
    world.converge(CONFIG)
    return world.state


@pytest.mark.parametrize("offsets", [(), (600, -600, 0), (0, 5 * HOUR), (0, 0, -900 * HOUR)])
def test_a_small_error_or_one_hosts_is_not_this_machines(offsets):
    clocks.check_own_clock(list(map(host, offsets)))
    with pytest.raises(RefusedError, match=r"5\.0 hours ahead of"):
        clocks.check_own_clock([*map(host, offsets), *[host(-5 * HOUR)] * 5])


@pytest.mark.parametrize(
    ("late", "renewed", "is_refused"), [("n2", "n1", True), ("n1", "n2", True), ("n2", "n3", False)]
)
def test_no_certificate_is_issued_that_a_late_host_would_reject(state, late, renewed, is_refused):
    fresh = {r.name: r for r in new_keys.with_new_certificates(CONFIG, state, {"kubelet"}).nodes}
    planned = state.but(nodes=tuple(fresh[r.name] if r.name == renewed else r for r in state.nodes))
    hosts = {record.name: host(-5 * HOUR * (record.name == late)) for record in state.nodes}
    clocks.check_new_certificates(state, state, hosts)
    if is_refused:
        with pytest.raises(RefusedError, match=f"{late}: its clock is 5.0 hours behind"):
            clocks.check_new_certificates(state, planned, hosts)
    else:
        clocks.check_new_certificates(state, planned, hosts)
    clocks.check_new_certificates(state, planned, hosts | {late: replace(hosts[late], clock_ahead=5 * HOUR)})


@pytest.mark.parametrize(
    ("holder_ahead", "written_ago", "held"), [(-5 * HOUR, 5, True), (5 * HOUR, 50, False)]
)
def test_a_nodes_clock_makes_it_neither_dead_nor_alive(holder_ahead, written_ago, held):
    now = datetime.now(UTC)
    written = now - timedelta(seconds=written_ago)
    spec = {"renewTime": (written + timedelta(seconds=holder_ahead)).isoformat(), "leaseDurationSeconds": 40}
    lease = {"metadata": {"managedFields": [{"time": f"{written:%Y-%m-%dT%H:%M:%SZ}"}]}, "spec": spec}
    assert is_held(lease, SimpleNamespace(server_time=now)) == held


def test_copies_from_a_wrong_clock_do_not_push_newer_ones_out_of_the_history(state, tmp_path, monkeypatch):
    kept = store.Store(tmp_path / "cluster.kdstate", None)
    with monkeypatch.context() as patch:
        patch.setattr(store, "_now", lambda: datetime(2200, 1, 1, tzinfo=UTC))
        for _ in range(store.KEPT_GENERATIONS + 1):
            kept.save(state, "up")
    last = kept.content
    kept.save(state, "up")
    assert max(kept.history.iterdir()).read_bytes() == last
