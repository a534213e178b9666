"""What a restore decides before it touches a host."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from kdeploy.cli.app import app
from kdeploy.desired import layout
from kdeploy.features.backups import planner
from kdeploy.features.backups.origin import Origin
from kdeploy.features.backups.restore_state import fitted
from kdeploy.plan import actions, encryption
from kdeploy.plan.next_state import new_encryption_key, with_settings
from kdeploy.state.model import Takeover
from kdeploy.support.errors import RefusedError
from tests.unit.plan import world as model
from tests.unit.plan.world import World, config_for

ONE, THREE = {"n1": "ecw"}, {"n1": "ecw", "n2": "ecw", "n3": "ecw"}


def origin_of(state):
    return Origin(state.kubernetes_version, state, b"", state.service_account_key, state.encryption_keys)


def refusal(work, *args):
    with pytest.raises(RefusedError) as caught:
        work(*args)
    return caught.value.code


def encrypted(enabled):
    return config_for(ONE, services={"kube-api": {"secrets_encryption_config": {"enabled": enabled}}})


def test_a_clusters_own_recent_snapshot_changes_no_key():
    state = with_settings(config_for(ONE), None)
    assert fitted(config_for(ONE), state, origin_of(state), ()) == state


def test_keys_from_before_a_rotation_come_back_only_for_reading():
    config = config_for(ONE)
    then = with_settings(config, None)
    now = then.but(encryption_keys=(new_encryption_key(),))
    state = fitted(config, now, origin_of(then), ())
    assert state.encryption_keys == (*now.encryption_keys, *then.encryption_keys)
    assert list(encryption.stages_to(config, state)) == [now]


@pytest.mark.parametrize(("then", "now", "stage"), [(True, False, "reading"), (False, True, "writing")])
def test_secrets_are_rewritten_when_encryption_has_changed_since(then, now, stage):
    old, current = (with_settings(encrypted(enabled), None) for enabled in (then, now))
    state = fitted(encrypted(now), current, origin_of(old), ())
    assert state.encryption == stage and set(old.encryption_keys) <= set(state.encryption_keys)


def test_another_clusters_snapshot_brings_its_token_key_but_not_its_authorities():
    config = config_for(ONE)
    ours, theirs = with_settings(config, None), with_settings(config, None)
    state = fitted(config, ours, origin_of(theirs), ())
    assert (state.service_account_key, state.authorities) == (theirs.service_account_key, ours.authorities)


def test_data_without_a_state_must_be_encrypted_with_a_key_at_hand():
    config = config_for(ONE)
    state = with_settings(config, None)
    assert refusal(fitted, config, state, Origin(), {"key-lost"}) == "snapshot_keys"
    assert fitted(config, state, Origin(), {"key-lost", state.encryption_keys[0].name}) == state


@pytest.mark.parametrize(
    ("snapshot", "written", "expected"),
    [
        ("1.33.4", None, "1.34.3"),
        ("1.33.4", "v1.33.4", "1.33.4"),
        ("1.33.4", "1.33", "1.33.4"),
        ("1.32.3", None, None),
        ("1.35.1", None, None),
    ],
)
def test_data_goes_to_its_own_kubernetes_minor_or_the_next(snapshot, written, expected):
    config = config_for(ONE, kubernetes_version=written)
    state = with_settings(config, None).but(kubernetes_version="1.34.3")
    arguments = (config, state, origin_of(state.but(kubernetes_version=snapshot)), ())
    if expected:
        assert fitted(*arguments).kubernetes_version == expected
    else:
        assert refusal(fitted, *arguments) == "snapshot_version"


def test_other_address_ranges_are_refused():
    config = config_for(ONE, services={"kube-controller": {"cluster_cidr": "10.50.0.0/16"}})
    then = with_settings(config_for(ONE), None)
    assert refusal(fitted, config, with_settings(config, None), origin_of(then), ()) == "immutable"


@pytest.fixture
def world(monkeypatch):
    """A converged cluster whose `plan` then returns the situation."""
    world = World()
    world.converge(config_for(THREE | {"n4": "w"}))
    monkeypatch.setattr(model, "make_plan", lambda given: given)
    return world


def ancestors(step):
    return {each for need in step.needs for each in (need, *ancestors(need))}


def test_everything_is_unpacked_before_anything_stops_and_stopped_before_any_data_moves(world):
    world.machines["n2"].up = world.machines["n3"].up = False
    given = world.plan(config_for({"n1": "ecw", "n4": "w", "n5": "ecw", "n6": "e"}))
    planner.check_restorable(given)
    state = planner.without_the_dead(given)
    assert [record.name for record in state.nodes] == ["n1", "n4", "n5", "n6"]
    assert len(state.retired_hosts) == 2
    assert [host.name for host in state.leftovers] == ["n2", "n3"]
    assert [len(node.etcd_serials) for node in state.former_nodes] == [2, 2]
    steps = planner.plan_swap(given, state, planner.Seed(Path(), "token", 1), "next").steps

    def of(*kinds):
        return {step for step in steps if isinstance(step.action, kinds)}

    assert {step.node for step in of(planner.SwapEtcdData)} == {"n1", "n5", "n6"}
    assert any(layout.API_SERVER in step.action.names for step in of(planner.Halt))
    for step in of(planner.Halt, actions.ClaimHost):
        assert of(planner.UnpackSnapshot, actions.PullImages, actions.SaveState) <= ancestors(step)
    for step in of(planner.SwapEtcdData):
        assert of(planner.Halt) <= ancestors(step)


def test_a_live_node_that_the_file_leaves_out_is_refused(world):
    assert refusal(planner.check_restorable, world.plan(config_for(THREE))) == "node_unlisted"


def test_a_member_that_only_ssh_cannot_reach_is_refused(world):
    given = world.plan(config_for(THREE | {"n4": "w"}))
    hosts = {name: host for name, host in given.observed.hosts.items() if name != "n3"}
    specs = {name: given.specs[name] for name in hosts}
    cut_off = replace(model.desiring(given, specs=specs), observed=replace(given.observed, hosts=hosts))
    assert refusal(planner.check_restorable, cut_off) == "host_down"


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        ("snapshot-restore", "--name"),
        ("snapshot-restore --name a --file b", "--name"),
        ("snapshot-restore --file missing", "missing"),
        ("snapshot-save --name ../x", "letters"),
        ("snapshot-save --download missing/file", "directory"),
        ("snapshot-save --bucket-name b", "--s3"),
        ("snapshot-save --s3", "--bucket-name"),
        ("snapshot-list --s3 --bucket-name b --secret-key hush", "--access-key"),
        ("snapshot-list --s3 --bucket-name b --s3-endpoint-ca missing", "PEM"),
    ],
)
def test_bad_flags_exit_2_before_any_host_is_dialled(tmp_path, monkeypatch, arguments, word):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("kdeploy.engine.session.HostPool", None)
    node = {"address": "192.0.2.1", "user": "u", "role": ["etcd", "controlplane", "worker"]}
    Path("cluster.yml").write_text(json.dumps({"nodes": [node], "ssh_agent_auth": True}))
    result = CliRunner().invoke(app, ["etcd", *arguments.split()])
    assert result.exit_code == 2 and word in result.output and "hush" not in result.output, result.output


def test_rkes_snapshot_brings_back_addons_that_are_then_replaced_unless_they_are_still_kept():
    config = config_for(ONE)
    state = with_settings(config, None).but(rke=Takeover(stage="done", kept_addons={"dns": "digest"}))
    origin = Origin(
        state.kubernetes_version, service_account_key=state.service_account_key, rke_addons=("network", "dns")
    )
    takeover = fitted(config, state, origin, ()).rke
    assert (takeover.stage, takeover.kept_addons) == ("closing", {"network": "", "dns": "digest"})
