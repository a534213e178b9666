"""Files as people really save them."""

import codecs
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kdeploy.config import outline, read, read_text
from tests.unit.config.helpers import NODE, config_of, only_problem

CLEAN = "# Zürich\n" + NODE + "addons: |\n  kind: List\n  items: []\ncluster_name: prod\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        codecs.BOM_UTF8 + CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-32"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.rstrip().encode(),
        f"%YAML 1.1\n---\n{CLEAN}...\n".encode(),
        f"---\n---\n{CLEAN}---\n".encode(),
        f"{CLEAN}\t\n\x1a".encode(),
        CLEAN.replace("user: ops", "user:\tops\t# who").encode(),
    ],
)
def test_how_a_file_is_saved_changes_nothing(tmp_path, content):
    (tmp_path / "cluster.yml").write_bytes(content)
    reading = read(tmp_path / "cluster.yml")
    assert (reading.config, reading.problems) == (config_of(CLEAN), [])


def test_anchors_and_merge_keys_change_nothing():
    reading = read_text(
        """\
defaults: &all {user: nobody, role: &roles [controlplane, etcd, worker]}
x-login: &login {user: ops}
nodes:
  - address: 192.0.2.1
    <<: [*login, *all]
    role: *roles
""",
        strict=True,
    )
    assert (reading.config, reading.problems) == (config_of(NODE), [])


def test_a_repeated_block_is_merged_as_rke_does():
    text = NODE + "services: {etcd: {uid: 1, gid: 2}}\nservices: {etcd: {uid: 3}}"
    etcd = config_of(text).services.etcd
    assert (etcd.uid, etcd.gid) == (3, 2)
    problem = only_problem(text)
    assert problem.line == 6
    assert "line 5" in problem.message


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (NODE.replace("    user", "\tuser"), 3, "tab"),
        (NODE.replace("ops", "\u201cops\u201d"), 3, "curly quotes"),
        (NODE + "cluster_name: \u2018a: b\u2019", 5, "curly quotes"),
        (NODE.replace("    user", "\u00a0\u00a0\u00a0\u00a0user"), 3, "non-breaking"),
        (NODE.replace("user: ", "user:\u00a0"), 3, "non-breaking"),
        (NODE.replace("ops", "{{ user }}"), 3, "template"),
        ("cluster_name:\u00a0a\n\n# hosts\n" + NODE, 1, "non-breaking"),
        (f"```yaml\n{NODE}```\n", 1, "Markdown"),
        (NODE + "<<<<<<< HEAD\na: b\n", 5, "merge conflict"),
        (NODE + "---\ncluster_name: a", 6, "second YAML document"),
        (NODE + "a: &a [*a]", 5, "alias"),
        (NODE + "a: " + "[" * 200, 5, "nested"),
        (NODE + 'cluster_name: "a\\0"', 5, "NUL"),
        ("[etcd]\nnode1\n", None, "--from-inventory"),
        ("all:\n  hosts:\n", 1, "--from-inventory"),
        ("# nothing\n", None, "empty"),
    ],
)
def test_unreadable_text_is_named(text, line, words):
    problem = only_problem(text)
    assert (problem.level, problem.line) == ("error", line)
    assert words in problem.message


def test_a_value_that_is_not_utf8_is_not_guessed(tmp_path):
    (tmp_path / "cluster.yml").write_bytes((NODE + "cluster_name: Zürich").encode("cp1252"))
    [problem] = read(tmp_path / "cluster.yml").errors
    assert (problem.line, "UTF-8" in problem.message) == (5, True)


def test_limits(tmp_path):
    laughs = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
    assert "aliases" in only_problem(laughs).message
    nodes = "".join(f"- address: n{n}\n  role: [worker]\n" for n in range(5002))
    assert "5,000 nodes" in only_problem("nodes:\n" + nodes).message
    assert "5,000" in only_problem("n: &n {address: a, role: [etcd]}\nnodes: [" + "*n," * 5001 + "]").message
    (tmp_path / "cluster.yml").write_bytes(b"#" * 10_000_001)
    assert "10 MB" in read(tmp_path / "cluster.yml").errors[0].message


FUZZ = settings(max_examples=300, derandomize=True, deadline=None, database=None)
PIECES = [*"\t\r\n :-#&*!|>'\"%@`[]{},?\\\0\u201c\u00a0\x85", "<<: ", "&a ", "*a", "---\n", "\\U", "%YAML "]


@FUZZ
@given(
    st.lists(st.tuples(st.integers(0, len(CLEAN)), st.integers(0, 6), st.sampled_from(PIECES)), max_size=5)
)
def test_damaged_text_gives_a_model_or_an_error(edits):
    text = CLEAN
    for position, length, piece in edits:
        text = text[:position] + piece + text[position + length :]
    reading = read_text(text)
    assert (reading.config is None) == bool(reading.errors)


KEYS = [f"{key}.{name}".lstrip(".") for key, block in outline.blocks().items() for name in block.attributes()]
VALUES = st.recursive(
    st.sampled_from(
        [None, "", 0, -1, True, 1e99, "a", "1.34", "::", "/", "10.0.0.0/32", "~x", "²", "9" * 5000]
    ),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["env", "file", "a", "0", "", "secret", "kubernetes"]), inner, max_size=2
        )
    ),
    max_leaves=4,
)


@FUZZ
@given(st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=6))
def test_any_value_under_any_key_gives_a_model_or_an_error(values):
    data = {"nodes": [{"address": "a", "role": ["etcd", "controlplane"]}]}
    # Deeper keys first, so that a value for a block replaces the block.
    for key in sorted(values, key=lambda key: -key.count(".")):
        *parents, name = key.split(".")
        block = data
        for parent, following in zip(parents, [*parents[1:], name], strict=False):
            block = block[0] if parent == "*" else block.setdefault(parent, [{}] if following == "*" else {})
        block[name] = values[key]
    reading = read_text(json.dumps(data))
    assert (reading.config is None) == bool(reading.errors)
