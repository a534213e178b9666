import json
import random

import pytest
import yaml

from kdeploy.config import editing
from kdeploy.support.errors import InputError
from kdeploy.support.yaml_reader.tree import Unquoted
from kdeploy.support.yaml_reader.values import load_as_text

HEAD = "# Zürich\nnodes:  # ours\n"
A = "  - address: a\n    role: [etcd]\n"
ABOVE = "\n  # about b\n"
B = "  -\n    address: 192.0.2.2  # old\n    hostname_override: B\n    ssh_key: |\n      - key\n    taints:\n"
C = "  - &c {address: c,\n     role: [worker]}  # spare\n"
D = "  - address: d\n    ssh_key: |\n      text\n"
TAIL = "\n# the end\ncluster_name: x\n"
PARTS = {"head": HEAD, "a": A, "above": ABOVE, "b": B, "c": C, "d": D, "tail": TAIL}


def remove_nodes(path, names):
    editing.removal(path, names).write()


def check_removable(path, names):
    editing.removal(path, names).check()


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


def test_the_last_entry_leaves_an_empty_list_which_still_hides_an_included_one(path):
    path.write_text("nodes:  # ours\n  - address: a\nnodes_from: m.csv\n")
    remove_nodes(path, ["a"])
    assert path.read_text() == "nodes: []  # ours\nnodes_from: m.csv\n"


NEW = {"address": "192.0.2.9", "port": Unquoted("22"), "role": ["worker"]}
ON_ONE_LINE = "{address: 192.0.2.9, port: 22, role: [worker]}"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "nodes:\n  - address: a  # first\n\n# the end\nsudo: true\n",
            "nodes:\n  - address: a  # first\n  - address: 192.0.2.9\n    port: 22\n    role: [worker]\n"
            "\n# the end\nsudo: true\n",
        ),
        ("nodes:\r\n- {address: a}", f"nodes:\r\n- {{address: a}}\r\n- {ON_ONE_LINE}\r\n"),
        ("nodes: [{address: a}]  # all\n", f"nodes: [{{address: a}}, {ON_ONE_LINE}]  # all\n"),
        ("nodes: [\n  {address: a},\n]\n", f"nodes: [\n  {{address: a}},\n  {ON_ONE_LINE},\n]\n"),
        ("nodes: []  # none\nsudo: true\n", f"nodes:  # none\n  - {ON_ONE_LINE}\nsudo: true\n"),
        ("nodes:\nsudo: true\n", f"nodes:\n  - {ON_ONE_LINE}\nsudo: true\n"),
        ("nodes_from: m.csv\n# the end\n", f"nodes_from: m.csv\nnodes:\n  - {ON_ONE_LINE}\n# the end\n"),
        (
            '{"sudo": true}',
            '{"sudo": true, "nodes": [{"address": "192.0.2.9", "port": 22, "role": ["worker"]}]}',
        ),
    ],
)
def test_a_new_entry_takes_the_style_of_the_file_and_is_written_once(path, before, after):
    path.write_bytes(before.encode())
    for _ in range(2):
        editing.addition(path, [NEW]).write()
        assert path.read_bytes() == after.encode()


@pytest.mark.parametrize("text", ["no", "022", "1e3", "null", "a: b", "#x", "{a}", "it's", "é", "a\nb", "*a"])
def test_a_new_value_stays_text(path, text):
    path.write_text("nodes:\n  - address: a\n")
    editing.addition(path, [{"address": "b", "user": text}]).write()
    assert yaml.safe_load(path.read_text())["nodes"][1]["user"] == text


MOVE = {"address": "b", "hostname_override": "a", "host_key": None}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "- address: 'a'  # rack 1\n  host_key: k\n  role: etcd\n- address: z\n",
            "- address: b  # rack 1\n  role: etcd\n  hostname_override: a\n- address: z\n",
        ),
        ("- host_key: k\n  address: a\n", "- address: b\n  hostname_override: a\n"),
        ("- address: a\n  host_key: k", "- address: b\n  hostname_override: a\n"),
        ("- {host_key: k, address: a}  # x\n", "- {address: b, hostname_override: a}  # x\n"),
        ("- {address: a, host_key: k}\n", "- {address: b, hostname_override: a}\n"),
        ("- address: a\n  hostname_override:\n", "- address: b\n  hostname_override: a\n"),
    ],
)
def test_an_entry_changes_only_in_its_keys(path, before, after):
    path.write_text(f"nodes:\n{before}")
    editing.change(path, "a", MOVE).write()
    assert path.read_text() == f"nodes:\n{after}"


def test_an_entry_that_others_merge_is_not_changed(path):
    path.write_text(text := "nodes:\n- &a {address: a}\n- {<<: *a, address: c}\n")
    with pytest.raises(InputError, match="anchor"):
        editing.change(path, "a", MOVE).write()
    assert path.read_text() == text


@pytest.mark.parametrize("seed", range(40))
def test_adding_and_removing_an_entry_gives_the_same_bytes_in_any_layout(path, seed):
    choose = random.Random(seed).choice
    data = {
        "sudo": True,
        "nodes": [{"address": "a", "role": ["etcd"]}, {"address": "b", "labels": {"k": "v"}}],
    }
    style = {
        "default_flow_style": choose([None, True, False]),
        "indent": choose([2, 4]),
        "width": choose([30, 99]),
    }
    text = choose([yaml.safe_dump(data, **style), json.dumps(data, indent=choose([None, 2, "\t"])) + "\n"])
    before = text.replace("\n", choose(["\n", "\r\n"])).encode(choose(["utf-8", "utf-8-sig", "utf-16"]))
    path.write_bytes(before)
    editing.addition(path, [NEW]).write()
    assert load_as_text(path.read_bytes())["nodes"][2] == NEW
    remove_nodes(path, ["192.0.2.9"])
    assert path.read_bytes() == before
