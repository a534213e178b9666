"""Certificates that expire or rotate, and the key that encrypts Secrets."""

import shutil
import sys
from datetime import UTC, datetime

import pytest

from tests.lab import steady_load
from tests.lab.converge.test_upgrades import everything, finish, kill_replacing_api_server, touched
from tests.lab.harness import booted, eventually, run
from tests.lab.workloads import (
    SECRET_TEXT,
    apply,
    has_data,
    kill_at,
    planned,
    ready_nodes,
    refused,
    state_of,
    up,
    write_data,
)

# cluster.yml counts lifetimes in days.
SHORT_LIVED_UP = """
import datetime, kdeploy
from kdeploy.pki import certificates
issue, lifetime = certificates.issue, datetime.timedelta(seconds=60)
certificates.issue = lambda request, authority, algorithm, _, chain: issue(request, authority, algorithm, lifetime)
kdeploy.Cluster().up()
"""


def kubectl_with(lab, kubeconfig, *args):
    return lab.kubectl(f"--kubeconfig={kubeconfig}", *args, check=False)


def stored_secrets(lab):
    script = "docker exec etcd etcdctl get --prefix /registry/secrets/ --print-value-only"
    return lab.sh("n1", script, errors="replace").stdout


def add_secrets(lab, number):
    """More than one page of them."""
    items = [
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": f"s{i}"},
            "stringData": {"text": SECRET_TEXT},
        }
        for i in range(number)
    ]
    apply(lab, *items)


def readable_secrets(lab):
    template = "--template={{range .items}}{{.data.text | base64decode}} {{end}}"
    return lab.kubectl("get", "secrets", template).stdout.split().count(SECRET_TEXT)


def set_encryption(lab, enabled):
    with lab.edit() as config:
        config["services"]["kube-api"] = {"secrets_encryption_config": {"enabled": enabled}}


@pytest.mark.long
class TestAgeingCluster:
    """Two control-plane nodes and a worker, installed with certificates that last a minute."""

    @pytest.fixture(scope="class")
    @classmethod
    def repair(cls, tmp_path_factory):
        with booted(tmp_path_factory.mktemp("lab"), nodes=2, workers=1) as lab:
            run([sys.executable, "-c", SHORT_LIVED_UP], cwd=lab.directory)
            write_data(lab)
            listed = lab.kdeploy("cert", "list", "--output=json").json["certificates"]
            end = max(datetime.fromisoformat(one["expires"]) for one in listed if not one["is_authority"])
            eventually(lambda: datetime.now(UTC) > end, "every certificate to expire")
            # Open connections would outlive their certificates.
            for node in ("n1", "n2"):
                lab.sh(node, "docker restart --time 1 etcd")
            assert "expired" in lab.kubectl("get", "nodes", check=False).stderr
            yield lab, finish(lab, "up")

    @pytest.fixture
    def lab(self, repair):
        return repair[0]

    def test_up_repairs_expired_certificates(self, repair):
        lab, result = repair
        assert "the first expired on" in result.stderr
        assert ready_nodes(lab) == ["n1", "n2", "n3"] and has_data(lab)
        assert not any(
            one["due"] for one in lab.kdeploy("cert", "list", "--output=json").json["certificates"]
        )
        assert planned(lab) == []

    def test_rotating_one_service_restarts_only_that_service(self, lab):
        before = everything(lab)
        lab.kdeploy("cert", "rotate", "--service", "kube-proxy", "--service", "api-proxy")
        proxies = [("n1", "kube-proxy"), ("n2", "kube-proxy"), ("n3", "api-proxy"), ("n3", "kube-proxy")]
        assert touched(lab, before) == proxies
        assert planned(lab) == []

    def test_a_users_kubeconfig_runs_out(self, lab):
        arguments = ("--user", "ops:ada", "--group", "viewers", "--ttl", "8s", "--output=json")
        path = lab.kdeploy("util", "get-kubeconfig", *arguments).json["kubeconfig"]
        answer = kubectl_with(lab, path, "auth", "whoami", "--output=json").json["status"]["userInfo"]
        assert (answer["username"], answer["groups"]) == ("ops:ada", ["viewers", "system:authenticated"])
        eventually(
            lambda: "logged in" in kubectl_with(lab, path, "get", "--raw", "/version").stderr, "expiry", 30
        )

    def test_a_killed_key_rotation_finishes(self, lab):
        add_secrets(lab, 260)
        (old,) = (key["name"] for key in state_of(lab)["encryption_keys"])

        def some_rewritten():
            return stored_secrets(lab).count(old) < 261

        kill_at(lab, "rewrite secrets", "encrypt", "rotate-key", once=some_rewritten)
        assert readable_secrets(lab) == 261
        assert "encrypt rotate-key" in refused(lab, "plan")["message"]
        finish(lab, "encrypt", "rotate-key")
        (new,) = (key["name"] for key in state_of(lab)["encryption_keys"])
        stored = stored_secrets(lab)
        assert new != old and old not in stored and stored.count(f"k8s:enc:secretbox:v1:{new}") == 261
        assert readable_secrets(lab) == 261 and planned(lab) == []

    def test_encryption_turns_off_and_on(self, lab):
        number = readable_secrets(lab)
        set_encryption(lab, False)
        finish(lab, "up")
        assert "k8s:enc:" not in stored_secrets(lab) and readable_secrets(lab) == number
        set_encryption(lab, True)
        finish(lab, "up")
        assert SECRET_TEXT not in stored_secrets(lab) and readable_secrets(lab) == number
        assert planned(lab) == []


@pytest.mark.long
def test_a_killed_authority_rotation_finishes_under_load(boot):
    lab = boot(nodes=3, workers=1)
    up(lab)
    write_data(lab)
    steady_load.deploy(lab)
    old = shutil.copy(lab.kubeconfig_path, lab.directory / "old-kubeconfig")

    def dns_pods():
        pods = lab.kubectl_json("get", "pods", "-n", "kube-system", "-l", "k8s-app=kube-dns")["items"]
        return {pod["status"]["podIP"]: pod["status"]["containerStatuses"][0]["containerID"] for pod in pods}

    before = dns_pods()
    with steady_load.running(lab, "n4", "cert rotate --rotate-ca"):
        kill_replacing_api_server(lab, "n2", "cert", "rotate", "--rotate-ca")
        assert "--rotate-ca" in refused(lab, "plan")["message"]
        finish(lab, "cert", "rotate", "--rotate-ca")

    for node in ("n1", "n2", "n3"):
        assert (
            "logged in"
            in kubectl_with(lab, old, f"--context={lab.context_of(node)}", "get", "--raw", "/version").stderr
        )
    published = lab.kubectl_json(
        "get", "-n", "kube-system", "configmap", "extension-apiserver-authentication"
    )
    assert published["data"]["client-ca-file"] == state_of(lab)["authorities"]["cluster"]["cert"]
    lab.kubectl("create", "service", "clusterip", "later", "--tcp=80")
    address = lab.kubectl_json("get", "service", "later")["spec"]["clusterIP"]
    for server in before:
        lookup = (
            "exec",
            "deployment/web",
            "--",
            "nslookup",
            "-type=a",
            "later.default.svc.cluster.local",
            server,
        )
        eventually(
            lambda lookup=lookup: address in lab.kubectl(*lookup).stdout, "CoreDNS to learn of the Service"
        )
    assert dns_pods() == before
    assert has_data(lab) and planned(lab) == []
