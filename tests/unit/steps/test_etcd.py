"""The steps that change etcd, and its recovery, against members that can be made to fail at any point."""

from types import SimpleNamespace
from unittest.mock import MagicMock, Mock

import pytest

from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.features.backups import recover_etcd
from kdeploy.model.observed import CORRUPT, FULL, Alarm, peer_url
from kdeploy.plan import actions
from kdeploy.steps import etcd, etcd_alarms
from kdeploy.steps.control import Control
from kdeploy.support.errors import KdeployError
from tests.unit.plan import world as model
from tests.unit.plan.test_properties import ancestors
from tests.unit.plan.world import World, address, config_for

THREE = {"n1": "ecw", "n2": "ecw", "n3": "ecw"}


class Etcd:
    """Stands where `ClusterClients` does. A member's ID is its node's name."""

    def __init__(self, *nodes):
        self.etcd_nodes, self.leader = nodes, nodes[0]
        self.members = {node: self.entry(node) for node in nodes}
        self.down, self.calls, self.raised = set(), [], []
        self.size = self.in_use = 10

    def entry(self, node, **more):
        return {"ID": node, "name": f"etcd-{node}", "peerURLs": [peer_url(address(node))], **more}

    def etcd(self, node):
        def recording(name, effect):
            return lambda *arguments: (self.calls.append((name, node, *arguments)), effect(*arguments))[1]

        def add_learner(_):
            self.members["n4"] = self.entry("n4", name="", isLearner=True)
            return {"members": list(self.members.values())}

        changes = {
            "remove": self.members.pop,
            "add_learner": add_learner,
            "promote": lambda member: self.members[member].pop("isLearner"),
            "hand_over_leadership": lambda member: setattr(self, "leader", member),
            "compact": lambda _: None,
            "defragment": lambda _: setattr(self, "size", self.in_use),
            "disarm": self.raised.remove,
        }
        header = {"cluster_id": "1", "member_id": node}
        return SimpleNamespace(
            node=node,
            has_quorum=lambda: node in self.members and node not in self.down,
            status=lambda: {"header": header, "leader": self.leader, "errors": self.raised},
            member_list=lambda: {"members": list(self.members.values())},
            alarms=lambda: tuple(self.raised),
            size=lambda: self.size * 2**20,
            quota=lambda: 100 * 2**20,
            **{name: recording(name, effect) for name, effect in changes.items()},
        )

    def names(self):
        return [call[:2] for call in self.calls]


@pytest.fixture
def cluster():
    return Etcd("n1", "n2", "n3")


@pytest.fixture
def context(cluster):
    config = config_for(THREE, timeouts={"component": 0.5})
    return MagicMock(
        clients=cluster, config=config, control=Control(config, Mock()), state=Mock(etcd_cluster_id="1")
    )


@pytest.fixture
def hosts(monkeypatch):
    hosts = Mock()
    hosts.wait_watching = lambda context, condition, check, *_, **__: context.control.wait(condition, check)
    for name in ("containers", "health"):
        monkeypatch.setattr(etcd, name, hosts)
    monkeypatch.setattr(etcd, "set_etcd_data_aside", hosts.set_aside)
    return hosts


@pytest.fixture
def world():
    world = World()
    world.converge(config_for(THREE))
    return world


def test_a_leader_hands_over_before_it_leaves_and_leaving_twice_is_harmless(cluster, context):
    for _ in range(2):
        etcd.leave_etcd(context, "n1", actions.LeaveEtcd("n1"))
    assert cluster.calls == [("hand_over_leadership", "n1", "n2"), ("remove", "n2", "n1")]


def test_a_member_stays_if_another_has_gone_down_since_the_plan(cluster, context):
    cluster.down.add("n2")
    with pytest.raises(KdeployError, match="as long as etcd-n2 is down"):
        etcd.leave_etcd(context, "n3", actions.LeaveEtcd("n3"))
    assert cluster.calls == []


def test_another_clusters_members_are_never_changed(cluster, context):
    context.state.etcd_cluster_id = "2"
    with pytest.raises(KdeployError):
        etcd.leave_etcd(context, "n3", actions.LeaveEtcd("n3"))
    assert cluster.calls == []


def join(context, world):
    etcd.join_etcd(
        context, "n4", actions.JoinEtcd(world.machines["n1"].containers[layout.ETCD], address("n4"))
    )


def test_a_member_joins_as_a_learner_with_its_old_data_aside(cluster, context, hosts, world):
    join(context, world)
    assert cluster.names() == [("add_learner", "n1"), ("promote", "n1")]
    steps = [name for name, _, _ in hosts.mock_calls]
    assert steps.index("set_aside") < steps.index("launch")
    assert "--initial-cluster-state=existing" in hosts.launch.call_args.args[2].first_start_args


def test_a_join_that_fails_is_taken_back(cluster, context, hosts, world):
    hosts.launch.side_effect = KdeployError("no such image")
    with pytest.raises(KdeployError, match="no such image"):
        join(context, world)
    assert sorted(cluster.members) == sorted(THREE)


def test_a_repeated_join_leaves_a_voting_members_data_alone(cluster, context, hosts, world):
    cluster.members["n4"] = cluster.entry("n4")
    join(context, world)
    assert cluster.calls == [] and not hosts.set_aside.called


def test_a_rebuilt_member_is_copied_first_and_never_restarts_with_the_forcing_flag(context, hosts, world):
    context.paths.etcd, context.host.return_value.root.run = "/var/lib/etcd", hosts.run
    etcd.rebuild_etcd(context, "n1", actions.RebuildEtcd(world.machines["n1"].containers[layout.ETCD]))
    steps = [name for name, _, _ in hosts.mock_calls]
    assert steps.index("run") < steps.index("launch") and hosts.run.call_args.args[0].startswith("cp -a")
    forced = [
        ("force-new" in str(call.args[2].first_start_args), call.kwargs) for call in hosts.launch.mock_calls
    ]
    assert forced == [(True, {"restart": "no"}), (False, {})]


def test_recovery_stops_every_writer_first_and_forgets_the_dead_member_last(world, monkeypatch):
    world.machines["n3"].up = False
    monkeypatch.setattr(model, "make_plan", lambda given: given)
    given = world.plan(config_for(THREE))
    plan = recover_etcd._plan_rebuild(given, "n1")
    noted, *stops, rebuilt, cleared, recorded = plan.steps
    before = ancestors(plan)
    assert noted.action.state.intent and all(noted in before[stop] for stop in stops)
    assert [stop.action.names for stop in stops] == [(layout.API_SERVER, layout.ETCD)] * 2
    assert set(stops) <= before[rebuilt] and rebuilt in before[cleared] and cleared in before[recorded]
    assert (cleared.node, cleared.action) == ("n2", actions.Uninstall((layout.ETCD,)))
    assert [record.name for record in recorded.action.state.nodes if Role.ETCD in record.roles] == [
        "n1",
        "n2",
    ]


@pytest.mark.parametrize(("size", "work"), [(50, []), (100, ["n1", "n2", "n3", "n1"])])
def test_a_full_etcd_is_compacted_only_if_it_has_no_room_and_its_leader_last(cluster, context, size, work):
    cluster.raised.append(Alarm("n2", FULL))
    cluster.size = size
    etcd_alarms.clear_alarms(context, "", actions.ClearEtcdAlarms())
    assert [node for _, node in cluster.names()] == [*work, "n1"] and not cluster.raised


@pytest.mark.parametrize(("alarm", "code"), [(FULL, "etcd_full"), (CORRUPT, "etcd_damaged")])
def test_an_alarm_stays_while_its_cause_does(cluster, context, alarm, code):
    cluster.raised.append(Alarm("n2", alarm))
    cluster.size = cluster.in_use = 95
    for attempt in (
        lambda: etcd_alarms.clear_alarms(context, "", None),
        lambda: etcd_alarms.require_writable(context),
    ):
        with pytest.raises(KdeployError) as caught:
            attempt()
        assert caught.value.code == code and cluster.raised
