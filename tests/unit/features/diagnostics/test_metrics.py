"""The metrics of `status`."""

import json
import stat
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from kdeploy import Cluster, KdeployError, StepReport
from kdeploy.features.diagnostics.metrics import as_text
from kdeploy.model.reports import HEALTHY, ClusterStatus, Dated, EtcdStatus, HealthProblem, NodeStatus
from tests import CHECKOUT
from tests.unit.cli.test_contract import folder, run  # noqa: F401

NODE = NodeStatus("n1", "192.0.2.1", ("etcd",), True, True, "v1.34.3", {"etcd": HEALTHY}, {"etcd": 2})
GOOD = ClusterStatus(
    kubernetes_version="1.34.3",
    api=True,
    nodes=(NODE,),
    etcd=(EtcdStatus("n1", healthy=True, size=4096),),
    addons={"coredns": HEALTHY},
    first_expiry=Dated("admin", None, datetime.fromtimestamp(2_000_000_000, UTC)),
    newest_snapshot=Dated("daily", "n1", datetime.fromtimestamp(1_700_000_000, UTC)),
    drift=(StepReport("n1", "label", "changed"),),
    problems=(),
    warnings=(),
    snapshot_interval=43200.0,
)
FAILED = {"status_success": 0, "cluster_healthy": 0}


def values(text, cluster="prod"):
    """Return each series' value, without the prefix, the label `cluster` and the time of writing."""
    found = {}
    for line in text.splitlines():
        if not line.startswith("#"):
            series, value = line.removeprefix("kdeploy_").rsplit(" ", 1)
            assert f'{{cluster="{cluster}"' in series
            found[series.replace(f'cluster="{cluster}"', "").replace("{,", "{").removesuffix("{}")] = int(
                value
            )
    assert found.pop("status_timestamp_seconds") > 0
    return found


def test_a_healthy_cluster():
    assert values(as_text(GOOD, "prod")) == {
        "status_success": 1,
        "cluster_healthy": 1,
        'cluster_info{kubernetes_version="1.34.3"}': 1,
        "cluster_problems": 0,
        "cluster_warnings": 0,
        "api_up": 1,
        'node_reachable{node="n1"}': 1,
        'node_ready{node="n1"}': 1,
        'component_healthy{node="n1",component="etcd"}': 1,
        'component_restarts_total{node="n1",component="etcd"}': 2,
        'etcd_member_healthy{node="n1"}': 1,
        'etcd_database_size_bytes{node="n1"}': 4096,
        'addon_healthy{addon="coredns"}': 1,
        "drift_known": 1,
        "drift_steps": 1,
        "certificate_expiry_timestamp_seconds": 2_000_000_000,
        "snapshot_timestamp_seconds": 1_700_000_000,
        "snapshot_interval_seconds": 43200,
    }


def test_what_is_unknown_does_not_look_healthy():
    status = replace(
        GOOD,
        api=False,
        nodes=(replace(NODE, ready=None),),
        etcd=(EtcdStatus("n1", healthy=False),),
        newest_snapshot=None,
        drift=None,
        problems=(HealthProblem("the API is down"),),
    )
    found = values(as_text(status, "prod"))
    for name in ("cluster_healthy", 'node_ready{node="n1"}', "drift_known", "snapshot_timestamp_seconds"):
        assert found[name] == 0
    assert not {"drift_steps", 'etcd_database_size_bytes{node="n1"}'} & set(found)


def test_a_label_stays_text():
    assert values(as_text(None, 'a"b\\c\nd'), r"a\"b\\c\nd") == FAILED


def test_the_reference_names_every_metric():
    names = [line.split()[2] for line in as_text(GOOD, "prod").splitlines() if line.startswith("# TYPE")]
    page = (CHECKOUT / "docs/reference/metrics.md").read_text()
    assert [name for name in names if f"`{name}`" not in page] == []


def test_a_failure_prints_metrics_that_say_so(folder):  # noqa: F811
    result = run(folder, "status", "--output", "prometheus", "--cluster-label", "prod")
    assert (result.returncode, values(result.stdout)) == (1, FAILED)
    assert "health is not known" in result.stderr
    assert [path.name for path in folder.iterdir()] == ["cluster.yml"]


def test_a_broken_cluster_file_replaces_healthy_metrics_under_the_same_label(tmp_path):
    (metrics := tmp_path / "out.prom").write_text(as_text(GOOD, "prod"))
    (tmp_path / "cluster.yml").write_text("cluster_name: prod\nnodes: [")
    result = run(tmp_path, "status", "-o", "prometheus", "--file", "out.prom")
    assert (result.returncode, result.stdout, values(metrics.read_text())) == (2, "", FAILED)
    assert stat.S_IMODE(metrics.stat().st_mode) == 0o644
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cluster.yml", "out.prom"]


def test_the_old_file_stays_whole_while_status_runs_and_an_interrupt_is_a_failure(tmp_path, monkeypatch):
    (metrics := tmp_path / "out.prom").write_text(before := as_text(GOOD, "prod"))

    def interrupted(_):
        assert metrics.read_text() == before
        raise KeyboardInterrupt

    monkeypatch.setattr(Cluster, "status", interrupted)
    with pytest.raises(KeyboardInterrupt):
        Cluster(tmp_path / "cluster.yml").export_metrics(metrics)
    assert values(metrics.read_text()) == FAILED


@pytest.mark.parametrize(
    ("path", "settings", "label"),
    [
        ("eu/cluster.yml", {}, "eu"),
        ("eu/stage.yml", {}, "stage"),
        ("eu/stage.yml", {"cluster_name": "shop"}, "shop"),
    ],
)
def test_the_label_is_the_clusters_name_or_else_its_files(folder, path, settings, label):  # noqa: F811
    (folder / "eu").mkdir()
    (folder / path).write_text(json.dumps(json.loads((folder / "cluster.yml").read_text()) | settings))
    texts = []
    with pytest.raises(KdeployError):
        Cluster(folder / path).export_metrics(texts.append)
    assert [values(text, label) for text in texts] == [FAILED]


@pytest.mark.parametrize(
    "words",
    [
        ("-o", "prometheus", "--file=cluster.yml"),
        ("-o", "prometheus", "--file=no/a.prom"),
        ("--file=a.prom",),
    ],
)
def test_a_file_that_must_not_be_written_is_bad_input(folder, words):  # noqa: F811
    before = (folder / "cluster.yml").read_text()
    assert run(folder, "status", *words).returncode == 2
    assert [path.read_text() for path in folder.iterdir()] == [before]
