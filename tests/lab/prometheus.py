"""Real Prometheus, promtool and node_exporter, which run outside the cluster."""

import json
import subprocess
from contextlib import contextmanager

import requests
import yaml

from kdeploy.lab import debian
from kdeploy.lab.layers import with_loader
from tests import CHECKOUT
from tests.lab.harness import run

ADDRESS = "127.0.0.1:19090"
EXPORTER_ADDRESS = "127.0.0.1:19100"
RULES = CHECKOUT / "examples/prometheus/kdeploy.rules.yml"


@contextmanager
def scraping(lab, *, http, https):
    """Run Prometheus on these lists of `address:port`. For HTTPS it has a service account's token."""
    lab.kubectl("create", "serviceaccount", "prometheus")
    rights = ("--verb=get", "--non-resource-url=/metrics", "--resource=nodes/metrics")
    lab.kubectl("create", "clusterrole", "scrape", *rights)
    grant = ("--clusterrole=scrape", "--serviceaccount=default:prometheus")
    lab.kubectl("create", "clusterrolebinding", "scrape", *grant)
    login = {
        "authorization": {"credentials": lab.kubectl("create", "token", "prometheus").stdout.strip()},
        "tls_config": {"ca": lab.sh("n1", "cat /etc/kdeploy/kubelet/ca.crt").stdout},
    }
    jobs = [
        {"job_name": "http", "scheme": "http", "static_configs": [{"targets": http}]},
        {"job_name": "https", "scheme": "https", "static_configs": [{"targets": https}], **login},
    ]
    with _serving(lab.directory, {"global": {"scrape_interval": "5s"}, "scrape_configs": jobs}):
        yield


@contextmanager
def alerting(directory, textfiles):
    """Run node_exporter on a folder of metrics, and Prometheus with the example rules, which fire without delay."""
    rules = yaml.safe_load(RULES.read_text())
    for group in rules["groups"]:
        for rule in group["rules"]:
            rule.pop("for", None)
    (directory / "rules.yml").write_text(json.dumps(rules))
    settings = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["rules.yml"],
        "scrape_configs": [{"job_name": "node", "static_configs": [{"targets": [EXPORTER_ADDRESS]}]}],
    }
    exporter = _command(
        "prometheus-node-exporter",
        "prometheus-node-exporter",
        "--collector.disable-defaults",
        "--collector.textfile",
        f"--collector.textfile.directory={textfiles}",
        f"--web.listen-address={EXPORTER_ADDRESS}",
    )
    with _running(exporter, directory), _serving(directory, settings):
        yield


def promtool(*words, **options):
    return run(_command("prometheus", "promtool", *words), **options)


def query(expression):
    """Return the labels and the value of each series that an expression gives now."""
    series = _ask("query", query=expression)["result"]
    return [(found["metric"], float(found["value"][1])) for found in series]


def firing():
    """Return the name, cluster and node of each alert that fires."""
    labels = [alert["labels"] for alert in _ask("alerts")["alerts"] if alert["state"] == "firing"]
    return {(found["alertname"], found.get("cluster"), found.get("node")) for found in labels}


def targets_that_are_up():
    """Return each target's `address:port`. Fails, with Prometheus's reasons, while any is not up."""
    targets = _ask("targets")["activeTargets"]
    assert not (down := {t["scrapeUrl"]: t["lastError"] for t in targets if t["health"] != "up"}), down
    return {target["labels"]["instance"] for target in targets}


def _ask(path, **parameters):
    try:
        return requests.get(f"http://{ADDRESS}/api/v1/{path}", parameters, timeout=5).json()["data"]
    except requests.RequestException as error:
        raise AssertionError(error) from None


def _command(package, program, *words):
    tree = debian.tool(package, print)
    return with_loader(tree, tree / "usr/bin" / program, *words)


def _serving(directory, settings):
    (directory / "prometheus.yml").write_text(json.dumps(settings))
    flags = ("--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", f"--web.listen-address={ADDRESS}")
    return _running(_command("prometheus", "prometheus", *flags), directory)


@contextmanager
def _running(command, directory):
    with subprocess.Popen(command, cwd=directory) as server:
        try:
            yield
        finally:
            server.terminate()
