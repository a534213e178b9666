"""However a change of encryption is interrupted or reversed, every API server can read every Secret."""

import json
from random import Random
from types import SimpleNamespace

import pytest

from kdeploy.desired import layout
from kdeploy.engine import custom_encryption
from kdeploy.engine.desired_cluster import _encryption_stages
from kdeploy.engine.host_observations import HostObservations
from kdeploy.features.rotation.new_keys import with_new_encryption_key
from kdeploy.plan.encryption import RecordEncryption, RewriteSecrets, stages_to
from kdeploy.support.errors import InputError
from tests.unit.plan import world as model
from tests.unit.plan.world import World, config_for, desiring, make_plan

ROLES = {"n1": "ecw", "n2": "cw", "n3": "w"}
CUSTOM = {
    "resources": [{"resources": ["secrets"], "providers": [{"secretbox": {"keys": [{"name": "mine"}]}}]}]
}


def configured(**settings):
    return config_for(ROLES, services={"kube-api": {"secrets_encryption_config": settings}})


def files_of(machine):
    return {file.path: file.content for file in machine.containers[layout.API_SERVER].files}


def forms(container):
    """The forms of Secret that an API server reads. It writes the first."""
    text = next((file.content for file in container.files if file.path.endswith("encryption.json")), None)
    providers = json.loads(text)["resources"][0]["providers"] if text else [{}]
    return [
        key["name"] for p in providers for key in p.get("secretbox", {"keys": [{"name": "plain"}]})["keys"]
    ]


def with_encryption_stages(given, config):
    entries = {entry.name: entry for entry in config.nodes}
    observations = HostObservations(given.state, given.membership, {}, given.observed.hosts, entries, {})
    stages = _encryption_stages(SimpleNamespace(config=config), observations)
    return desiring(given, encryption_stages=stages)


def plan_with_stages(given, config):
    return make_plan(with_encryption_stages(given, config))


def test_one_run_turns_encryption_on_for_an_api_server_that_reads_a_users_file():
    def with_file(enabled):
        path = "/etc/kubernetes/audit.yaml"
        api = {
            "extra_args": {"audit-webhook-config-file": path},
            "secrets_encryption_config": {"enabled": enabled},
        }
        return config_for(ROLES, files=[{"path": path, "content": "one"}], services={"kube-api": api})

    world, config = World(), with_file(enabled=True)
    world.converge(with_file(enabled=False))
    for step in plan_with_stages(world.given(config), config).steps:
        if isinstance(step.action, RecordEncryption):
            world.state = step.action.applied_to(world.state)
        elif not isinstance(step.action, RewriteSecrets):
            world.perform(step)
    assert world.state.encryption == "on"
    assert plan_with_stages(world.given(config), config).steps == ()


@pytest.mark.parametrize("seed", range(30))
def test_every_secret_stays_readable(seed, monkeypatch):
    random, world, stored = Random(seed), World(), set()

    monkeypatch.setattr(model, "make_plan", lambda given: plan_with_stages(given, config))
    monkeypatch.setattr(custom_encryption, "read_files", lambda machine, paths: files_of(machine))
    config = configured(enabled=seed % 2 == 0)
    world.converge(config)
    for kill in (True, True, True, True, False):
        enabled, custom = random.random() < 0.7, seed >= 15 and random.random() < 0.5
        config = configured(enabled=enabled, custom_config=CUSTOM if custom else None)
        if enabled and not custom and world.state.encryption == "on":
            world.state = with_new_encryption_key(world.state)
        steps = world.plan(config).steps
        for step in steps[: random.randint(0, len(steps))] if kill else steps:
            world.perform(step)
            servers = [forms(world.machines[name].containers[layout.API_SERVER]) for name in ("n1", "n2")]
            if isinstance(step.action, RecordEncryption):
                world.state = step.action.applied_to(world.state)
            elif isinstance(step.action, RewriteSecrets):
                stored = set()
            stored |= {server[0] for server in servers}
            assert all(stored <= set(server) for server in servers), step
    assert world.plan(config).steps == ()
    (key,) = world.state.encryption_keys
    assert stored <= {"plain" if not enabled else "mine" if custom else key.name}


def test_a_move_that_a_wildcard_would_make_unsafe_is_refused():
    world = World()
    world.converge(configured())
    config = configured(custom_config={"resources": [{"resources": ["*.*"], "providers": [{"kms": {}}]}]})
    with pytest.raises(InputError, match="wildcard"):
        list(stages_to(config, world.state))
