"""No code asks whether a name is that of a certain component or set-up. It asks their declarations instead."""

import ast

import pytest

from kdeploy.desired import layout
from kdeploy.desired.components.registry import COMPONENTS
from tests import CHECKOUT

NAMES = {*COMPONENTS, *layout.CORE_SETUPS, layout.FILES}
CONSTANTS = {key for key, value in vars(layout).items() if isinstance(value, str) and value in NAMES}
# These packages have their own use for the same words: keys of cluster.yml, and RKE's containers in the lab.
OTHER_MEANINGS = ("config", "lab")


def is_name(node):
    if isinstance(node, ast.Constant):
        return node.value in COMPONENTS
    if isinstance(node, ast.Attribute):
        return node.attr in CONSTANTS and ast.unparse(node.value) == "layout"
    return isinstance(node, ast.Name) and node.id in CONSTANTS


def lists_names(node):
    is_literal = isinstance(node, ast.Tuple | ast.List | ast.Set) and any(map(is_name, node.elts))
    return is_literal or ast.unparse(node) == "layout.CONTROL_PLANE"


def name_tests(source):
    """Yield the comparisons with a name. Looking one up, as in `layout.ETCD in host.containers`, is none."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.MatchValue) and is_name(node.value):
            yield node
        elif isinstance(node, ast.Compare):
            is_equality = isinstance(node.ops[0], ast.Eq | ast.NotEq)
            sides = (node.left, *node.comparators)
            if any(map(lists_names, sides)) or (is_equality and any(map(is_name, sides))):
                yield node


@pytest.mark.parametrize(
    ("source", "is_found"),
    [
        ("spec.name == layout.KUBELET", True),
        ('name != "kube-proxy"', True),
        ("name in (layout.RUNTIME, other)", True),
        ("names == (ETCD,)", True),
        ("name in layout.CONTROL_PLANE", True),
        ("match name:\n case layout.ETCD: pass", True),
        ("layout.ETCD in host.containers", False),
        ("role == Role.ETCD", False),
    ],
)
def test_the_search_finds_each_form(source, is_found):
    assert bool(list(name_tests(source))) == is_found


def test_no_module_tests_for_a_name():
    package = CHECKOUT / "kdeploy"
    found = [
        f"{path.relative_to(CHECKOUT)}:{node.lineno}: {ast.unparse(node)}"
        for path in sorted(package.rglob("*.py"))
        if path.relative_to(package).parts[0] not in OTHER_MEANINGS
        for node in name_tests(path.read_text())
    ]
    assert found == []
