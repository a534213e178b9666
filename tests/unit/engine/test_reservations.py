"""A live node reserves only what its pods leave: when `up` plans, and again when the kubelet restarts."""

import json
import subprocess
from fractions import Fraction
from types import SimpleNamespace

import pytest

from kdeploy.config.services import Kubelet
from kdeploy.desired import layout, node
from kdeploy.desired.inputs import ClusterInputs, NodeInputs
from kdeploy.engine.host_observations import HostObservations
from kdeploy.engine.reservations import with_reservations
from kdeploy.observe.node_room import requested, room_beside
from kdeploy.plan.scope import EVERYTHING, Scope
from kdeploy.state.model import Resources
from kdeploy.steps.reservations import fitted_to_pods
from kdeploy.support.errors import TransientError
from kdeploy.support.quantity import parse_quantity
from tests.unit.plan.world import World, config_for

ROLES = {"n1": "ecw", "n2": "w"}
# The model's hosts have one core and 4 GiB.
CAPACITY = {"cpu": "1", "memory": "4194304Ki"}
FULL, NONE = (200, 1280), (0, 0)


def asking(cpu="0", memory="0", **more):
    return {"name": "main", "resources": {"requests": {"cpu": cpu, "memory": memory}}, **more}


def pod(cpu="0", memory="0"):
    return {"spec": {"containers": [asking(cpu, memory)]}}


def pair(amount):
    return amount.millicores, amount.memory_mib


class Api:
    """Every node has the same pods."""

    def __init__(self):
        self.pods, self.used_mib, self.is_down, self.calls = [], 0, False, 0
        self.preferred_server = self

    def get(self, _path):
        self.calls += 1
        if self.is_down:
            raise TransientError("no control-plane host answers")
        return {"status": {"capacity": CAPACITY}}

    def items(self, _path):
        return self.pods

    def request(self, *_, **__):
        if self.used_mib is None:
            return SimpleNamespace(status=503)
        groups = [{"name": "pods", "memory": {"workingSetBytes": self.used_mib << 20}}]
        return SimpleNamespace(status=200, json=lambda: {"node": {"systemContainers": groups}})


class Cluster:
    """A running cluster whose state is from before reservations."""

    def __init__(self):
        self.world, self.api, self.warnings, self.config = World(), Api(), [], config_for(ROLES)
        self.world.converge(self.config)
        state = self.world.state
        self.world.state = state.but(nodes=tuple(record.but(reservation=None) for record in state.nodes))
        self.control = SimpleNamespace(
            warn=lambda text, node=None: self.warnings.append(text), wait=lambda _, check, *__, **___: check()
        )

    def up(self, scope=EVERYTHING):
        """Record what `up` would, and return what n1 then reserves."""
        self.warnings.clear()
        given = self.world.given(self.config)
        entries = {entry.name: entry for entry in self.config.nodes}
        observations = HostObservations(given.state, given.membership, {}, given.observed.hosts, entries, {})
        vars(observations)["clients"] = SimpleNamespace(api=self.api)
        settled = with_reservations(
            SimpleNamespace(config=self.config, control=self.control), observations, scope
        )
        assert settled.staying == settled.state.nodes
        self.world.state = settled.state
        return self.granted

    @property
    def granted(self):
        reservation = self.world.state.nodes[0].reservation
        return pair(reservation.granted) if reservation else NONE

    def kubelet(self):
        state, entry = self.world.state, self.config.nodes[0]
        cluster = ClusterInputs(self.config, state, state.nodes)
        inputs = NodeInputs(cluster, state.nodes[0], entry, self.world.see(entry).facts)
        return node.describe(inputs).containers[layout.KUBELET]


@pytest.fixture
def cluster():
    return Cluster()


def test_a_node_with_room_gets_everything_and_is_not_asked_about_again(cluster):
    cluster.api.pods = [pod("100m", "1Gi")]
    assert cluster.up() == FULL and not cluster.warnings
    cluster.api.pods, cluster.api.calls = [pod("1", "4Gi")], 0
    assert cluster.up() == FULL and cluster.api.calls == 0


def test_a_booked_node_gets_what_is_free_once_and_the_rest_when_all_of_it_fits(cluster):
    cluster.api.pods = [pod("630m", "3Gi")]
    assert cluster.up() == (100, 640)
    assert "100m of 200m CPU and 640Mi of 1280Mi" in cluster.warnings[0]
    assert "`kdeploy drain n1`" in cluster.warnings[0]
    for pods in ([pod("580m", "2700Mi")], [pod("900m", "3300Mi")]):
        cluster.api.pods = pods
        assert cluster.up() == (100, 640)
    cluster.api.pods = []
    assert cluster.up() == FULL


def test_memory_that_pods_use_beyond_their_requests_stays_theirs(cluster):
    cluster.api.pods, cluster.api.used_mib = [pod()], 3000
    assert cluster.up() == (200, 384)


@pytest.mark.parametrize("fault", [{"is_down": True}, {"used_mib": None}])
def test_nothing_is_taken_while_the_pods_are_not_known(cluster, fault):
    cluster.api.pods = [pod("630m", "3Gi")]
    vars(cluster.api).update(fault)
    assert cluster.up() == NONE and "until a later `kdeploy up`" in cluster.warnings[0]
    cluster.api.is_down, cluster.api.used_mib = False, 0
    assert cluster.up() == (100, 640)


def test_a_new_role_takes_only_what_is_free_and_a_dropped_one_gives_back_at_once(cluster):
    cluster.up()
    cluster.config, cluster.api.is_down = config_for({"n1": "ew", "n2": "cw"}), True
    assert cluster.up() == (100, 640)
    cluster.config = config_for(ROLES)
    assert cluster.up() == (100, 640)
    cluster.api.is_down, cluster.api.pods = False, [pod("900m", "2700Mi")]
    assert cluster.up() == (100, 1024)


def test_a_node_outside_the_limit_or_with_the_users_settings_is_not_asked_about(cluster):
    assert cluster.up(Scope(only=frozenset({"n2"}))) == NONE and cluster.api.calls == 1
    assert cluster.up() == FULL
    cluster.config = config_for(ROLES, services={"kubelet": {"config": {"kubeReserved": {}}}})
    assert cluster.up() == NONE and cluster.api.calls == 2


def test_other_commands_plan_with_what_the_state_records(cluster):
    cluster.api.pods = [pod("630m", "3Gi")]
    for _ in range(2):
        assert cluster.world.given(cluster.config).state == cluster.world.state
        cluster.up()


@pytest.fixture
def restart(cluster, tmp_path):
    """Run the step's check on a host that has the kubelet's files from before `up`. It returns the container."""
    folder = tmp_path / layout.KUBELET
    folder.mkdir()
    for file in cluster.kubelet().files:
        (folder / file.path.rpartition("/")[2]).write_text(file.content)

    def run(script):
        local = script.replace(layout.CONFIG_DIR, str(tmp_path))
        return subprocess.run(["sh", "-ec", local], capture_output=True, text=True, check=True).stdout

    def update(change):
        cluster.world.state = change(cluster.world.state)

    def check(spec, command="up"):
        context = SimpleNamespace(
            **{name: getattr(cluster, name) for name in ("config", "control", "api")},
            state=cluster.world.state,
            host_ids={record.name: record.host_id for record in cluster.world.state.nodes},
            host=lambda _: SimpleNamespace(root=SimpleNamespace(run=run)),
            writer=SimpleNamespace(command=command, update=update),
        )
        return fitted_to_pods(context, "n1", spec)

    return check


def test_a_pod_that_came_after_the_plan_keeps_its_room(cluster, restart):
    assert cluster.up() == FULL
    planned = cluster.kubelet()
    assert restart(planned) == planned
    cluster.api.pods = [pod("950m", "3500Mi")]
    started = restart(planned)
    assert cluster.granted == (50, 496) and "`kdeploy drain n1`" in cluster.warnings[0]
    assert restart(planned) == started
    cluster.up()
    assert cluster.kubelet() == started


@pytest.mark.parametrize(("command", "is_down"), [("up", True), ("cert rotate", False)])
def test_a_recorded_increase_waits_for_an_up_that_sees_the_pods(cluster, restart, command, is_down):
    before = cluster.kubelet()
    cluster.up()
    cluster.api.is_down = is_down
    assert restart(cluster.kubelet(), command) == before
    cluster.api.is_down, cluster.api.pods = False, [pod("630m", "3Gi")]
    assert cluster.up() == (100, 640)


@pytest.mark.parametrize(
    "present", [json.dumps({"kubeReserved": {"cpu": "0.2", "memory": "2Gi"}}), "damaged"]
)
def test_a_restart_that_takes_no_more_asks_nothing(cluster, restart, tmp_path, present):
    cluster.up()
    (tmp_path / layout.KUBELET / "config.json").write_text(present)
    cluster.api.calls = 0
    assert restart(cluster.kubelet()) == cluster.kubelet() and cluster.api.calls == 0


SIDECAR = asking("100m", name="sidecar", restartPolicy="Always")


@pytest.mark.parametrize(
    ("spec", "status", "millicores"),
    [
        ({"containers": [asking("100m"), asking("1"), {"name": "plain"}]}, {}, 1100),
        ({"initContainers": [asking("500m", name="init"), SIDECAR]}, {}, 500),
        ({"initContainers": [SIDECAR, asking("500m", name="init")]}, {}, 600),
        ({"initContainers": [SIDECAR], "overhead": {"cpu": "50m"}}, {}, 350),
        ({"resources": {"requests": {"cpu": "2"}}}, {}, 2000),
        ({}, {"containerStatuses": [{"name": "main", "allocatedResources": {"cpu": "700m"}}]}, 700),
    ],
)
def test_a_pods_request_is_counted_as_the_kubelet_counts_it(spec, status, millicores):
    body = {"spec": {"containers": [asking("200m")]} | spec, "status": status}
    assert requested(body, "cpu") * 1000 == millicores


def test_huge_pages_and_the_eviction_threshold_are_no_room():
    room = room_beside([pod("2", "1Gi")], 0, CAPACITY | {"hugepages-2Mi": "2Gi"}, Kubelet())
    assert room == Resources(millicores=0, memory_mib=924)


def test_quantities():
    amounts = {"250m": Fraction(1, 4), "1.5Gi": 3 << 29, "1e3": 1000, "2k": 2000, "1E": 10**18, 2: 2}
    assert {text: parse_quantity(text) for text in amounts} == amounts
    with pytest.raises(ValueError, match="not a quantity"):
        parse_quantity("1GB")
