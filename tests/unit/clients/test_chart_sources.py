"""Charts and their values, up to the point where Helm gets them."""

import json
import shutil
from pathlib import Path

import pytest

from kdeploy.clients import chart_sources, helm
from kdeploy.support.errors import InputError
from tests import CHECKOUT
from tests.unit.config.helpers import NODE, config_of, problems_of


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(CHECKOUT / "inventories/charts/shop", tmp_path / "shop")


def release(keys):
    [found] = chart_sources.releases(config_of(f"{NODE}charts:\n- {{name: shop, {keys}}}"))
    return found


def test_values_keep_their_types_and_their_text(monkeypatch):
    monkeypatch.setenv("WORD", "it's $(id) {{ x }}")
    Path("token").write_text("hush")
    found = release(
        "chart: shop, values: {n: 2, tag: '1.10', on: true, gone: null, stage: {env: prod}, "
        "list: [{env: WORD}, {file: token}], plain: {literal: {file: token}}}"
    )
    assert json.loads(helm.files_for(found)["values.json"]) == {
        "n": 2,
        "tag": "1.10",
        "on": True,
        "gone": None,
        "stage": {"env": "prod"},
        "list": ["it's $(id) {{ x }}", "hush"],
        "plain": {"file": "token"},
    }
    assert found.secrets == ("it's $(id) {{ x }}", "hush") and "hush" not in repr(found)


def test_an_edited_template_is_another_package(shop):
    before = release("chart: shop").package
    (shop / "templates/more.yaml").write_text("# nothing\n")
    after = release("chart: shop").package
    assert before.version == after.version and before.digest != after.digest


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("chart: absent", "No such file"),
        ("chart: shop/Chart.yaml", "not a chart's archive"),
        ("chart: shop, version: 2.0.0", "has the version 1.0.0, not 2.0.0"),
        (f"chart: shop, sha256: {'a' * 64}", "is a folder"),
    ],
)
def test_a_chart_that_cannot_be_used_is_named(keys, complaint):
    with pytest.raises(InputError, match=f"the chart of shop: .*{complaint}"):
        release(keys)


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("chart: 'oci://registry.example.com/shop'", "needs a `version`"),
        ("chart: 'oci://registry.example.com/shop:1.0.0'", "give the tag as `version`"),
        ("chart: 'https://charts.example.com/shop.tgz'", "give the URL as `repository`"),
        ("chart: shop, repository: 'https://charts.example.com', version: ^1.2", "one exact version"),
    ],
)
def test_a_source_that_could_move_is_refused(keys, complaint):
    [problem] = problems_of(f"{NODE}charts:\n- {{name: shop, {keys}}}")
    assert complaint in problem.message
