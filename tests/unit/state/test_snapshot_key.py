"""The key that hosts encrypt their uploads with."""

from kdeploy.state import codec, snapshot_key
from kdeploy.state.store import Store
from tests.unit.plan.world import World, config_for


def test_it_follows_the_passphrase_and_the_salt_and_does_not_open_the_state(tmp_path):
    world = World()
    world.converge(config_for({"n1": "ecw"}))

    def saved_with(passphrase):
        store = Store(tmp_path / "cluster.kdstate", passphrase)
        store.path.unlink(missing_ok=True)
        store.save(world.state, "up")
        return snapshot_key.for_hosts(store.content, passphrase), codec.salt_of(store.content)

    first, salt = saved_with("one")
    other_passphrase, _ = saved_with("two")
    codec.renew_salt()
    other_salt, _ = saved_with("one")
    assert len({key.split()[-1] for key in (first, other_passphrase, other_salt)}) == 3
    assert codec.derived_keys("one", salt)[0].hex() not in first.lower()
    assert saved_with(None) == ("", None)
