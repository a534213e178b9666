"""A real Prometheus server, which scrapes a lab's components from outside the cluster."""

import json
import subprocess
from contextlib import contextmanager

import requests

from kdeploy.lab import debian
from kdeploy.lab.layers import with_loader

ADDRESS = "127.0.0.1:19090"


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
    settings = {"global": {"scrape_interval": "5s"}, "scrape_configs": jobs}
    (lab.directory / "prometheus.yml").write_text(json.dumps(settings))
    tree = debian.tool("prometheus", print)
    flags = ("--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", f"--web.listen-address={ADDRESS}")
    command = with_loader(tree, tree / "usr/bin/prometheus", *flags)
    with subprocess.Popen(command, cwd=lab.directory) as server:
        try:
            yield
        finally:
            server.terminate()


def targets_that_are_up():
    """Return each target's `address:port`. Fails, with Prometheus's reasons, while any is not up."""
    try:
        targets = requests.get(f"http://{ADDRESS}/api/v1/targets", timeout=5).json()["data"]["activeTargets"]
    except requests.RequestException as error:
        raise AssertionError(error) from None
    assert not (down := {t["scrapeUrl"]: t["lastError"] for t in targets if t["health"] != "up"}), down
    return {target["labels"]["instance"] for target in targets}
