"""`nodes_from`."""

import json
import re
from pathlib import Path

import pytest

from kdeploy.config import read

CSV = 'name,address,role,port\nn1,192.0.2.1,"controlplane,etcd",2222\nn2,192.0.2.2,,\n'
NODES = [("n1", "192.0.2.1", ["controlplane", "etcd"], 2222), ("n2", "192.0.2.2", ["worker"], None)]
MACHINES = [
    {"name": "n1", "address": "192.0.2.1", "role": ["controlplane", "etcd"], "port": 2222},
    {"name": "n2", "address": "192.0.2.2", "role": None, "port": None},
]
BY_NAME = {machine["name"]: {k: v for k, v in machine.items() if k != "name"} for machine in MACHINES}


def outputs(**values):
    return json.dumps(
        {name: {"sensitive": False, "type": "x", "value": v} for name, v in values.items()}, indent=2
    )


@pytest.fixture
def reading_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def reading_of(content, name="m.csv", settings="", **keys):
        if content is not None:
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        entry = json.dumps({"path": name, **keys})
        defaults = "node_defaults: {user: ops, role: [worker]}"
        Path("cluster.yml").write_text(f"{defaults}\nnodes_from: [{entry}]\n{settings}")
        return read("cluster.yml")

    return reading_of


def nodes_of(reading):
    return [(n.name, n.address, sorted(n.roles), n.port) for n in reading.require("cluster.yml").nodes]


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        CSV.replace("\n", "\r").removesuffix("\r"),
        CSV.replace(",", "\t").replace("e\tetcd", "e,etcd").encode("utf-16"),
        "sep=;\nname;address;role;port\nn1;192.0.2.1;controlplane, etcd;2222,00\nn2;192.0.2.2;;\n",
        f"Rack 4,,,\nExported today,,,\n,,,\n{CSV},,,\n\n# spare: n3\n\x1a",
        ",Host Name , IP Address,ROLES,SSH Port,,\n,n1\u00a0,'192.0.2.1,Control Plane / etcd,2222.0,,\n"
        ',N2,"=""192.0.2.2"""\n',
        "name,address,role,port,x-notes\nn1,192.0.2.1,etcd;controlplane,2222,Zürich\n"
        'n2,192.0.2.2,,,"two\nlines"\n'.encode("cp1252"),
        CSV.replace("\nn2", "\nname,address,role,port\nn2"),
    ],
)
def test_a_table_gives_the_same_nodes_however_it_was_saved(reading_of, content):
    reading = reading_of(content)
    assert nodes_of(reading) == NODES and reading.problems == []


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        (json.dumps(MACHINES, indent="\t"), {}),
        (json.dumps(BY_NAME).encode("utf-16"), {}),
        (json.dumps({"nodes": MACHINES}), {}),
        (outputs(machines=MACHINES), {}),
        (outputs(nodes=BY_NAME, vip="192.0.2.9"), {}),
        (outputs(nodes=[], others=MACHINES), {"output": "others"}),
        ("n1: {ip: 192.0.2.1, roles: 'etcd, controlplane', port: 2222}\nn2: 192.0.2.2\n", {}),
    ],
)
def test_json_yaml_and_terraform_give_the_same_nodes(reading_of, content, keys):
    reading = reading_of(content, "m.json", **keys)
    assert nodes_of(reading) == NODES and reading.problems == []


def test_labels_and_taints_fit_into_cells_and_rows_follow_the_files_own_nodes(reading_of):
    table = 'address,pool,labels,label:example.com/rack,taints\nb,gpu,"a=1, b = 2",r4,gpu=yes:NoSchedule x:NoExecute\n'
    settings = "nodes: [{address: a, role: [etcd, controlplane]}]\npools: {gpu: }\n"
    first, second = reading_of(table, settings=settings).config.nodes
    assert (first.name, second.pool) == ("a", "gpu")
    assert second.labels.items() > {"a": "1", "b": "2", "example.com/rack": "r4"}.items()
    assert [(t.key, t.value, t.effect) for t in second.taints] == [
        ("gpu", "yes", "NoSchedule"),
        ("x", "", "NoExecute"),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.csv", None, r"cluster.yml:2: nodes_from.0: m.csv cannot be read: No such file"),
        ("m.xlsx", b"PK", r"cluster.yml:2: .*save the sheet as CSV"),
        ("m.csv", "", r"m.csv: is empty"),
        ("m.csv", "name,address\n", r"m.csv: lists no machine.*may_be_empty"),
        ("m.csv", "n1,192.0.2.1\n", r"m.csv:1: has no column `address`"),
        ("m.csv", CSV[:-4], r"m.csv:3: .*cut short"),
        ("m.csv", 'address,role\n192.0.2.1,"controlplane,etcd', r"m.csv:2: .*cut short"),
        (
            "m.csv",
            'address,role,x-note\na,etcd controlplane,"5 inch\nb,,\nc,,"\n',
            r"m.csv:2: .*close the quote",
        ),
        ("m.csv", "address,role\n192.0.2.1,controlplane,etcd\n", r"m.csv:2: has more cells.*quotes"),
        ("m.csv", CSV + "Total: 2,,,\n", r"m.csv:4: has a row without `address`"),
        ("m.csv", CSV.replace("role", "rol"), r"m.csv:1: rol: unknown column; did you mean `role`"),
        ("m.csv", CSV.replace("name", "Host"), r"m.csv:1: Host: unknown column; did you mean `name`"),
        ("m.csv", CSV.replace("port", "IP"), r"m.csv:1: has both `address` and `IP`"),
        (
            "m.csv",
            CSV.replace("192.0.2.2", "192002002"),
            r"m.csv:3: address: '192002002' is not an IP address",
        ),
        ("m.csv", CSV.replace("n2", "n1"), r"m.csv:3: name: duplicate node name n1"),
        ("m.csv", CSV.replace("etcd", "etdc"), r"m.csv:2: role: 'etdc' is not one of"),
        ("m.csv", CSV.replace("n2", "né").encode("cp1252"), r"m.csv:3: has text that is not UTF-8"),
        ("m.csv", "address,labels\na,fast\n", r"m.csv:2: has the label 'fast'"),
        ("m.csv", CSV.replace("n2", ""), r"m.csv:3: has a machine without `name`"),
        ("m.csv", CSV.replace("n2", "n 2"), r"m.csv:3: name: 'n 2' cannot be a node's name; set `name` to"),
        ("m.json", "[\n// rack 4\n]", r"m.json:2: has a comment"),
        ("m.json", "{}", r"m.json: lists no machine"),
        ("m.json", outputs(nodes=[]), r"m.json: lists no machine"),
        ("m.json", outputs(a=MACHINES, b=[]), r"m.json: has no output `nodes`; .* a, b"),
        ("m.json", 'nodes = [\n  "192.0.2.1",\n]\n', r"m.json:1: .*output -json"),
        ("m.json", '{"terraform_version": "1", "outputs": {}}', r"m.json: is Terraform's state"),
        ("m.json", '[\n{"name": "a", "address": null}]', r"m.json:2: has a machine without `address`"),
        ("m.json", json.dumps(MACHINES, indent=1).replace("2222", "99999"), r"m.json:9: port: must be less"),
        (
            "m.yml",
            "n1: {address: a, role: etcd controlplane}\nn1: {address: b}\n",
            r"m.yml:2: n1: duplicate key",
        ),
    ],
)
def test_a_list_that_cannot_be_trusted_is_an_error_that_names_the_cause(reading_of, name, content, message):
    reading = reading_of(content, name)
    assert reading.config is None
    assert any(re.match(message, problem.describe("cluster.yml")) for problem in reading.errors), (
        reading.errors
    )


def test_json_that_is_cut_short_anywhere_is_refused(reading_of):
    whole = outputs(nodes=MACHINES)
    for length in range(1, len(whole)):
        [problem] = reading_of(whole[:length], "m.json").problems
        assert "cut short" in problem.message


def test_a_list_may_be_empty_if_its_entry_says_so(reading_of):
    settings = "nodes: [{address: a, role: [etcd, controlplane, worker]}]"
    assert len(nodes_of(reading_of("[]", "m.json", settings, may_be_empty=True))) == 1


def test_other_columns_are_reported_once(reading_of):
    reading = reading_of(json.dumps([machine | {"rack": "r1"} for machine in MACHINES]), "m.json")
    assert nodes_of(reading) == NODES
    assert [(p.level, p.describe("")[:23]) for p in reading.problems] == [
        ("warning", "m.json:1: rack: ignored")
    ]


def test_a_mistyped_key_of_the_entry_is_an_error(reading_of):
    [problem] = reading_of(outputs(nodes=MACHINES, others=[]), "m.json", ouput="others").errors
    assert "did you mean `output`" in problem.message
