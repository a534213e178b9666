"""However a change of encryption is interrupted or reversed, every API server can read every Secret."""

import json
from random import Random
from types import SimpleNamespace

import pytest

from kdeploy.desired import layout
from kdeploy.engine.desired_cluster import _encryption_stages
from kdeploy.features.rotation.new_keys import with_new_encryption_key
from kdeploy.plan.encryption import RecordEncryption, RewriteSecrets
from kdeploy.support.errors import InputError
from tests.unit.plan import world as model
from tests.unit.plan.world import World, config_for, desiring, make_plan

ROLES = {"n1": "ecw", "n2": "cw", "n3": "w"}


def configured(**settings):
    return config_for(ROLES, services={"kube-api": {"secrets_encryption_config": settings}})


def forms(container):
    """The forms of Secret that an API server reads. It writes the first."""
    text = next((file.content for file in container.files if file.path.endswith("encryption.json")), None)
    providers = json.loads(text)["resources"][0]["providers"] if text else [{}]
    return [
        key["name"] for p in providers for key in p.get("secretbox", {"keys": [{"name": "plain"}]})["keys"]
    ]


@pytest.mark.parametrize("seed", range(15))
def test_every_secret_stays_readable(seed, monkeypatch):
    random, world, stored = Random(seed), World(), set()

    def with_stages(given):
        observations = SimpleNamespace(
            state=given.state, staying=given.membership.staying, seen=given.observed.hosts
        )
        stages = _encryption_stages(SimpleNamespace(config=config), observations)
        return make_plan(desiring(given, encryption_stages=stages))

    monkeypatch.setattr(model, "make_plan", with_stages)
    config = configured(enabled=seed % 2 == 0)
    world.converge(config)
    for kill in (True, True, True, True, False):
        enabled = random.random() < 0.6
        config = configured(enabled=enabled)
        if enabled and world.state.encryption == "on":
            world.state = with_new_encryption_key(world.state)
        steps = world.plan(config).steps
        for step in steps[: random.randint(0, len(steps))] if kill else steps:
            world.perform(step)
            servers = [forms(world.machines[name].containers[layout.API_SERVER]) for name in ("n1", "n2")]
            if isinstance(step.action, RecordEncryption):
                world.state = world.state.encrypting(step.action.mode, step.action.keys)
            elif isinstance(step.action, RewriteSecrets):
                stored = set()
            stored |= {server[0] for server in servers}
            assert all(stored <= set(server) for server in servers), step
    assert world.plan(config).steps == ()
    (key,) = world.state.encryption_keys
    assert stored <= {key.name if enabled else "plain"}


def test_a_live_cluster_does_not_move_to_a_custom_configuration():
    world = World()
    world.converge(configured())
    with pytest.raises(InputError, match="is on in the live cluster and custom"):
        world.plan(
            configured(custom_config={"resources": [{"resources": ["secrets"], "providers": [{"kms": 1}]}]})
        )
