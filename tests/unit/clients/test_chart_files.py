"""Values files, subcharts, schemas and templates that look things up."""

import io
import json
import tarfile
from pathlib import Path

import pytest

from kdeploy.clients.charts import dependencies, releases, sources
from kdeploy.desired.objects import chart_files, manifests
from kdeploy.support.errors import InputError
from kdeploy.support.yaml_reader.values import load_as_text
from tests.unit.config.helpers import NODE, config_of, problems_of

VALUES = "dashboards: {file: custom.json}\npodLabels: {env: PROD}\nlist: [1, 2]\nname: Zo\u00eb\n"


@pytest.fixture(autouse=True)
def chart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    Path("shop").mkdir()
    Path("shop/Chart.yaml").write_text("{name: shop, version: 1.0.0}")


def config(keys=""):
    return config_of(f"{NODE}charts:\n- {{name: shop, chart: shop, {keys}}}")


def archive(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


@pytest.mark.parametrize(
    "saved",
    [
        VALUES.encode(),
        VALUES.replace("\n", "\r\n").encode("utf-8-sig"),
        VALUES.encode("utf-16"),
        f"---\n{VALUES}...".encode(),
    ],
)
def test_values_files_hold_no_references_and_later_values_win(saved):
    Path("one.yaml").write_bytes(saved)
    Path("two.yaml").write_text("list: [3]\n---\n# nothing\n---\npodLabels: {tier: on, gone: ~}")
    Path("empty.yaml").touch()
    [release] = releases.load(
        config("values_files: [one.yaml, two.yaml, empty.yaml], values: {podLabels: {a: b}}")
    )
    assert release.values == {
        "dashboards": {"file": "custom.json"},
        "podLabels": {"env": "PROD", "tier": True, "gone": None, "a": "b"},
        "list": [3],
        "name": "Zo\u00eb",
    }
    assert release.secrets == () and release.source_digest != release.package.digest


@pytest.mark.parametrize(
    ("text", "complaint"), [(None, "No such file"), ("a: 1\n---\n- b", "line 3"), ("a: 1\nb: [", "line")]
)
def test_a_bad_values_file_is_named(text, complaint):
    if text:
        Path("one.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"the values of shop: .*one\.yaml.*{complaint}"):
        releases.load(config("values_files: one.yaml"))


@pytest.mark.parametrize("value", ["{file: dashboards/custom.json}", "{env: PROD}", "{file: shop}"])
def test_a_value_that_is_taken_for_a_reference_names_the_way_out(value):
    [problem] = problems_of(f"{NODE}charts:\n- {{name: shop, chart: shop, values: {{a: {value}}}}}")
    assert f"`{{literal: {value}}}`, or use `values_files`" in problem.message


def test_two_charts_may_not_give_a_namespace_different_labels():
    entries = "".join(
        f"- {{name: {name}, chart: shop, namespace_labels: {{tier: {name}}}}}\n" for name in "ab"
    )
    [problem] = problems_of(f"{NODE}charts:\n{entries}")
    assert problem.key == "charts.1.namespace_labels" and "tier=a" in problem.message


def depend_on(repository, wanted="1.x", locked="1.2.3"):
    entry = {"name": "cache", "repository": repository}
    description = {"name": "shop", "version": "1.0.0", "dependencies": [entry | {"version": wanted}]}
    Path("shop/Chart.yaml").write_text(json.dumps(description))
    if locked:
        Path("shop/Chart.lock").write_text(json.dumps({"dependencies": [entry | {"version": locked}]}))


def test_a_missing_subchart_is_downloaded_in_its_locked_version_and_goes_into_bundles(monkeypatch):
    packed = archive({"cache/Chart.yaml": b"{name: cache, version: 1.2.3}"})
    index = {"entries": {"cache": [{"version": v, "urls": [f"cache-{v}.tgz"]} for v in ("1.3.0", "1.2.3")]}}
    served = {"index.yaml": json.dumps(index).encode(), "cache-1.2.3.tgz": packed}
    monkeypatch.setattr(
        manifests, "download", lambda url, **_: served.pop(url.removeprefix("https://example.com/"))
    )
    depend_on("https://example.com")
    for _ in ("downloaded", "cached"):
        assert releases.load(config())[0].package.files["chart/charts/cache-1.2.3.tgz"] == packed
    [subchart] = dependencies.downloads(config())
    assert sources.archive_of(config(), subchart) == packed and not Path("shop/charts").exists()


@pytest.mark.parametrize("vendored", ["cache-1.2.3.tgz", "renamed/Chart.yaml"])
def test_a_subchart_that_is_there_is_not_downloaded(vendored):
    depend_on("oci://registry.example.com/charts")
    assert dependencies.downloads(config())[0].chart == "oci://registry.example.com/charts/cache"
    (path := Path("shop/charts", vendored)).parent.mkdir(parents=True)
    path.write_text("name: cache")
    assert dependencies.downloads(config()) == []


@pytest.mark.parametrize(("wanted", "locked"), [("1.x", None), ("2.0.0", "1.2.3")])
def test_a_lock_that_is_missing_or_stale_is_refused(wanted, locked):
    depend_on("https://example.com", wanted, locked)
    with pytest.raises(InputError, match="neither in the chart's `charts` folder nor in Chart") as caught:
        releases.load(config())
    assert "helm dependency update" in caught.value.remedy


def test_a_schema_keeps_all_but_what_it_would_download():
    local = {"$schema": "http://json-schema.org/draft-07/schema#", "$id": "https://example.com/own"}
    own = {
        "a": {"$ref": "#/$defs/a"},
        "b": {"$ref": "https://example.com/own#/$defs/a"},
        "$ref": {"type": "string"},
    }
    schema = local | {"properties": own | {"c": {"$ref": "https://example.com/other#/c", "type": "object"}}}
    inner = archive({"sub/values.schema.json": json.dumps(schema).encode()})
    files = {"chart.tgz": archive({"top/charts/sub-1.tgz": inner, "top/values.yaml": b"a: 1"})}
    unpacked = dict(chart_files.unpacked(chart_files.without_remote_schemas(files)))
    assert json.loads(unpacked["sub/values.schema.json"]) == local | {
        "properties": own | {"c": {"type": "object"}}
    }
    plain = {"chart.tgz": archive({"top/values.schema.json": json.dumps(local).encode()})}
    assert chart_files.without_remote_schemas(plain) == plain


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ("execution error at (top/templates/direct.yaml:1:4): absent", True),
        ("execution error at (top/templates/helped.yaml:1:4): absent", True),
        ("execution error at (top/templates/plain.yaml:1:4): size is needed", False),
        ("parse error at (top/templates/direct.yaml:1): unexpected", False),
        ("values don't meet the specifications of the schema", False),
    ],
)
def test_only_a_template_that_looks_something_up_may_render_later(error, expected):
    helpers = '{{ define "name" }}a{{ end }}{{- define "outer" }}{{ include "inner" . }}{{ end }}'
    helpers += '{{ define "inner" }}{{ lookup "v1" "Secret" "a" "b" }}{{ end }}'
    templates = {
        "_helpers.tpl": helpers,
        "direct.yaml": '{{ lookup "v1" "Secret" "a" "b" }}',
        "helped.yaml": '{{ include "outer" . }}',
        "plain.yaml": '{{ include "name" . }} # no lookup here',
    }
    files = {f"chart/templates/{name}": text.encode() for name, text in templates.items()}
    assert chart_files.may_fail_by_lookup(files, error) == expected


@pytest.mark.parametrize(
    "saved", [str, lambda text: text.replace("\n", "\r\n"), lambda text: json.dumps(load_as_text(text))]
)
def test_a_repository_with_an_index_of_4_mb(monkeypatch, saved):
    packed = archive({"shop/Chart.yaml": b"{name: shop, version: 1.2.7}"})
    entry = "  - {{description: {0}, urls: [shop-{1}.tgz], version: 1.2.{1}}}\n"
    versions = "".join(entry.format("words " * 70, number) for number in range(100))
    index = "entries:\n" + "".join(f"  {name}:\n{versions}" for name in (*range(90), "shop"))
    served = {"index.yaml": saved(index).encode(), "shop-7.tgz": packed}
    monkeypatch.setattr(manifests, "download", lambda url, **_: served[url.rpartition("/")[2]])
    [release] = releases.load(config("repository: https://example.com, version: 1.2.7"))
    assert len(index) > 4e6 and release.package.files == {"chart.tgz": packed}


def test_a_password_in_a_values_file_is_masked_like_a_reference():
    Path("one.yaml").write_text("{auth: {password: 84731920, enabled: true}, size: large}")
    assert releases.load(config("values_files: one.yaml"))[0].secrets == ("84731920",)
