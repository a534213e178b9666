"""The real `kdeploy up` against a small simulated fleet."""

import sys

import pytest

from benchmarks.fleet.measure import simulation
from benchmarks.fleet.world import CONTROL_PLANE_HOSTS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the hosts need Linux's loopback addresses")

HOSTS, CONCURRENCY = 7, 2


def test_a_fleet_behind_a_bastion_converges_and_grows_within_its_bounds() -> None:
    with simulation(HOSTS + 2, round_trip=0.005, bastion=True, concurrency=CONCURRENCY) as fleet:
        first, second, grown = fleet.up(HOSTS), fleet.up(HOSTS), fleet.up(HOSTS + 1)
        limited, last = fleet.up(HOSTS + 2, only_last=True), fleet.up(HOSTS + 2)

    assert len(first.changed_hosts) == HOSTS
    assert (second.steps, second.changed_hosts) == (0, ())
    assert grown.changed_hosts == (f"n{HOSTS + 1}",)
    assert (limited.changed_hosts, limited.hosts_reached) == ((f"n{HOSTS + 2}",), CONTROL_PLANE_HOSTS + 1)
    assert last.changed_hosts == ()
    for run in (first, second, grown, limited):
        assert 0 < run.workers_at_once <= CONCURRENCY
        assert (run.logins, run.startups) == (1, 1)
