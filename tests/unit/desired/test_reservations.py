"""What a node reserves, how it shuts down, and which of the user's settings win."""

import json
from dataclasses import replace
from itertools import pairwise

import pytest

from kdeploy.config import Role
from kdeploy.config.services import Kubelet
from kdeploy.desired import layout, node, reservations
from kdeploy.desired.components import kubelet
from kdeploy.desired.inputs import ClusterInputs, NodeInputs
from kdeploy.model.observed import ContainerSeen, Facts, HostSeen
from kdeploy.plan.membership import Listing
from kdeploy.plan.next_state import with_nodes, with_settings
from kdeploy.state.model import Reservation, Resources, Takeover
from tests import CHECKOUT
from tests.unit.plan.world import config_for

GIB = 1 << 30
ALL_ROLES, WORKER = frozenset(Role), frozenset({Role.WORKER})


def host(cores, gib):
    return Facts("192.0.2.1", cores=cores, memory=int(gib * GIB))


def inputs(containers=None, pool=None, **kubelet_settings):
    """A new all-role node with 4 cores and 8 GiB."""
    config = config_for(
        {"n1": "ecw"}, services={"kubelet": kubelet_settings}, pools={"p": {"kubelet": pool or {}}}
    )
    entry, facts = config.nodes[0].model_copy(update={"pool": "p"}), host(4, 7.7)
    listing = Listing(entry, HostSeen(facts, containers=containers or {}), None)
    state, membership = with_nodes(config, with_settings(config, None), [listing])
    return NodeInputs(ClusterInputs(config, state, membership.staying), membership.staying[0], entry, facts)


def container(given):
    return node.describe(given).containers[layout.KUBELET]


def settings(given):
    return json.loads(next(f.content for f in container(given).files if f.path.endswith(kubelet.CONFIG_FILE)))


def logind(given):
    files = node.describe(given).setups[layout.HOST_SETTINGS].files
    return next(file.content for file in files if file.path == layout.LOGIND_DROP_IN)


@pytest.mark.parametrize(
    ("roles", "cores", "gib", "millicores", "mib"),
    [
        (ALL_ROLES, 2, 1.9, 400, 768),
        (WORKER, 2, 1.9, 100, 256),
        (frozenset({Role.ETCD}), 6, 15.5, 350, 1792),
        (frozenset({Role.CONTROLPLANE}), 8, 23.4, 800, 3072),
        (WORKER, 192, 2000, 300, 4096),
        (ALL_ROLES, 1, 0.45, 200, 0),
    ],
)
def test_the_amount_follows_roles_and_size(roles, cores, gib, millicores, mib):
    assert reservations.full_amount(roles, host(cores, gib)) == Resources(
        millicores=millicores, memory_mib=mib
    )


def test_pods_keep_most_of_any_host_and_a_larger_host_never_reserves_less():
    hosts = [host(1 + step // 8, step / 16) for step in range(4, 2400)]
    amounts = [reservations.full_amount(ALL_ROLES, facts) for facts in hosts]
    for facts, amount in zip(hosts, amounts, strict=True):
        assert amount.millicores <= 200 * facts.cores and amount.memory_mib << 20 < 0.45 * facts.memory
    assert all(smaller.capped_at(larger) == smaller for smaller, larger in pairwise(amounts))


@pytest.mark.parametrize(("first", "later"), [(6.99, 7.01), (7.01, 6.99)])
def test_memory_that_moves_across_the_edge_of_a_size_changes_nothing(first, later):
    full = reservations.full_amount(WORKER, host(4, first))
    recorded = Reservation(full=full, granted=full)
    assert reservations.full_amount(WORKER, host(4, later)) != full
    assert reservations.full_amount(WORKER, host(4, later), recorded) == full
    assert reservations.full_amount(WORKER, host(4, 15.6), recorded).memory_mib == 1024


def test_the_manual_has_the_tables():
    manual = (CHECKOUT / "docs/reference/reservations.md").read_text()
    for table, size, unit in (
        (reservations.MILLICORES_BY_CORES, "", "m"),
        (reservations.MIB_BY_GIB, " GiB", "Mi"),
    ):
        for least, shares in table.items():
            assert f"| {least}{size} | {' | '.join(f'{share}{unit}' for share in shares)} |" in manual


def test_a_new_node_reserves_its_full_amount():
    assert settings(inputs())["kubeReserved"] == {"cpu": "750m", "memory": "2304Mi"}


def test_a_node_that_rke_runs_reserves_nothing_unasked():
    assert inputs({layout.KUBELET: ContainerSeen(True, None, by_rke=True)}).record.reservation is None


@pytest.mark.parametrize(("stage", "reserves"), [("converting", False), ("closing", True)])
def test_a_takeover_reserves_only_once_every_node_has_converted(stage, reserves):
    given = inputs()
    cluster = replace(given.cluster, state=given.cluster.state.but(rke=Takeover(stage=stage)))
    assert ("kubeReserved" in settings(replace(given, cluster=cluster))) == reserves


@pytest.mark.parametrize(
    "own",
    [
        {"extra_args": {"kube-reserved": "memory=1Gi"}},
        {"extra_args": {"system-reserved": "cpu=1"}},
        {"extra_args": {"reserved-cpus": "0"}},
        {"extra_args": {"config-dir": "/etc/kubernetes/kubelet.d"}},
        {"extra_args": {"cpu-manager-policy": "static"}},
        {"extra_args_array": {"reserved-memory": ["0:memory=1Gi"]}},
        {"config": {"systemReserved": {"memory": "1Gi"}}},
        {"config": {"kubeReserved": {"memory": "1Gi"}}},
        {"config": {"kubeReserved": {}}},
        {"config": {"reservedSystemCPUs": "0"}},
        {"pool": {"config": {"systemReserved": {"memory": "1Gi"}}}},
        {"pool": {"extra_args": {"kube-reserved": "cpu=1"}}},
    ],
)
def test_nothing_is_added_to_the_users_reservation(own):
    given = inputs(**own)
    assert given.record.reservation is None
    # The record may be from before the user's edit.
    for record in (given.record, inputs().record):
        found = settings(replace(given, record=record)).get("kubeReserved")
        assert found == own.get("config", {}).get("kubeReserved")


@pytest.mark.parametrize(("millicores", "mib"), [(0, 0), (0, 250), (750, 2304)])
def test_a_reservation_that_a_step_cuts_is_what_the_next_plan_wants(millicores, mib):
    given, amount = inputs(config={"maxPods": 50}), Resources(millicores=millicores, memory_mib=mib)
    record = given.record.but(reservation=given.record.reservation.but(granted=amount))
    assert (
        kubelet.with_reservation(container(given), amount).digest
        == container(replace(given, record=record)).digest
    )


@pytest.mark.parametrize(
    ("own", "mib"),
    [
        ({}, 100),
        ({"config": {"evictionHard": {"memory.available": "1Gi"}}}, 1024),
        ({"config": {"evictionSoft": {"memory.available": "25%"}}}, 2048),
        ({"config": {"evictionHard": {"memory.available": "100%"}}}, 100),
        ({"config": {"evictionHard": {"memory.available": "much"}}}, 100),
        (
            {
                "config": {"evictionHard": {"memory.available": "1Gi"}},
                "extra_args": {"eviction-hard": "nodefs.available<5%,memory.available<500Mi"},
            },
            500,
        ),
    ],
)
def test_the_eviction_threshold_is_the_users(own, mib):
    assert reservations.eviction_threshold(Kubelet.model_validate(own), 8 * GIB) == mib << 20


BY_PRIORITY = [
    {"priority": 0, "shutdownGracePeriodSeconds": 60},
    {"priority": 9, "shutdownGracePeriodSeconds": 20},
]


@pytest.mark.parametrize(
    ("own", "periods", "delay"),
    [
        ({}, ("45s", "15s"), 45),
        ({"config": {"shutdownGracePeriod": "2m"}}, ("2m", None), 120),
        ({"pool": {"config": {"shutdownGracePeriod": "10s"}}}, ("10s", None), 30),
        ({"config": {"shutdownGracePeriod": "0s"}}, ("0s", None), None),
        ({"config": {"shutdownGracePeriodByPodPriority": BY_PRIORITY}}, (None, None), 80),
        ({"config": {"shutdownGracePeriodByPodPriority": "soon"}}, (None, None), None),
        ({"config": {"featureGates": {"GracefulNodeShutdown": False}}}, (None, None), None),
        ({"extra_args": {"feature-gates": "A=true,GracefulNodeShutdown=false"}}, (None, None), None),
        ({"extra_args": {"feature-gates": "AllBeta=false"}}, (None, None), None),
        ({"extra_args": {"config-dir": "/etc/kubernetes/kubelet.d"}}, (None, None), None),
    ],
)
def test_logind_waits_as_long_as_the_kubelet_needs(own, periods, delay):
    given = inputs(**own)
    found = settings(given)
    assert (found.get("shutdownGracePeriod"), found.get("shutdownGracePeriodCriticalPods")) == periods
    assert logind(given).splitlines() == ["[Login]", *([f"InhibitDelayMaxSec={delay}"] if delay else [])]
