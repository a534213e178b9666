"""Charts and their values, up to the point where Helm gets them."""

import hashlib
import io
import json
import shutil
import tarfile
from pathlib import Path

import pytest

from kdeploy.clients.charts import helm, sources
from kdeploy.clients.charts import releases as chart_releases
from kdeploy.support.errors import InputError, KdeployError
from tests import CHECKOUT
from tests.unit.config.helpers import NODE, config_of, problems_of
from tests.unit.features.airgap.servers import basic, new_authority, serving


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(CHECKOUT / "inventories/charts/shop", tmp_path / "shop")


def release(keys):
    [found] = chart_releases.load(config_of(f"{NODE}charts:\n- {{name: shop, {keys}}}"))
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
        ("chart: shop, version: 2.0.0", "its version is 1.0.0, not 2.0.0"),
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


def test_a_registry_that_a_chart_is_redirected_to_gets_its_own_login(shop, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    packed, ca = io.BytesIO(), new_authority()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        tar.add(shop, "shop")
    archive = packed.getvalue()
    layer = {
        "mediaType": "application/vnd.cncf.helm.chart.content.v1.tar+gzip",
        "digest": f"sha256:{hashlib.sha256(archive).hexdigest()}",
        "size": len(archive),
    }

    def serve_chart(request):
        if request.headers.get("Authorization") != basic("guest", "welcome"):
            return 401, {"WWW-Authenticate": 'Basic realm="charts"'}, b""
        return 200, {}, archive if "/blobs/" in request.path else json.dumps({"layers": [layer]}).encode()

    def redirect(request):
        return 307, {"Location": f"https://{back.place}{request.path}"}, b""

    def download(*more_registries):
        settings = {
            "private_registries": [{"url": front.place, "ca_cert": ca.cert}, *more_registries],
            "charts": [{"name": "shop", "chart": f"oci://{front.place}/shop", "version": "1.0.0"}],
        }
        config = config_of(NODE + "".join(f"{key}: {json.dumps(value)}\n" for key, value in settings.items()))
        return sources.archive_of(config, config.charts[0])

    with serving("127.0.0.2", serve_chart, ca) as back, serving("127.0.0.1", redirect, ca) as front:
        with pytest.raises(KdeployError, match=f"redirects to {back.place}; add credentials for that host"):
            download()
        assert download({"url": back.place, "user": "guest", "password": "welcome"}) == archive
