import json
import shutil
import subprocess
from dataclasses import fields

import pytest

from kdeploy.catalogue import Version
from kdeploy.lab.rke import certificates, files
from kdeploy.lab.rke.images import Images
from kdeploy.lab.rke.model import Cluster, Node

SERVER = Node("n1", "192.0.2.1", "deploy", ("controlplane", "etcd", "worker"))
WORKER = Node("n2", "192.0.2.2", "deploy", ("worker",))
IMAGES = Images(*(field.name for field in fields(Images)))
CLUSTER = Cluster((SERVER, WORKER), Version(1, 32, 3), "v1.32.3-rancher1-1", IMAGES, "key", {}, {}, {})


@pytest.fixture(scope="module")
def bundle():
    return certificates.generate(CLUSTER)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
@pytest.mark.parametrize(
    ("authority", "leaf"),
    [("kube-ca", "kube-etcd-192-0-2-1"), ("kube-apiserver-requestheader-ca", "kube-apiserver-proxy-client")],
)
def test_an_authority_has_serial_number_0_and_a_valid_signature(bundle, tmp_path, authority, leaf):
    (tmp_path / "ca").write_text(bundle[authority].certificate)
    (tmp_path / "leaf").write_text(bundle[leaf].certificate)

    def openssl(arguments):
        return subprocess.check_output(["openssl", *arguments.split()], cwd=tmp_path, text=True).strip()

    assert openssl("x509 -in ca -noout -serial") == "serial=00"
    assert openssl("verify -check_ss_sig -CAfile ca leaf") == "leaf: OK"


def test_a_worker_gets_only_the_shared_identities(bundle):
    assert {path.rpartition("/")[2] for path in files.on_host(CLUSTER, WORKER, bundle, "")} == {
        "kube-ca.pem",
        *("kube-node.pem", "kube-node-key.pem", "kubecfg-kube-node.yaml"),
        *("kube-proxy.pem", "kube-proxy-key.pem", "kubecfg-kube-proxy.yaml"),
    }


def test_the_state_holds_what_the_control_plane_has(bundle):
    encryption = files.new_encryption_config()
    state = json.loads(files.state(CLUSTER, bundle, encryption))["currentState"]
    on_host = files.on_host(CLUSTER, SERVER, bundle, encryption)
    assert on_host["/etc/kubernetes/ssl/encryption.yaml"] == state["encryptionConfig"]
    assert state["certificatesBundle"].pop("kube-admin")["keyPath"] not in on_host
    for entry in state["certificatesBundle"].values():
        assert (on_host[entry["path"]], on_host[entry["keyPath"]]) == (
            entry["certificatePEM"],
            entry["keyPEM"],
        )
        assert "BEGIN RSA" in entry["keyPEM"]
