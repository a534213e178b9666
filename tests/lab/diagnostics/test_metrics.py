"""The metrics of `status` and the example alerts, with real node_exporter, Prometheus and promtool."""

import re
import time

import pytest

from tests.lab import prometheus
from tests.lab.diagnostics.monitoring_machine import monitoring_machine
from tests.lab.harness import eventually
from tests.lab.workloads import up


def test_promtool_accepts_the_example_rules_and_their_tests():
    assert "SUCCESS" in prometheus.promtool("check", "rules", "--lint-fatal", prometheus.RULES).stdout
    tests = prometheus.RULES.with_name("kdeploy.rules.test.yml")
    assert "SUCCESS" in prometheus.promtool("test", "rules", tests).stdout


@pytest.mark.parametrize(
    ("layout", "lost"),
    [
        pytest.param({"nodes": 1, "workers": 1}, "n2", id="worker"),
        pytest.param({"nodes": 3}, "n1", id="control-plane", marks=pytest.mark.long),
    ],
)
def test_prometheus_reads_the_metrics_and_alerts_on_a_host_that_is_cut_off(boot, tmp_path, layout, lost):
    lab = boot(**layout)
    (textfiles := tmp_path / "textfiles").mkdir()
    metrics = textfiles / "prod.prom"
    export = ("status", "--output=prometheus", f"--file={metrics}")
    with lab.edit() as config:
        config["services"]["etcd"] = {"backup_config": {"interval_hours": 3}}
    up(lab)
    monitor = monitoring_machine(lab, tmp_path)
    lab.kdeploy("etcd", "snapshot-save", "--name", "monitored")
    with prometheus.alerting(tmp_path, textfiles):
        lab.kdeploy(*export, cwd=monitor)
        prometheus.promtool("check", "metrics", input=metrics.read_text())
        assert set(re.findall(r"kdeploy_\w+", prometheus.RULES.read_text())) <= set(
            metrics.read_text().split()
        )
        eventually(lambda: prometheus.query('kdeploy_cluster_healthy{cluster="prod"} == 1'), "a scrape", 60)
        eventually(lambda: not prometheus.firing(), "no alert to fire", 30)
        [(_, expiry)] = prometheus.query("kdeploy_certificate_expiry_timestamp_seconds")
        [(_, snapshot)] = prometheus.query("kdeploy_snapshot_timestamp_seconds")
        assert 0 < snapshot <= time.time() < expiry
        assert prometheus.query("kdeploy_snapshot_interval_seconds == 3 * 3600")

        # A second cluster, whose status fails, shares the collector's folder.
        broken = ("status", "-o", "prometheus", "--config=stage.yml", f"--file={textfiles / 'stage.prom'}")
        assert lab.kdeploy(*broken, cwd=monitor, check=False).returncode == 2
        lab.cut(lost)
        assert lab.kdeploy(*export, cwd=monitor, check=False).returncode == 1
        expected = {
            ("KdeployHostUnreachable", "prod", lost),
            ("KdeployClusterUnhealthy", "prod", None),
            ("KdeployStatusFailing", "stage", None),
        }
        eventually(lambda: expected <= prometheus.firing(), "the alerts to fire", 30)
        assert {node for _, _, node in prometheus.firing()} == {None, lost}
        assert prometheus.query("node_textfile_scrape_error == 0")
