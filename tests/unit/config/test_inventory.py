from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kdeploy.config import starter
from kdeploy.config.inventory import import_inventory
from kdeploy.support.errors import InputError
from tests.unit.config.helpers import ROOT, config_of

EXAMPLES = ROOT / "inventories" / "ansible"
ROLES = "[etcd]\na\n[kube_control_plane]\na\n[kube_node]\n"


def imported(content: str | bytes, user: str | None = None):
    Path("hosts").write_bytes(content.encode() if isinstance(content, str) else content)
    draft = import_inventory(Path("hosts"), user=user)
    return config_of(starter.finish(draft, Path())[0]), draft.notes


def test_kubespray_ini():
    config, notes = imported((EXAMPLES / "kubespray.ini").read_text())
    assert [(n.name, n.address, n.internal_address, sorted(n.roles)) for n in config.nodes[2:4]] == [
        ("control3", "192.0.2.13", "198.51.100.13", ["controlplane", "etcd"]),
        ("worker01.example.com", "worker01.example.com", "worker01.example.com", ["worker"]),
    ]
    assert (len(config.nodes), config.services.kubelet.cluster_dns_server, notes) == (6, "10.233.0.10", [])


def test_kubespray_yaml():
    config, _ = imported((EXAMPLES / "kubespray.yml").read_text())
    assert [(node.name, len(node.roles)) for node in config.nodes] == [
        ("node1", 3),
        ("node2", 3),
        ("node3", 2),
    ]
    assert config.nodes[2].labels == {"example.com/disk": "ssd"}
    assert (config.bastion_host.address, config.bastion_host.user) == ("bastion.example.com", "jump")


def test_kubeasz():
    config, _ = imported((EXAMPLES / "kubeasz.ini").read_text(), user="root")
    assert [node.name for node in config.nodes] == ["master-01", "master-02", "worker-01", "worker-02"]
    assert {node.user for node in config.nodes} == {"root"}
    assert config.services.kube_controller.cluster_cidr == "172.20.0.0/16"


@pytest.mark.parametrize("name", ["kubespray.ini", "kubespray.yml"])
@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16", "cp1252"])
def test_how_an_inventory_is_saved_changes_nothing(name, codec):
    text = "# Zürich\n" + (EXAMPLES / name).read_text()
    assert imported(text.replace("\n", "\r\n").encode(codec)) == imported(text)


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("n[08:10]", ["n08", "n09", "n10"]),
        ("n[1:5:2]", ["n1", "n3", "n5"]),
        ("r[1:2]-[b:c]:2222", ["r1-b", "r1-c", "r2-b", "r2-c"]),
        ("My_Host  ansible_host=192.0.2.1 # ip=10.43.0.1", ["my-host"]),
    ],
)
def test_host_patterns(pattern, names):
    assert [node.name for node in imported(ROLES + pattern)[0].nodes[1:]] == names


def test_variable_precedence(tmp_path):
    (tmp_path / "host_vars").mkdir()
    (tmp_path / "host_vars" / "d.yml").write_text("ansible_user: file\nip: '{{ ansible_host }}'")
    (tmp_path / "group_vars" / "k8s-cluster").mkdir(parents=True)
    (tmp_path / "group_vars" / "k8s-cluster" / "main.yml").write_text(
        "kube_version: v1.33.4\nkube_network_plugin: calico\ncluster_name: k8s.test\n"
        "dns_domain: '{{ cluster_name }}'\nloadbalancer_apiserver: {address: 192.0.2.9, port: 8383}"
    )
    config, notes = imported(
        ROLES
        + """\
b
c ansible_user=host
d ansible_user=host ansible_host=192.0.2.4
[kube_node:vars]
ansible_user = "child"  ; the workers
[k8s_cluster:children]
kube_node
kube_control_plane
[k8s_cluster:vars]
ansible_user=parent
[all:vars]
ansible_user=all
"""
    )
    assert [node.user for node in config.nodes] == ["parent", "child", "host", "file"]
    assert (config.kubernetes_version, config.network.plugin) == ("1.33.4", "calico")
    assert (config.services.kubelet.cluster_domain, config.api_endpoint) == ("k8s.test", "192.0.2.9:8383")
    assert notes == []


def test_labels_taints_and_a_jump_host():
    config, _ = imported(
        ROLES
        + """\
b node_labels="{'size': '022', 'gpu': 'no'}" node_taints='["a=b:NoSchedule"]'
[all:vars]
ansible_ssh_common_args='-o ProxyJump=me@192.0.2.9:2222'
"""
    )
    assert config.nodes[1].labels == {"size": "022", "gpu": "no"}
    assert [tuple(dict(taint).values()) for taint in config.nodes[1].taints] == [("a", "b", "NoSchedule")]
    assert (config.bastion_host.user, config.bastion_host.port) == ("me", 2222)


def test_what_is_left_out_is_noted_and_passwords_are_not_copied():
    config, notes = imported(
        ROLES
        + """\
b
[harbor]
c
[all:vars]
ansible_password=hunter2
https_proxy=http://me:hunter2@proxy.example.com
kube_version=v1.20.0
kube_pods_subnet={{ lookup('env', 'X') }}
kube_network_plugin=cilium
service_cidr=10.68.0.0/16
"""
    )
    assert (config.proxy, config.kubernetes_version, config.network.plugin) == (None, None, "none")
    for word in (
        "role: c",
        "passwords",
        "https_proxy",
        "v1.20.0",
        "kube_pods_subnet",
        "cilium",
        "SERVICE_CIDR",
    ):
        assert any(word in note for note in notes)
    assert "hunter2" not in str(notes)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[web]\na\n", "no host in the group kube_control_plane"),
        (ROLES + "b ansible_host = x", "hosts:6: .*name=value"),
        (ROLES + "b ansible_host='x", "hosts:6: .*quote"),
        (ROLES + "b ansible_user=\u201cx\u201d", "hosts:6: .*curly"),
        (ROLES + "b ansible_host={{ elsewhere }}", "template"),
        (ROLES + "b[9:1]", "from low to high"),
        (ROLES + "b[1:999999999]", "5,000"),
        (ROLES + "b ansible_host=a", "node b: address: duplicate"),
        (ROLES + "[x:children]\ny\n[y:children]\nx", "own children"),
        ("all:\n  host:\n    a:\n", "hosts:2: .*indentation"),
        ("all:\n\thosts:\n", "hosts:2: .*tab"),
        ("nodes: [{address: a}]", "already a kdeploy config file"),
    ],
)
def test_bad_inventories(text, words):
    with pytest.raises(InputError, match=words):
        imported(text)


PIECES = [*"\t\n :=-#;&*!'\"[]{},\\\0\x85", "{{ ip }}", "[all:children]\n", " node_labels=", "[1:2]", "::"]


@settings(
    max_examples=300,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.sampled_from(sorted(EXAMPLES.iterdir())),
    st.lists(st.tuples(st.integers(60, 500), st.integers(0, 8), st.sampled_from(PIECES)), max_size=4),
)
def test_a_damaged_inventory_gives_a_valid_file_or_an_input_error(example, edits):
    text = example.read_text()
    for position, length, piece in edits:
        text = text[:position] + piece + text[position + length :]
    try:
        assert imported(text)[0].nodes
    except InputError as failure:
        assert failure.remedy
