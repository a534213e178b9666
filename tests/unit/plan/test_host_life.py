"""What becomes of a host that leaves, and what the words on a command line mean."""

import json
from types import SimpleNamespace

import pytest
from cryptography import x509

from kdeploy.desired import layout
from kdeploy.engine.node_names import Names
from kdeploy.features.rotation import new_keys
from kdeploy.plan import actions
from kdeploy.plan.membership import Membership
from kdeploy.state.model import Leftover, Login
from kdeploy.support.errors import InputError
from tests.unit.plan.world import World, address, config_for

FOUR = {"n1": "ecw", "n2": "ecw", "n3": "ecw", "n4": "w"}


def without(name):
    return {other: roles for other, roles in FOUR.items() if other != name}


def revoked_on(world, node):
    content = world.given(config_for({r.name: "ecw" if r.is_critical else "w" for r in world.state.nodes}))
    file = content.specs[node].containers[layout.ETCD].revocations
    assert world.machines[node].files[file.path] == file.fingerprint
    return {f"{entry.serial_number:x}" for entry in x509.load_der_x509_crl(file.data)}


@pytest.fixture
def world():
    world = World()
    world.converge(config_for(FOUR))
    return world


@pytest.mark.parametrize("is_up", [True, False])
def test_etcd_refuses_a_removed_host_before_it_is_forgotten_and_restarts_nowhere(world, is_up):
    [serials] = [record.etcd_serials for record in world.state.nodes if record.name == "n3"]
    world.machines["n3"].up = is_up
    steps = world.plan(config_for(without("n3"))).steps
    titles = [step.action.title for step in steps]
    assert titles.index("delete node") < titles.index("update revocation list") < titles.index("forget node")
    assert "replace etcd" not in titles
    world.converge(config_for(without("n3")))
    assert revoked_on(world, "n1") == revoked_on(world, "n2") == set(serials) and len(serials) == 2
    assert [host.name for host in world.state.leftovers] == ([] if is_up else ["n3"])
    assert world.state.shut_out_hosts == {}


def replacing(name, by, **settings):
    config = config_for(FOUR, **settings)
    moved = {"address": address(by), "internal_address": address(by)}
    return config.model_copy(
        update={"nodes": [n.model_copy(update=moved) if n.name == name else n for n in config.nodes]}
    )


def test_a_host_whose_name_is_taken_is_denied_everything(world):
    [old] = [record.host_id for record in world.state.nodes if record.name == "n4"]
    world.machines["n4"].up = False
    given = world.given(replacing("n4", "n5"))
    server = given.specs["n1"].containers[layout.API_SERVER]
    [file] = [file for file in server.files if file.path.endswith("authorization.json")]
    first, *others = json.loads(file.content)["authorizers"]
    assert (
        old in first["webhook"]["matchConditions"][0]["expression"]
        and first["webhook"]["failurePolicy"] == "Deny"
    )
    assert [other["type"] for other in others] == ["Node", "RBAC"]
    assert not any(flag.startswith("--authorization-mode") for flag in server.command)
    [forget] = [
        s.action for s in world.plan(replacing("n4", "n5")).steps if isinstance(s.action, actions.ForgetNode)
    ]
    assert not forget.cleaned


def test_the_users_own_authorization_flags_stay(world):
    world.machines["n4"].up = False
    config = replacing(
        "n4", "n5", services={"kube-api": {"extra_args": {"authorization-mode": "Node,RBAC,Webhook"}}}
    )
    command = world.given(config).specs["n1"].containers[layout.API_SERVER].command
    assert [flag for flag in command if "authorization" in flag] == ["--authorization-mode=Node,RBAC,Webhook"]


def test_a_leftover_is_forgotten_only_for_a_host_at_its_own_port(world):
    leftovers = tuple(
        Leftover(name="old", host_id=str(port), login=Login(address=address("n4"), port=port))
        for port in (22, 2222)
    )
    world.state = world.state.but(leftovers=leftovers)
    assert world.given(config_for(FOUR)).state.leftovers == leftovers[1:]


def names(world, config, **options):
    files = SimpleNamespace(nodes=config.nodes)
    return Names(
        SimpleNamespace(store=SimpleNamespace(state=world.state), config=config, cluster_file=files),
        **options,
    )


def test_a_word_that_could_mean_two_hosts_is_refused(world):
    config = config_for(
        FOUR, pools={"n1": {}, "edge": {}, "empty": {}}, pool_of={"n2": "n1", "n3": "edge", "n4": "edge"}
    )
    old = Leftover(name="n4", host_id="old", login=Login(address=address("n3"), port=2222))
    world.state = world.state.but(leftovers=(old,))
    usual, removing = names(world, config), names(world, config, for_removal=True)
    assert [host.name for word in ("N4.", address("n3"), "edge") for host in usual.require(word)] == [
        "n4",
        "n3",
        "n3",
        "n4",
    ]
    for word in ("n1", "n4", address("n3")):
        with pytest.raises(InputError, match="could mean"):
            removing.find(word)
    assert [removing.require(f"{address('n3')}:{port}")[0].leftover for port in (22, 2222)] == [None, old]
    assert removing.is_gone("empty") and not removing.is_gone("n9")
    with pytest.raises(InputError, match="there is no node 'n9'"):
        removing.require("n9")


@pytest.mark.parametrize("word", ["n5", address("n5"), f"{address('n5')}:22"])
def test_a_leftover_and_the_entry_that_it_still_has_are_one_host(world, word):
    old = Leftover(name="n5", host_id="old", login=Login(address=address("n5"), port=22))
    world.state = world.state.but(leftovers=(old,))
    removing = names(world, config_for(FOUR | {"n5": "w"}), for_removal=True)
    assert [(host.name, host.leftover) for host in removing.require(word)] == [("n5", None), ("n5", old)]


def test_a_leftover_and_a_live_node_of_its_name_and_address_are_two_hosts(world):
    old = Leftover(name="n4", host_id="old", login=Login(address=address("n4"), port=22))
    world.state = world.state.but(leftovers=(old,))
    with pytest.raises(InputError, match="could mean"):
        names(world, config_for(FOUR), for_removal=True).find(address("n4"))


def test_the_new_address_of_a_live_nodes_entry_does_not_name_it_for_removal(world):
    removing = names(world, replacing("n4", "n5"), for_removal=True)
    with pytest.raises(InputError, match="a new host for n4"):
        removing.find(address("n5"))
    assert removing.find_place(address("n5")).place == address("n5")
    assert [host.name for word in ("n4", address("n4")) for host in removing.require(word)] == ["n4", "n4"]


def test_a_name_that_has_moved_to_another_machine_is_no_reinstall(world):
    old, *_ = world.state.nodes
    assert Membership((old.but(host_id="new"),)).was_reinstalled(old)
    assert not Membership((old.but(host_id="new", ip="192.0.2.99"),)).was_reinstalled(old)


def test_a_host_that_died_during_a_rotation_has_its_old_certificates_revoked_too(world):
    old, *_ = world.state.nodes
    state = new_keys.with_new_certificates(config_for(FOUR), world.state, new_keys.certificates_of(()))
    [former] = state.retiring([old.host_id]).former_nodes
    assert former.etcd_serials[:2] == old.etcd_serials and len(set(former.etcd_serials)) == 4
