"""Which workers a limit spares any question."""

from types import SimpleNamespace

import pytest

from kdeploy.features.converge.newcomers import unconcerned_workers
from kdeploy.model.observed import Facts, HostSeen
from kdeploy.plan.membership import OutsideLimitError, match
from kdeploy.support.errors import InputError
from tests.unit.plan.world import World, address, config_for

BUILT = {"n1": "ecw", "n2": "w", "n3": "w"}


def session_for(roles, plugin="canal"):
    world = World()
    world.converge(config_for(BUILT, network={"plugin": plugin}))
    config = config_for(roles, network={"plugin": plugin})
    return SimpleNamespace(config=config, store=SimpleNamespace(state=world.state))


@pytest.mark.parametrize(
    ("added", "limit", "plugin", "spared"),
    [
        ({"n4": "w", "n5": "w"}, ["n4"], "canal", {"n2", "n3"}),
        ({"n4": "w", "n3": "cw"}, [address("n4")], "canal", {"n2"}),
        ({"n4": "w"}, [], "canal", set()),
        ({"n4": "w"}, ["n4,n2"], "canal", set()),
        ({"n4": "cw"}, ["n4"], "canal", set()),
        ({"n4": "w"}, ["n9"], "canal", set()),
        ({"n4": "w"}, ["n4"], "static", set()),
    ],
)
def test_only_new_workers_spare_the_others(added, limit, plugin, spared):
    assert unconcerned_workers(session_for(BUILT | added, plugin), limit).keys() == spared


def test_a_newcomer_cannot_take_the_address_of_a_worker_that_is_not_asked():
    session = session_for(BUILT | {"n4": "w"})
    entries = [entry for entry in session.config.nodes if entry.name in ("n2", "n4")]
    sightings = [
        OutsideLimitError(unconcerned_workers(session, ["n4"])["n2"]),
        HostSeen(Facts(address("n2"))),
    ]
    with pytest.raises(InputError, match="n2 and n4 have the same internal address"):
        match(entries, sightings, session.store.state)
