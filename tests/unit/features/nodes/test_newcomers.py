"""The entries that `add-node` and `replace-node` work out, and what they do to the files."""

import re

import pytest
import yaml

from kdeploy import Cluster, KdeployError, RefusedError
from kdeploy.engine.host_observations import observe_joining
from kdeploy.engine.session import Session
from kdeploy.features.converge.consent import Consent
from kdeploy.features.converge.other_source import require_same_source
from kdeploy.features.nodes import join
from kdeploy.features.nodes.add_node import find_newcomers
from kdeploy.features.nodes.successor import find_successor
from kdeploy.plan.scope import Scope
from tests.unit.features.history.conftest import operator  # noqa: F401
from tests.unit.features.history.operator import entry, settings, titles
from tests.unit.plan.world import address

NEW = address("n9")
POOLS = {"pools": {"gpu": {"labels": {"gpu": "yes"}}}}
TABLE = f"Name,IP,Roles,User\nn1,{address('n1')},etcd controlplane worker,u\nn2,{address('n2')},worker,u\n"


@pytest.fixture
def live(operator):  # noqa: F811
    data = settings(**POOLS)
    data["nodes"][2] |= {"pool": "gpu", "labels": {"rack": "a"}}
    operator.up(data)
    return operator


@pytest.fixture
def from_table(operator):  # noqa: F811
    (operator.folder / "m.csv").write_text(TABLE)
    operator.up({"nodes_from": ["m.csv"], "network": {"plugin": "static"}})
    return operator


def add(live, *hosts, edit=True, **keys):
    return find_newcomers(live.cluster._applied_options(), hosts, keys, edit=edit)


def replace(live, name, host, **keys):
    return find_successor(live.cluster._applied_options(), name, host, keys, edit=True)


def listed(live):
    return yaml.safe_load(live.files.config.read_text())["nodes"]


def session_with(live, newcomers):
    session = live.session("add-node")
    return Session(**vars(session.with_own_entries(newcomers.nodes)))


def test_a_new_entry_logs_in_as_the_others_do_and_is_a_worker(live):
    newcomers = add(live, NEW, f"ops@{address('n8')}:2222=etcd", pool="gpu")
    newcomers.edit.write()
    assert listed(live)[3:] == [
        {"address": NEW, "user": "u", "role": ["worker"], "pool": "gpu"},
        {"address": address("n8"), "user": "ops", "role": ["etcd"], "port": 2222, "pool": "gpu"},
    ]
    assert [node.labels["gpu"] for node in newcomers.nodes] == ["yes", "yes"]
    assert add(live, NEW).edit is None


def test_what_the_defaults_give_is_not_written(live):
    live.write(settings(node_defaults={"user": "ops", "role": ["etcd"]}, **POOLS))
    newcomers = add(live, NEW, hostname_override="n9")
    newcomers.edit.write()
    assert listed(live)[3] == {"address": NEW, "hostname_override": "n9"}
    assert (newcomers.nodes[0].user, newcomers.nodes[0].roles) == ("ops", {"etcd"})


def test_a_host_key_counts_even_for_a_host_that_is_listed(live):
    key = "SHA256:" + "A" * 43
    assert add(live, address("n2"), host_key=key).nodes[0].host_key == key


@pytest.mark.parametrize(
    ("hosts", "keys", "message"),
    [
        ([NEW], {"hostname_override": "n2"}, "has this name"),
        ([NEW], {"hostname_override": "no name"}, "cannot be a node's name"),
        ([NEW], {"pool": "absent"}, "no pool absent"),
        ([NEW], {"internal_address": address("n1")}, "duplicate internal address"),
        ([NEW], {"host_key": "x"}, "host_key: must be"),
        ([NEW, address("n8")], {"hostname_override": "n9"}, "exactly one if you use --name"),
        ([f"{NEW}=boss"], {}, "not a role"),
        ([f"{address('n2')}=etcd"], {}, "already listed, with the roles worker"),
        ([address("n3")], {"hostname_override": "n9", "pool": "x"}, "the name n3 and the pool gpu"),
    ],
)
def test_a_host_that_cannot_be_added_is_refused_before_any_is_asked(live, hosts, keys, message):
    with pytest.raises(KdeployError, match=message):
        add(live, *hosts, **keys)


def test_a_join_applies_no_pending_edit_and_leaves_nothing_for_up(live):
    applied = live.files.config.read_text()
    live.write(applied + "services: {kubelet: {extra_args: {v: '9'}}}\n")
    newcomers = add(live, NEW, hostname_override="n9")
    session = session_with(live, newcomers)
    observations = join.examine(session, join.JoinRequest(newcomers, dry_run=True))
    change = live.change(session, observations, Scope(membership_only=True, joining=newcomers.names))
    assert {title for node, title in titles(change) if node not in ("n9", None)} == {"configure host"}
    assert "--v=9" not in change.plan_input.specs["n9"].containers["kubelet"].command
    live.write(applied)
    newcomers.edit.write()
    assert live.plan_up().plan_input.state.history[-1].digest == observations.state.history[-1].digest


def test_a_node_is_not_given_other_roles_by_joining_again(live):
    newcomers = add(live, address("n2"))
    session = session_with(live, newcomers)
    promoted = newcomers.nodes[0].model_copy(update={"roles": frozenset({"etcd"})})
    with pytest.raises(KdeployError, match="this host is already the node n2"):
        observe_joining(session.with_own_entries([promoted]), None)


def test_a_successor_takes_all_but_the_machines_own_keys(live):
    data = yaml.safe_load(live.files.config.read_text())
    data["nodes"][2] |= {"host_key": "SHA256:" + "A" * 43, "labels": {"rack": "pending"}}
    live.write(data)
    newcomers = replace(live, address("n3"), f"ops@{NEW}")
    newcomers.edit.write()
    [node] = newcomers.nodes
    assert (node.name, node.internal_address, node.user, node.host_key) == ("n3", NEW, "ops", None)
    assert (node.pool, node.labels["rack"]) == ("gpu", "a")
    assert listed(live)[2] == entry("n3", address=NEW, user="ops", pool="gpu", labels={"rack": "pending"})
    assert replace(live, "n3", NEW).edit is None


@pytest.mark.parametrize(
    ("name", "host", "message"),
    [
        ("n7", NEW, "no node 'n7'"),
        ("n3", address("n2"), "is the address of n2"),
        ("n2", NEW, "--internal-address"),
    ],
)
def test_a_replacement_that_is_in_doubt_is_refused(live, name, host, message):
    data = yaml.safe_load(live.files.config.read_text())
    data["nodes"][1]["internal_address"] = "10.9.9.9"
    live.write(data)
    with pytest.raises(KdeployError, match=message):
        replace(live, name, host)


def test_a_machine_list_is_not_edited_and_the_advice_names_its_row(from_table):
    successor = replace(from_table, "n2", NEW)
    assert successor.edit is None and re.search(rf"source of \S*m.csv:3 to have IP: {NEW}$", successor.advice)
    add(from_table, NEW).edit.write()
    assert listed(from_table) == [{"address": NEW, "role": ["worker"], "user": "u"}]
    assert (from_table.folder / "m.csv").read_text() == TABLE


@pytest.mark.parametrize(
    ("table", "loss"),
    [
        (TABLE[: TABLE.index("n2,")], "remove n2"),
        (TABLE.replace("controlplane worker", "controlplane"), "take worker"),
    ],
)
def test_a_list_takes_away_nothing_unasked(from_table, table, loss):
    (from_table.folder / "m.csv").write_text(table)
    change = from_table.plan_up()
    vars(change)["stranded_volumes"] = []  # the model has no volumes to ask for
    with pytest.raises(RefusedError, match=f"this would {loss}.*truncated machine list"):
        Consent().require_for(change)
    questions = []
    Consent(confirm=lambda question: questions.append(question) or True).require_for(change)
    Consent(yes=True).require_for(change)
    assert len(questions) == 1


def test_a_file_does_not_undo_a_scripts_configuration_unasked(live):
    with_file, data = live.cluster, yaml.safe_load(live.files.config.read_text())
    live.cluster = Cluster(live.files.config, config=data | {"nodes": [*data["nodes"], entry("n9")]})
    live.up()
    live.cluster = with_file
    change = live.plan_up()
    with pytest.raises(RefusedError, match=r"from a script or a pipe.*nodes\.n9\.address"):
        require_same_source(change.session, change.plan_input.state, yes=False)
    require_same_source(change.session, change.plan_input.state, yes=True)
