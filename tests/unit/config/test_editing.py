import json

import pytest

from kdeploy.config.editing import check_removable, remove_nodes
from kdeploy.support.errors import InputError

HEAD = "# Zürich\nnodes:  # ours\n"
A = "  - address: a\n    role: [etcd]\n"
ABOVE = "\n  # about b\n"
B = "  -\n    address: 192.0.2.2  # old\n    hostname_override: B\n    ssh_key: |\n      - key\n    taints:\n"
C = "  - &c {address: c,\n     role: [worker]}  # spare\n"
D = "  - address: d\n    ssh_key: |\n      text\n"
TAIL = "\n# the end\ncluster_name: x\n"
PARTS = {"head": HEAD, "a": A, "above": ABOVE, "b": B, "c": C, "d": D, "tail": TAIL}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cluster.yml"


@pytest.mark.parametrize("names", [["a"], ["b"], ["c"], ["d"], ["a", "c", "d"], ["absent"]])
@pytest.mark.parametrize(
    ("codec", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\n")]
)
def test_block_entries_go_and_every_other_byte_stays(path, names, codec, newline):
    def saved(parts):
        return "".join(parts).replace("\n", newline).encode(codec)

    path.write_bytes(saved(PARTS.values()))
    remove_nodes(path, names)
    assert path.read_bytes() == saved(text for name, text in PARTS.items() if name not in names)


@pytest.mark.parametrize("codec", ["utf-16-be", "utf-16-le", "utf-32-be", "utf-32-le"])
@pytest.mark.parametrize("mark", ["\ufeff", ""])
def test_the_byte_order_stays(path, codec, mark):
    path.write_bytes((mark + HEAD + A + D).encode(codec))
    remove_nodes(path, ["a"])
    assert path.read_bytes() == (mark + HEAD + D).encode(codec)


@pytest.mark.parametrize(
    ("before", "names", "after"),
    [
        ("nodes: [{address: a}, {address: b}]", ["a"], "nodes: [{address: b}]"),
        ("nodes: [{address: a}, {address: b}, {address: c}]", ["b", "c"], "nodes: [{address: a}]"),
        (
            "nodes: [\n  {address: a},  # one\n  {address: b}  # two\n]\n",
            ["b"],
            "nodes: [\n  {address: a}  # one\n]\n",
        ),
        ("nodes: [\n  {address: a},\n  {address: b},\n]\n", ["b"], "nodes: [\n  {address: a},\n]\n"),
        ("nodes:\n- address: a\n- address: b", ["b"], "nodes:\n- address: a\n"),
        (
            "x-b: &b {address: b}\nnodes:\n- *b\n- address: a\n",
            ["b"],
            "x-b: &b {address: b}\nnodes:\n- address: a\n",
        ),
        (
            json.dumps({"nodes": [{"address": "a"}, {"address": "b"}]}, indent=2),
            ["b"],
            json.dumps({"nodes": [{"address": "a"}]}, indent=2),
        ),
    ],
)
def test_other_layouts(path, before, names, after):
    path.write_text(before)
    remove_nodes(path, names)
    assert path.read_text() == after


@pytest.mark.parametrize(
    "text",
    [
        "nodes:\n- &first {address: a, user: ops}\n- {<<: *first, address: b}\n",
        "x-user: &u root\nnodes:\n- {address: a, user: &u ops}\n- {address: b, user: *u}\n",
        "x-all: &all [{address: a}, {address: b}]\nnodes: *all\n",
    ],
)
@pytest.mark.parametrize("action", [check_removable, remove_nodes])
def test_an_edit_that_would_change_more_is_refused(path, text, action):
    path.write_text(text)
    with pytest.raises(InputError, match="--keep-config"):
        action(path, ["a"])
    assert path.read_text() == text


def test_the_link_and_the_mode_stay_and_checking_writes_nothing(path, tmp_path):
    target = tmp_path / "real.yml"
    target.write_text(HEAD + A + D)
    target.chmod(0o664)
    path.symlink_to(target)
    check_removable(path, ["d"])
    assert target.read_text() == HEAD + A + D
    remove_nodes(path, ["d"])
    assert (path.is_symlink(), target.stat().st_mode & 0o777, target.read_text()) == (True, 0o664, HEAD + A)
