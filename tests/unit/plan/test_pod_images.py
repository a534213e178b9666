"""Add-ons' images are on a node before a pod can ask for them."""

from dataclasses import replace

import pytest

from kdeploy.desired.addons.builtin import builtin_workloads
from kdeploy.desired.model import Addon
from kdeploy.model.objects import AddonChange
from kdeploy.plan import actions
from tests.unit.plan.test_properties import ancestors
from tests.unit.plan.world import World, config_for, desiring, make_plan

ROLES = {"n1": "ecw", "n2": "ec", "n3": "w"}
NETWORK, INGRESS = "example.com/network:1", "example.com/ingress:1"


def daemon_set(image, **spec):
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": "a"},
        "spec": {"template": {"spec": {"containers": [{"image": image}], **spec}}},
    }


def plan_for(world, roles, changes=None, **ingress):
    addons = (
        Addon("ingress", (daemon_set(INGRESS, **ingress),)),
        Addon("network", (daemon_set(NETWORK, tolerations=[{"operator": "Exists"}]),), is_urgent=True),
        Addon("users", (daemon_set("example.com/theirs:1"),), is_users=True),
    )
    given = desiring(world.given(config_for(roles)), addons=addons, addon_workloads=builtin_workloads(addons))
    if changes:
        api = replace(given.observed.api, addon_changes=changes)
        given = replace(given, observed=replace(given.observed, api=api))
    return make_plan(given)


def pulls(steps):
    found = (step for step in steps if isinstance(step.action, actions.PullPodImages))
    return {(step.node, image) for step in found for image in step.action.references}


def before(plan, node, title):
    [step] = (step for step in plan.steps if (step.node, step.action.title) == (node, title))
    return pulls(ancestors(plan)[step])


@pytest.fixture
def world():
    world = World()
    world.converge(config_for(ROLES))
    return world


def test_a_new_cluster_pulls_while_its_control_plane_starts_and_the_network_first():
    plan = plan_for(World(), ROLES)
    assert pulls(plan.steps) == {*((node, NETWORK) for node in ROLES), ("n1", INGRESS), ("n3", INGRESS)}
    assert before(plan, "n1", "start kube-apiserver") == before(plan, "n1", "start kubelet") == set()
    assert before(plan, None, "apply network") == {("n1", NETWORK), ("n2", NETWORK)}
    assert ("n1", INGRESS) in before(plan, None, "apply ingress")
    assert before(plan, "n3", "start kubelet") == {("n3", NETWORK), ("n3", INGRESS)}


@pytest.mark.parametrize(
    ("ingress", "nodes"),
    [
        ({"nodeSelector": {"zone": "a"}}, set()),
        ({"nodeSelector": {"kubernetes.io/os": "linux", "kubernetes.io/hostname": "n3"}}, {"n3"}),
        ({"tolerations": [{"effect": "NoSchedule", "operator": "Exists"}]}, {"n1", "n3"}),
        (
            {"tolerations": [{"effect": e, "operator": "Exists"} for e in ("NoSchedule", "NoExecute")]},
            set(ROLES),
        ),
    ],
)
def test_an_image_goes_only_where_its_pods_can_run(ingress, nodes):
    assert {
        node for node, image in pulls(plan_for(World(), ROLES, **ingress).steps) if image == INGRESS
    } == nodes


def test_a_new_node_of_any_role_has_the_images_before_its_kubelet_starts(world):
    plan = plan_for(world, ROLES | {"n4": "ecw"})
    assert pulls(plan.steps) == before(plan, "n4", "start kubelet") == {("n4", NETWORK), ("n4", INGRESS)}


def test_nodes_that_run_get_only_an_image_that_is_new(world):
    assert pulls(plan_for(world, ROLES).steps) == set()
    assert pulls(plan_for(world, ROLES, {"ingress": AddonChange(changed={"a": {}})}).steps) == set()
    plan = plan_for(
        world, ROLES, {"ingress": AddonChange(changed={"a": {}}, new_images=frozenset({INGRESS}))}
    )
    assert pulls(plan.steps) == before(plan, None, "apply ingress") == {("n1", INGRESS), ("n3", INGRESS)}
