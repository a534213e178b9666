"""status, verify, support-bundle and version, on one cluster of three hosts."""

import base64
import json
import re
import secrets
import tarfile
from contextlib import contextmanager

import pytest
from ruamel.yaml import YAML

from tests.lab.diagnostics.monitoring_machine import monitoring_machine
from tests.lab.harness import eventually
from tests.lab.proofs.helpers import filtering
from tests.lab.sharing import shared_lab
from tests.lab.workloads import failed, state_of, up

PASSWORDS = {
    name: f"{name[0]}{secrets.token_hex(10)}" for name in ("registry", "variable", "manifest", "lock")
}


@shared_lab
def lab(boot):
    lab = boot(nodes=3)
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}}
    with lab.edit() as config:
        config["ssh_key"] = lab.ssh_key.read_text()
        login = {"url": "registry.invalid", "user": "puller", "password": PASSWORDS["registry"]}
        config["private_registries"].append(login)
        config["services"]["scheduler"] = {"extra_env": [f"API_TOKEN={PASSWORDS['variable']}"]}
        config["addons"] = json.dumps(secret | {"stringData": {"word": PASSWORDS["manifest"]}})
    lab.first_log = up(lab, "--debug").stderr
    return lab


@contextmanager
def stopped(lab, container, *hosts):
    for host in hosts:
        lab.sh(host, f"docker stop -t 1 {container}")
    try:
        yield
    finally:
        for host in hosts:
            lab.sh(host, f"docker start {container}")
        eventually(lambda: lab.kdeploy("status"), "the cluster to be healthy again")


def kdeploys_files(lab):
    """When each of kdeploy's files and folders on the hosts last changed. A lock would change its folder."""
    script = "find /etc/kdeploy /run/kdeploy -printf '%p %C@\\n' -path /run/kdeploy -prune"
    return {name: lab.sh(name, script).stdout for name in ("n1", "n2", "n3")}


def pod_range(lab, name):
    return lab.kubectl_json("get", "node", name)["spec"]["podCIDR"]


def network_problems(lab):
    checks = failed(lab, "verify", "--timeout=4")["checks"]
    return next(check["problems"] for check in checks if check["name"] == "network")


def test_status_and_version_describe_a_healthy_cluster(lab):
    version = f"v{state_of(lab)['kubernetes_version']}"
    lab.kdeploy("etcd", "snapshot-save", "--name", "just-now")
    status = lab.kdeploy("status", "--output=json").json
    assert [(node["name"], node["ready"]) for node in status["nodes"]] == [
        (n, True) for n in ("n1", "n2", "n3")
    ]
    assert all(node["version"].startswith(version) for node in status["nodes"])
    assert sorted(member["leader"] for member in status["etcd"]) == [False, False, True]
    assert all(member["size"] > 0 for member in status["etcd"])
    assert (status["addons"], status["drift"]) == ({"coredns": "healthy"}, [])
    assert status["newest_snapshot"]["name"] == "just-now"
    assert f"Server Version: {version}" in lab.kdeploy("version").stdout

    lab.kubectl("label", "node", "n2", "node-role.kubernetes.io/etcd-")
    text = lab.kdeploy("status").stdout
    print(text)
    assert "`up` would run 1 step" in text
    up(lab)


def test_status_without_a_state_file_says_the_same_and_saves_nothing(lab, tmp_path):
    monitor = monitoring_machine(lab, tmp_path)
    with_state, before = lab.kdeploy("status", "--output=json").json, kdeploys_files(lab)
    without = lab.kdeploy("status", "--output=json", cwd=monitor).json
    for key in ("healthy", "nodes", "addons", "first_expiry", "drift", "warnings", "snapshot_interval"):
        assert without[key] == with_state[key]
    assert without["drift"] == []
    assert [path.name for path in monitor.iterdir()] == ["cluster.yml"]
    assert kdeploys_files(lab) == before


@pytest.mark.long
def test_status_without_a_state_file_finds_unlisted_nodes_and_needs_no_secret(lab, tmp_path):
    monitor = monitoring_machine(lab, tmp_path)
    config = YAML().load(monitor / "cluster.yml")
    del config["nodes"][1:]
    config["services"]["etcd"] = {
        "backup_config": {
            "s3backupconfig": {"bucket_name": "b", "access_key": "a", "secret_key": {"env": "ABSENT_KEY"}}
        }
    }
    YAML().dump(config, monitor / "cluster.yml")
    status = lab.kdeploy("status", "--output=json", cwd=monitor).json
    assert [(node["name"], node["ready"]) for node in status["nodes"]] == [(f"n{n}", True) for n in (1, 2, 3)]
    assert status["drift"] is None and "secret_key" in status["warnings"][-1]["message"]


@pytest.mark.long
def test_verify_names_the_pair_whose_pod_traffic_is_blocked(lab):
    with filtering(lab, "n3", f"-s {pod_range(lab, 'n1')}"):
        assert network_problems(lab) == [
            {"nodes": ["n1", "n3"], "message": "their pods cannot reach each other"}
        ]


@pytest.mark.long
def test_verify_names_the_pair_that_loses_full_size_packets(lab):
    with filtering(lab, "n2", f"-s {pod_range(lab, 'n3')} -m length --length 1400:65535"):
        [problem] = network_problems(lab)
    assert problem["nodes"] == ["n2", "n3"]
    assert "not those of 1450 bytes" in problem["message"]


def test_no_key_or_password_is_in_a_bundle_or_the_debug_log(lab, tmp_path):
    state = json.dumps(state_of(lab)).replace("\\n", "\n")
    keys = re.findall(r"PRIVATE KEY-----\n(.*?)\n-----END", state + lab.ssh_key.read_text(), re.S)
    assert len(keys) > 30
    words = [*PASSWORDS.values(), *(key["secret"] for key in state_of(lab)["encryption_keys"])]
    kubeconfig_key = re.search(r"client-key-data: \W?(\S{60})", lab.kubeconfig_path.read_text())[1]
    hidden = [*words, *(base64.b64encode(word.encode()).decode() for word in words), kubeconfig_key]
    hidden += [line for key in keys for line in key.splitlines() if len(line) >= 40]

    # A component that logs what it should not.
    leak = "\n".join(["before the leak", *words, keys[0]])
    lab.sh("n1", "cat >/proc/$(docker inspect -f '{{.State.Pid}}' kube-proxy)/fd/1", input=f"{leak}\n")
    path, environment = tmp_path / "bundle.tar.gz", {"KDEPLOY_STATE_PASSPHRASE": PASSWORDS["lock"]}
    texts = {
        "up": lab.first_log,
        "log": lab.kdeploy("support-bundle", path, "--debug", env=environment).stderr,
    }
    with tarfile.open(path) as archive:
        texts |= {
            member.name.partition("/")[2]: archive.extractfile(member).read().decode() for member in archive
        }

    assert "before the leak" in texts["nodes/n1/kube-proxy.log"]
    assert "PATCH 127.0.0.1:6443/api/v1/namespaces/default/secrets/login" in texts["up"]
    assert {"nodes/n3/etcd.log", "nodes/n2/journal.log", "api/nodes.json", "status.json"} <= set(texts)
    assert any(name.startswith("addons/coredns/") and "CoreDNS" in text for name, text in texts.items())
    assert "left-out.txt" not in texts
    assert json.loads(texts["settings.json"])["private_registries"][1]["user"] == "puller"
    assert json.loads(texts["status.json"])["api"]
    assert [(name, word) for name, text in texts.items() for word in hidden if word in text] == []


@pytest.mark.long
def test_status_and_a_bundle_work_with_the_api_down(lab, tmp_path):
    with stopped(lab, "kube-apiserver", "n1", "n2", "n3"):
        status = failed(lab, "status")
        lab.kdeploy("support-bundle", tmp_path / "down.tar.gz")
    assert (status["api"], status["drift"]) == (False, None)
    assert [node["components"]["kube-apiserver"] for node in status["nodes"]] == ["is not running"] * 3
    assert all(member["healthy"] for member in status["etcd"])
    with tarfile.open(tmp_path / "down.tar.gz") as archive:
        assert "kdeploy-support/nodes/n1/kube-apiserver.log" in archive.getnames()
