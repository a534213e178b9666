"""The Python API, where it needs no host."""

import json
import re
from pathlib import Path

import pytest

import kdeploy
from kdeploy import Cluster, ClusterConfig, InputError, KdeployError
from tests.unit.cli.test_contract import folder  # noqa: F401

ROOT = Path(kdeploy.__file__).parents[1]


@pytest.mark.parametrize("form", [dict, ClusterConfig.model_validate])
def test_a_mapping_or_a_model_takes_the_files_place(folder, form):  # noqa: F811
    given = json.loads((folder / "cluster.yml").read_text())
    given["nodes"][0]["labels"] = {"version": "1.30", "on": "no"}
    cluster = Cluster(folder / "absent.yml", config=form(given))
    assert cluster.validate().nodes[0].labels == {"version": "1.30", "on": "no"}
    with pytest.raises(KdeployError) as caught:
        cluster.plan()
    assert (caught.value.code, caught.value.node) == ("ssh_unreachable", "n1")

    given["nodes"] *= 2
    with pytest.raises(InputError, match=r"the given config: nodes\.1"):
        Cluster(config=form(given)).plan()


def test_a_value_that_no_file_could_hold_is_bad_input():
    with pytest.raises(InputError, match="holds a value"):
        Cluster(config={"nodes": object()}).plan()


def test_an_inventory_becomes_a_valid_file(tmp_path):
    text = kdeploy.import_inventory(ROOT / "inventories/ansible/kubespray.ini")
    (tmp_path / "cluster.yml").write_text(text)
    assert Cluster(tmp_path / "cluster.yml").validate().config.nodes


def test_the_manual_names_the_whole_api():
    manual = set(re.findall(r"\w+", (ROOT / "docs/reference/python.md").read_text()))
    methods = {name for name in dir(Cluster) if not name.startswith("_")}
    assert {*methods, *kdeploy.__all__} - manual == set()
    assert all(getattr(kdeploy, name) for name in kdeploy.__all__)
