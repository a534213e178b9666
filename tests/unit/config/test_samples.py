"""Real files from other people's repositories, where this machine has them."""

from pathlib import Path

import pytest
from ruamel.yaml import YAML

from kdeploy.config import read, read_text, starter
from kdeploy.config.inventory import import_inventory
from tests.unit.config.helpers import SAMPLES, needs_samples

pytestmark = needs_samples

# The files that cannot be deployed, and why. All others must have no error.
UNDEPLOYABLE = {
    **{name: {"kubernetes_version"} for name in ("07", "16", "26", "33", "38")},
    **{name: {"system_images.kubernetes"} for name in ("09", "10", "37")},
    "04": {"nodes.0.address"},
    "25": {
        "kubernetes_version",
        "cloud_provider.name",
        "services.etcd.extra_args.data-dir",
        "services.etcd.extra_args.wal-dir",
    },
}


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("rke-configs/*.yml")), ids=lambda path: path.stem)
def test_rke_files(path):
    yaml = YAML(typ="safe")
    yaml.allow_duplicate_keys = True
    written = yaml.load(path)["nodes"]
    reading = read(path)
    assert [(node.name, node.address, node.roles) for node in reading.nodes] == [
        (node.get("hostname_override") or node["address"], node["address"], set(node["role"]))
        for node in written
    ]
    assert {problem.key for problem in reading.errors} == UNDEPLOYABLE.get(path.stem, set())


def test_every_key_of_rkes_skeleton_is_known():
    problems = read(SAMPLES / "rke-output" / "config-empty.yml").problems
    assert [problem.key for problem in problems] == ["nodes.0.address", "nodes.0.role"]


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("01-kubespray.ini", (6, 3, 3, 3)),
        ("03-kubespray.ini", (6, 3, 3, 3)),
        ("05-kubespray.yaml", (5, 2, 3, 5)),
        ("07-kubeasz.ini", (11, 1, 1, 10)),
    ],
)
def test_inventories(name, counts):
    text, _ = starter.finish(import_inventory(SAMPLES / "inventories" / name), Path())
    nodes = read_text(text, strict=True).require(name).nodes
    by_role = [sum(role in node.roles for node in nodes) for role in starter.ALL_ROLES]
    assert (len(nodes), *by_role) == counts
