"""Company login and Prometheus, on a new cluster with the hardened profile."""

import json
import subprocess

import pytest
import requests

from kdeploy.lab import debian
from kdeploy.lab.layers import with_loader
from tests.lab.fleet import issuer
from tests.lab.harness import eventually
from tests.lab.sharing import shared_lab
from tests.lab.workloads import planned, set_nodes, up, verified

pytestmark = pytest.mark.long
PORTS = {"https": (6443, 10250, 10257, 10259), "http": (2381, 10249)}


@shared_lab
def lab(boot):
    lab = boot(nodes=2)
    with lab.edit() as config:
        config["profile"] = "cis"
    return lab


def ask(lab, name, token, path):
    """One API server, as the token's user."""
    authority = lab.directory / "cluster-ca.pem"
    authority.write_text(lab.sh("n1", "cat /etc/kdeploy/kubelet/ca.crt").stdout)
    url, headers = f"https://{lab.address(name)}:6443/api/v1/{path}", {"Authorization": f"Bearer {token}"}
    with requests.Session() as session:
        session.trust_env = False
        return session.get(url, headers=headers, verify=authority, timeout=5)


def test_a_token_logs_in_through_every_api_server(lab):
    with issuer.serving(lab.caller_address, lab.directory) as provider:
        set_nodes(lab, n1="ecw")
        (lab.directory / "id.pem").write_text(provider.authority)
        with lab.edit() as config:
            oidc = {"issuer_url": provider.url, "client_id": "kubernetes", "ca_cert": {"file": "id.pem"}}
            config["authentication"] = {"oidc": oidc}
        up(lab)
        lab.kubectl("create", "clusterrolebinding", "staff", "--clusterrole=view", "--group=staff")
        set_nodes(lab, n1="ecw", n2="cw")
        up(lab)
        staff = provider.token(groups=["staff"])
        for name in ("n1", "n2"):
            eventually(lambda name=name: ask(lab, name, staff, "pods").ok, "the provider's keys", 20)
            assert f"{provider.url}#7" in ask(lab, name, staff, "secrets").json()["message"]
            others = ({"groups": ["guests"]}, {"groups": ["system:masters"]}, {"aud": "other"}, {"exp": 1})
            statuses = [ask(lab, name, provider.token(**claims), "pods").status_code for claims in others]
            assert statuses == [403, 401, 401, 401]
        assert {"pods", "dns"} <= verified(lab) and planned(lab) == []


def test_prometheus_scrapes_every_component(lab):
    set_nodes(lab, n1="ecw", n2="cw")
    with lab.edit() as config:
        config.setdefault("monitoring", {})["control_plane"] = True
    assert "1.3.7, 1.4.2 and 4.3.1" in up(lab).stderr
    lab.kubectl("create", "serviceaccount", "prometheus")
    lab.kubectl(
        "create",
        "clusterrole",
        "scrape",
        "--verb=get",
        "--non-resource-url=/metrics",
        "--resource=nodes/metrics",
    )
    lab.kubectl(
        "create",
        "clusterrolebinding",
        "scrape",
        "--clusterrole=scrape",
        "--serviceaccount=default:prometheus",
    )
    places = {
        scheme: [
            f"{lab.address(n)}:{port}" for n in ("n1", "n2") for port in ports if (n, port) != ("n2", 2381)
        ]
        for scheme, ports in PORTS.items()
    }
    login = {
        "authorization": {"credentials": lab.kubectl("create", "token", "prometheus").stdout.strip()},
        "tls_config": {"ca": lab.sh("n1", "cat /etc/kdeploy/kubelet/ca.crt").stdout},
    }
    jobs = [
        {"job_name": scheme, "scheme": scheme, "static_configs": [{"targets": targets}]}
        | (login if scheme == "https" else {})
        for scheme, targets in places.items()
    ]
    settings = {"global": {"scrape_interval": "4s"}, "scrape_configs": jobs}
    (lab.directory / "prometheus.yml").write_text(json.dumps(settings))
    tree = debian.tool("prometheus", print)
    flags = (
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=tsdb",
        "--web.listen-address=127.0.0.1:19090",
    )

    def all_up():
        try:
            active = requests.get("http://127.0.0.1:19090/api/v1/targets", timeout=5).json()["data"][
                "activeTargets"
            ]
        except requests.RequestException as error:
            raise AssertionError(error) from None
        assert [(t["scrapeUrl"], t["lastError"]) for t in active if t["health"] != "up"] == []
        return len(active) == 11

    with subprocess.Popen(
        with_loader(tree, tree / "usr/bin/prometheus", *flags), cwd=lab.directory
    ) as server:
        try:
            eventually(all_up, "every target to be up", 60)
        finally:
            server.terminate()
    read = requests.post(f"http://{lab.address('n1')}:2381/v3/kv/range", json={"key": "AA=="}, timeout=5)
    assert read.status_code == 404 and planned(lab) == []
