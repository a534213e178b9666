"""When the user's files reach a node, and what they restart."""

from kdeploy.plan import actions
from tests.unit.plan.test_properties import ancestors
from tests.unit.plan.world import World, config_for

ROLES = {"n1": "ecw", "n2": "ecw", "n3": "ecw", "n4": "w"}
PATH = "/etc/kubernetes/audit.yaml"


def with_file(content, flag=PATH, **keys):
    services = {"kube-api": {"extra_args": {"audit-webhook-config-file": flag}}}
    return config_for(ROLES, files=[{"path": PATH, "content": content, **keys}], services=services)


def changed(first, second):
    world = World()
    world.converge(first)
    assert world.plan(first).steps == ()
    return world.plan(second)


def replaced(plan):
    return {
        step.action.container.name for step in plan.steps if isinstance(step.action, actions.RunContainer)
    }


def test_a_new_node_has_its_files_before_any_component():
    plan = World().plan(with_file("one"))
    before = ancestors(plan)
    for step in (step for step in plan.steps if isinstance(step.action, actions.StartsContainer)):
        assert f"<{step.node} configure files>" in map(repr, before[step])


def test_a_changed_file_reaches_a_node_only_when_the_last_has_survived_it():
    plan = changed(with_file("one"), with_file("two"))
    before = {repr(step): set(map(repr, needs)) for step, needs in ancestors(plan).items()}
    assert replaced(plan) == {"kube-apiserver"}
    assert "<n1 replace kube-apiserver>" in before["<n2 configure files>"]
    assert "<n2 configure files>" in before["<n2 replace kube-apiserver>"]


def test_a_new_program_on_the_kubelets_path_restarts_nothing():
    script = [{"path": "/usr/local/bin/tidy", "content": "true"}]
    assert replaced(changed(config_for(ROLES), config_for(ROLES, files=script))) == set()


def test_only_a_whole_name_or_the_list_makes_a_reader():
    other = {"flag": f"{PATH}.old"}
    assert replaced(changed(with_file("one", **other), with_file("two", **other))) == set()
    listed = other | {"restarts": ["kube-proxy"]}
    assert replaced(changed(with_file("one", **listed), with_file("two", **listed))) == {"kube-proxy"}
