"""Which minor of etcd an `up` runs."""

from types import SimpleNamespace

import pytest

from kdeploy.catalogue import version_in
from kdeploy.engine import etcd_path
from kdeploy.engine.host_observations import HostObservations
from kdeploy.model.observed import ContainerSeen, Facts, HostSeen, Member
from kdeploy.plan.membership import Listing, Membership
from kdeploy.plan.next_state import with_nodes, with_settings
from tests.unit.plan.world import config_for

V2 = {"services": {"etcd": {"extra_args": {"enable-v2": "true"}}}}


@pytest.fixture
def settle(monkeypatch):
    """Call it with each member's version. Returns the series for the run, and the warnings."""

    def call(*running, minor="1.34", recorded="3.5", sick=0, joined=True, **settings):
        config = config_for({f"n{n}": "ecw" for n in (1, 2, 3)}, kubernetes_version=minor, **settings)
        listings = [Listing(entry, HostSeen(Facts(entry.address)), None) for entry in config.nodes]
        state, _ = with_nodes(config, with_settings(config, None), listings)
        nodes = tuple(record.but(joined=joined or record.name != "n3") for record in state.nodes)
        state = state.but(nodes=nodes, etcd_cluster_id="1", etcd_series=recorded)
        seen = {
            record.name: HostSeen(
                Facts(""), containers={"etcd": ContainerSeen(True, "", image=f"etcd:v{version}")}
            )
            for record, version in zip(nodes, running, strict=False)
        }
        members = [Member(str(n), "", "", healthy=n >= sick) for n in range(3)]
        clients = SimpleNamespace(etcd_versions=lambda: list(map(version_in, running)))
        monkeypatch.setattr(HostObservations, "clients", clients)
        monkeypatch.setattr(etcd_path, "read_etcd", lambda *_: SimpleNamespace(members=members))
        warnings = []
        session = SimpleNamespace(config=config, control=SimpleNamespace(warn=warnings.append))
        observations = etcd_path.with_etcd_series(
            session, HostObservations(state, Membership(nodes, (), ()), {}, seen, {}, {})
        )
        return observations.state.etcd_series, " ".join(warnings)

    return call


def test_the_first_releases_etcd_goes_straight_to_3_6_on_1_34_and_stays_on_1_33(settle):
    assert settle(*["3.5.32"] * 3) == ("3.6", "")
    assert settle(*["3.5.32"] * 3, minor="1.33") == ("3.5", "")


@pytest.mark.parametrize(
    ("running", "options", "cause"),
    [
        (["3.5.33", "3.5.33", "3.5.31"], {}, "3.5.32 or later"),
        (["3.5.33"] * 3, {"sick": 1}, "healthy"),
        (["3.5.33"] * 2, {}, "healthy"),
        (["3.5.33"] * 3, {"joined": False}, "members are being added or removed"),
        (["3.5.33"] * 3, V2, "check v2store"),
        (["3.5.16"] * 3, {"recorded": "3.6"}, "3.5.32 or later"),
    ],
)
def test_it_waits_for_what_the_guide_asks(settle, running, options, cause):
    series, warning = settle(*running, **options)
    assert series == "3.5" and cause in warning


def test_a_move_that_has_begun_goes_on_and_none_goes_back(settle):
    assert settle("3.6.14", "3.5.33", "3.5.33", recorded="3.6", sick=1) == ("3.6", "")
    assert settle(*["3.6.14"] * 3, minor="1.33") == ("3.6", "")
    assert settle(recorded="3.6", minor="1.33") == ("3.6", "")


def test_an_image_of_the_users_decides_by_itself(settle):
    assert settle(*["3.5.33"] * 3, system_images={"etcd": "own.test/etcd:v3.5.33"}) == ("3.5", "")
