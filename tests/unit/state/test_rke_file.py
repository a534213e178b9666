import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kdeploy.state import rke_file
from kdeploy.support.errors import InputError
from tests.unit.cli.test_contract import run
from tests.unit.config.helpers import SAMPLES, needs_samples
from tests.unit.features.takeover import files

CLUSTER = (
    "nodes: [{address: 192.0.2.1, user: u, role: [etcd, controlplane, worker]}]\nnetwork: {plugin: flannel}\n"
)


def parsed(document, encoding="utf-8"):
    return rke_file.parse(json.dumps(document, indent=2).replace("\n", "\r\n").encode(encoding), "it")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_state_is_read_however_it_was_saved(encoding):
    found = parsed(files.document(), encoding)
    assert (found.version, found.has_run, found.unusable_keys()) == ("v1.32.6-rancher1-1", True, [])
    assert found.authorities["cluster"] == files.authority("kube-ca")
    assert found.providers["ingress"] == "nginx"


def test_what_runs_outranks_what_a_failed_upgrade_desired():
    document = files.document() | {"desiredState": files.document("v1.33.0-rancher1-1")["desiredState"]}
    assert parsed(document).version == "v1.32.6-rancher1-1"


def test_a_key_of_another_authority_is_unusable():
    document = files.document()
    document["currentState"]["certificatesBundle"]["kube-ca"]["keyPEM"] = files.signer()
    assert parsed(document).unusable_keys() == ["kube-ca"]


@pytest.mark.parametrize(
    ("text", "mode"),
    [
        ("", "off"),
        (files.encryption(["a"], "identity"), "on"),
        (files.encryption(["new", "old"], "identity"), "writing"),
        (files.encryption("identity", ["a"]), "reading"),
        (files.encryption(["a"]), "custom"),
        (files.encryption(["a"], "identity", resources=["secrets", "configmaps"]), "custom"),
    ],
)
def test_encryption_is_taken_up_where_rke_left_it(text, mode):
    assert rke_file.Encryption.parse(text).mode == mode


def places(value, path=()):
    children = value.items() if isinstance(value, dict) else ()
    return [path, *(place for key, child in children for place in places(child, (*path, key)))]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.data(), st.sampled_from([None, 7, "x", [1], {}, {"a": []}, "resources: [1]", "{"]))
def test_a_damaged_state_gives_no_traceback(data, junk):
    document = holder = json.loads(json.dumps(files.document()))
    *parents, last = data.draw(st.sampled_from(places(document)[1:]))
    for key in parents:
        holder = holder[key]
    holder[last] = junk
    try:
        assert isinstance(parsed(document).unusable_keys(), list)
    except InputError as error:
        assert "PRIVATE" not in str(error)


@pytest.mark.parametrize("command", ["up", "plan"])
def test_up_beside_an_unimported_state_connects_to_nothing(tmp_path, command):
    (tmp_path / "prod.yml").write_text(CLUSTER)
    (tmp_path / "prod.rkestate").write_text("{}")
    result = run(tmp_path, command, "--config=prod.yml", "-o", "json")
    assert (result.returncode, json.loads(result.stdout)["error"]["code"]) == (3, "rke_cluster")
    assert "import-rke" in result.stderr


def test_every_difference_from_the_cluster_file_is_reported_at_once(tmp_path):
    (tmp_path / "cluster.yml").write_text(CLUSTER + "kubernetes_version: 1.33\n")
    services = {"kubeController": {"clusterCidr": "10.9.0.0/16"}}
    (tmp_path / "cluster.rkestate").write_text(json.dumps(files.document(services=services)))
    result = run(tmp_path, "import-rke", "-o", "json")
    first, second = (blocker["message"] for blocker in json.loads(result.stdout)["blockers"])
    assert result.returncode == 3
    assert "1.32.6" in first
    assert "10.9.0.0/16" in second
    assert not (tmp_path / "cluster.kdstate").exists()


@pytest.mark.parametrize("content", [None, b"", b"PK\x03\x04", b"[]", b"\xff\x00"])
def test_an_unreadable_state_is_named(tmp_path, content):
    (tmp_path / "cluster.yml").write_text(CLUSTER)
    if content is not None:
        (tmp_path / "cluster.rkestate").write_bytes(content)
    result = run(tmp_path, "import-rke")
    assert result.returncode in (2, 3)
    assert "cluster.rkestate" in result.stderr


@needs_samples
def test_rkes_own_output_is_understood_up_to_its_removed_keys(tmp_path):
    shutil.copytree(SAMPLES / "rke-output", tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    tmp_path.chmod(0o700)
    result = run(tmp_path, "import-rke", "-o", "json")
    keys, version = json.loads(result.stdout)["blockers"]
    assert result.returncode == 3
    assert "prod (v1.20.15-rancher2-1)" in result.stderr
    assert "kube-ca, kube-apiserver-requestheader-ca, kube-service-account-token" in keys["message"]
    assert "to 1.29 with the last RKE v1.6" in version["remedy"]
