"""`include` and `node_defaults`."""

import json
import re
from pathlib import Path

import pytest
import yaml

from kdeploy import Cluster
from kdeploy.config import local_paths, outline, read, read_text
from kdeploy.config.fields import local_path
from kdeploy.config.secret_keys import _parts_of
from tests.unit.config.helpers import NODE, ROOT, private_key


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write files by name, and read the first of them."""
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)
        return read(next(iter(files)))

    return write


def said(reading):
    return [problem.describe("cluster.yml") for problem in reading.problems]


def test_mappings_merge_lists_replace_and_null_removes(write):
    reading = write(
        {
            "cluster.yml": "include: [a.yml, b.yml]\nservices: {kube-api: {extra_args: {v: 3, gone: null}}}\n",
            "a.yml": NODE + "concurrency: 5\nauthentication: {sans: [a.example]}\n"
            "services: {kube-api: {extra_args: {v: 1, gone: x, kept: y}}}\ncluster_name: a\n",
            "b.yml": "concurrency: 7\nauthentication: {sans: [b.example]}\ncluster_name: ~\n",
        }
    )
    config = reading.config
    assert said(reading) == [] and not config.is_set("cluster_name")
    assert (config.concurrency, config.authentication.sans) == (7, ("b.example",))
    assert config.services.kube_api.extra_args == {"v": "3", "kept": "y"}


def test_a_file_that_is_included_twice_does_not_undo_the_layer_between(write):
    files = {"cluster.yml": "include: [a.yml, b.yml]\n", "base.yml": NODE + "concurrency: 1\n"}
    reading = write(files | {"a.yml": "include: base.yml\nconcurrency: 2\n", "b.yml": "include: base.yml\n"})
    assert reading.config.concurrency == 2


def test_a_reference_replaces_another_kind_of_reference_but_labels_merge(write, monkeypatch):
    monkeypatch.setenv("PHRASE", "from the variable")
    reading = write(
        {
            "cluster.yml": "include: a.yml\nssh_key_passphrase: {env: PHRASE}\npools: {p: {labels: {env: x}}}\n",
            "a.yml": NODE + "ssh_key_passphrase: {file: absent}\npools: {p: {labels: {file: y}}}\n",
        }
    )
    assert reading.config.ssh_key_passphrase.get_secret_value() == "from the variable"
    assert reading.config.pools["p"].labels == {"env": "x", "file": "y"}


def test_each_problem_names_the_file_and_line_that_it_came_from(write):
    reading = write(
        {
            "cluster.yml": "include: [base/a.yml]\ntimeouts:\n  ssh: soon\nservices:\nnodes:\n"
            "  - {address: a, role: [etcd, controlplane], labels: {ok: 'a b'}}\n  - {address: b}\n",
            "base/a.yml": "timeouts:\n  ssh: 5\n  pull: never\nnode_defaults:\n  user: ops\n  role: worker\n"
            "  port: many\n  labels: {'bad key': x}\nservices: {etcd: {snapshot: false}}\ndns: {provider: x}\n",
        }
    )
    assert [re.match(r"(\S+) (.+?):", line).groups() for line in said(reading)] == [
        ("cluster.yml:3:", "timeouts.ssh"),
        ("cluster.yml:4:", "services"),
        ("cluster.yml:6:", "nodes.0.labels.ok"),
        ("base/a.yml:3:", "timeouts.pull"),
        ("base/a.yml:7:", "node_defaults.port"),
        ("base/a.yml:8:", "node_defaults.labels.bad key"),
        ("base/a.yml:10:", "dns.provider"),
    ]
    assert "removes what base/a.yml sets" in said(reading)[1]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.yml": "include: [cluster.yml]\n"}, r"a.yml:1: include.0: .*cluster.yml -> a.yml -> cluster.yml"),
        ({"a.yml": "\ninclude: [./a.yml]\n"}, r"a.yml:2: include.0: .*a.yml -> a.yml"),
        ({}, r"cluster.yml:1: include.0: a.yml cannot be read: No such file"),
        ({"a.yml": ""}, r"a.yml: is empty"),
        ({"a.yml": "- {address: a}\n"}, r"a.yml:1: .*`nodes_from`"),
        ({"a.yml": "sudo: true\n\tdns: {}\n"}, r"a.yml:2: has a tab"),
        ({"a.yml": "include: {a: b}\n"}, r"a.yml:1: include: must be a list"),
        ({"a.yml": "sudo: x\nsops:\n  mac: x\n"}, r"a.yml:2: is encrypted by SOPS"),
        (
            {"a.yml": "node_defaults: {address: a}\n"},
            r"a.yml:1: node_defaults.address: must be different for each node",
        ),
        ({"a.yml": "includes: [b.yml]\n"}, r"a.yml:1: includes: unknown key; did you mean `include`"),
        ({"a.yml": "nodes_form: [m.csv]\n"}, r"a.yml:1: nodes_form: unknown key; did you mean `nodes_from`"),
        ({"a.yml": "dns:\n  nodes_from: [m.csv]\n"}, r"a.yml:2: dns.nodes_from: .*the top level"),
    ],
)
def test_a_layer_that_cannot_be_used_is_an_error(write, files, message):
    reading = write({"cluster.yml": f"include: [a.yml]\n{NODE}"} | files)
    assert reading.config is None and re.match(message, said(reading)[0])


@pytest.mark.parametrize(("count", "is_valid"), [(100, True), (101, False)])
def test_a_configuration_has_at_most_100_files(write, count, is_valid):
    chain = {f"{number}.yml": f"include: [{number + 1}.yml]\n" for number in range(1, count)}
    reading = write(chain | {f"{count}.yml": NODE})
    assert bool(reading.config) == is_valid and ("at most 100 files" in "".join(said(reading))) != is_valid


def test_a_path_is_relative_to_the_file_that_names_it(write, tmp_path, monkeypatch):
    write(
        {
            "clusters/prod/cluster.yml": f"include: [../base.yml]\n{NODE}",
            "clusters/base.yml": "node_defaults: {ssh_key_path: key}\naddons_include: [m.yaml, 'https://x.example/m']\n"
            "files: [{path: /etc/a, content: {file: a.txt}}]\n"
            "charts: [{name: a, chart: shop, values_files: v.yaml, values: {p: {file: a.txt}}},\n"
            "  {name: b, chart: shop, version: 1.0.0, repository: 'https://x.example'}]\n",
            "clusters/key": private_key(),
            "clusters/a.txt": "the base's",
            "a.txt": "a stranger's",
        }
    )
    monkeypatch.chdir("clusters")  # from here, ../a.txt is the stranger's
    reading = read("prod/cluster.yml")
    config, (local, remote) = reading.config, reading.config.charts
    paths = [config.nodes[0].ssh_key_path, config.addons_include[0].path, local.path, *local.values_files]
    assert [path.resolve() for path in paths] == [
        tmp_path / "clusters" / name for name in ("key", "m.yaml", "shop", "v.yaml")
    ]
    assert config.files[0].content == local.values["p"].get_secret_value() == "the base's"
    assert (config.addons_include[1].url, remote.chart) == ("https://x.example/m", "shop")
    assert reading.sources.node_defaults == {"ssh_key_path": "../key"}


def test_every_path_of_the_model_is_known_as_one():
    keys = [
        f"{parent}.{name}".lstrip(".").replace("*", "0")
        for parent, block in outline.blocks().items()
        for name, field in block.model_fields.items()
        if any(
            getattr(part, "func", None) is local_path
            for part in (*_parts_of(field.annotation), *field.metadata)
        )
    ]
    assert len(keys) > 5 and [key for key in keys if not local_paths._PATH_KEYS.fullmatch(key)] == []


def test_a_node_wins_over_the_defaults_key_by_key():
    key = json.dumps(private_key())
    first, second = read_text(
        f"node_defaults: {{user: ops, role: [worker], pool: p, labels: {{a: '1', b: '1'}}, ssh_key: {key},\n"
        "  taints: [{key: t, effect: NoSchedule}]}\npools: {p: }\nnodes:\n"
        "  - {address: a, role: [etcd, controlplane], pool: null, labels: {a: '2', b: null}, taints: [],\n"
        "     ssh_key_path: own}\n"
        "  - {address: b, user: ''}\n"
    ).config.nodes
    assert (first.roles, first.pool, first.labels, first.taints) == (
        {"etcd", "controlplane"},
        None,
        {"a": "2"},
        (),
    )
    assert (first.ssh_key, first.ssh_key_path.name) == (None, "own")
    assert (second.user, second.roles, second.pool, len(second.taints)) == ("ops", {"worker"}, "p", 1)


def test_the_printed_configuration_is_the_merged_one_without_secrets(write, monkeypatch):
    monkeypatch.delenv("ABSENT", raising=False)
    reading = write(
        {
            "cluster.yml": "include: a.yml\nnodes_from: m.csv\nx-mine: hunter2\npasword: hunter2\n",
            "a.yml": "node_defaults: {user: ops, ssh_key_passphrase: hunter2}\nkubernetes_version: 1.34\n"
            "private_registries: [{url: a.example, user: u, password: hunter2},"
            " {url: b.example, user: u, password: {env: ABSENT}}]\n",
            "m.csv": "name,address,role\nn1,192.0.2.1,etcd controlplane worker\n",
        }
    )
    printed = yaml.safe_load(text := reading.merged_text())
    assert "hunter2" not in text and printed.keys() == {"kubernetes_version", "private_registries", "nodes"}
    assert printed["private_registries"][1]["password"] == {"env": "ABSENT"}
    assert printed["nodes"][0].items() >= {"hostname_override": "n1", "user": "ops"}.items()
    # A masked password must never be applied as the real one.
    assert {p.key for p in read_text(text).errors if "placeholder" in p.message} == {
        "private_registries.0.password",
        "nodes.0.ssh_key_passphrase",
    }


def test_a_mapping_may_include_files_and_their_problems_keep_their_lines(write):
    write({"base.yml": NODE + "concurrency: many\n"})
    [problem] = Cluster(config={"include": ["base.yml"], "sudo": True}).validate().problems
    assert (problem.file, problem.line) == (Path("base.yml"), 5)


@pytest.mark.parametrize(("name", "count"), [("dev", 1), ("stage", 3), ("prod", 6)])
def test_the_layered_examples_are_valid(name, count):
    reading = Cluster(ROOT / f"inventories/layered/{name}/cluster.yml", strict=True).validate()
    assert reading.tolerating_absent_secrets().errors == [] and len(reading.nodes) == count
    assert {node.user for node in reading.nodes} == {"ops"}
