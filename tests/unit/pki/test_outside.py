from functools import partial

import pytest

from kdeploy import Cluster
from kdeploy.engine.host_observations import observe_listed
from kdeploy.support.errors import InputError, RefusedError
from tests.unit.pki.outside_authority import OutsideAuthority
from tests.unit.plan import world as model
from tests.unit.plan.world import World, config_for

CONFIG = config_for({"n1": "ecw"})
TEXT = """
nodes: [{address: 192.0.2.1, hostname_override: n1, user: u, role: [etcd, controlplane, worker]}]
ssh_agent_auth: true
network: {plugin: static}
ingress: {provider: none}
monitoring: {provider: none}
"""


@pytest.fixture(scope="module")
def authority():
    return OutsideAuthority()


@pytest.fixture
def folder(tmp_path, authority, monkeypatch):
    """Signed certificates, which the planner is given."""
    (tmp_path / "cluster.yml").write_text(TEXT)
    requests = Cluster(tmp_path / "cluster.yml").generate_csrs()
    folder = tmp_path / "cluster_certs"
    authority.sign_all(folder, map(vars, requests))
    monkeypatch.setattr(model, "observe_listed", partial(observe_listed, cert_dir=folder))
    return folder


def test_the_certificates_are_used_and_then_kept_without_the_folder(folder, monkeypatch):
    world = World()
    world.converge(CONFIG)
    assert world.state.nodes[0].certificates["kubelet"].cert == (folder / "kubelet_n1.pem").read_text()
    assert not any(
        "signing" in word for word in world.machines["n1"].containers["kube-controller-manager"].command
    )
    monkeypatch.undo()
    assert world.plan(CONFIG).steps == ()
    with pytest.raises(InputError, match="kubelet_n2 is missing"):
        world.plan(config_for({"n1": "ecw", "n2": "w"}))


def test_asking_again_keeps_the_keys_and_the_host(folder):
    keys = {path: path.read_bytes() for path in folder.glob("*-key.pem")}
    Cluster(folder.parent / "cluster.yml").generate_csrs()
    assert keys == {path: path.read_bytes() for path in folder.glob("*-key.pem")}
    assert all(path.stat().st_mode & 0o077 == 0 for path in keys)
    assert World().plan(CONFIG).steps


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_give_the_same_cluster(folder, encoding):
    world = World()
    world.converge(CONFIG)
    for path in folder.iterdir():
        path.write_text(f"issued for Zoë\n{path.read_text()}", encoding=encoding, newline="\r\n")
    assert world.plan(CONFIG).steps == ()


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (
            lambda f, a: a.sign(f / "kube-apiserver_n1-csr.pem", names=False),
            "kube-apiserver_n1.pem lacks the name",
        ),
        (lambda f, a: a.sign(f / "admin-csr.pem", days=-1), "admin.pem is valid only"),
        (lambda f, a: OutsideAuthority().sign(f / "admin-csr.pem"), "admin.pem was not issued"),
        (lambda f, a: a.sign(f / "etcd_n1-csr.pem"), "must come from kube-etcd-ca.pem"),
        (lambda f, a: (f / "admin.pem").write_text("denied"), "admin.pem contains no PEM"),
        (lambda f, a: (f / "admin-key.pem").write_text("denied"), "admin-key.pem contains no usable key"),
        (lambda f, a: (f / "etcd_n1-key.pem").replace(f / "admin-key.pem"), "does not match its certificate"),
        (lambda f, a: (f / "admin.pem").unlink(), "admin is missing"),
        (lambda f, a: (f / "kube-ca.pem").unlink(), "kube-ca.pem does not exist"),
        (lambda f, a: (f / "admin.pem").replace(f / "kube-ca.pem"), "is not a CA certificate"),
        (
            lambda f, a: (f / "kube-ca.pem").write_text(a.chain[: a.chain.rindex("-----BEGIN")]),
            "self-signed root",
        ),
    ],
)
def test_a_bad_file_is_named(folder, authority, spoil, named):
    spoil(folder, authority)
    with pytest.raises(InputError, match=named):
        World().plan(CONFIG)


def test_a_live_cluster_keeps_its_authority(folder):
    world = World()
    world.converge(CONFIG)
    (folder / "kube-ca.pem").write_text(OutsideAuthority().chain)
    with pytest.raises(RefusedError, match="not this cluster's"):
        world.plan(CONFIG)
