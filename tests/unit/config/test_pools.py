"""Pools, files, kubelet fields, company login and the profile, as the cluster file gives them."""

from pathlib import Path

import pytest

from kdeploy.desired import layout
from tests.unit.config.helpers import NODE, config_of, problems_of
from tests.unit.config.test_inventory import imported

OIDC = "authentication: {oidc: {issuer_url: '%s', client_id: k, %s}}"
OURS = [path.replace("*", "x") for path in layout.DROP_INS]
OURS += [
    layout.IDENTITY,
    layout.CRICTL_CONFIG,
    layout.BIN_DIR,
    layout.RUNTIME_SOCKET,
    "/opt/rke/var/lib/etcd/x",
]


def file(path, more=""):
    return f'files: [{{path: "{path}", content: x, {more}}}]'


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("    pool: bgi\npools: {big: {}}", "there is no pool bgi; the pools are big"),
        (file("/a", "pools: [big]"), "there is no pool big"),
        *((file(path), "you cannot put a file at") for path in OURS),
        (file("/etc/../etc/kdeploy/x"), "without . or .."),
        (file("etc/x"), "absolute"),
        (file(r"/a\nb"), "line break"),
        (file("/a", "mode: 4755"), "is not a mode"),
        (file("/a", "owner: '$(id)'"), "is not USER"),
        ("files: [{path: /a, content: x}, {path: /a, content: y, roles: etcd}]", "clashes with"),
        ("files: [{path: /a, content: x}, {path: /a/b, content: y}]", "clashes with"),
        ("services: {kubelet: {config: {maxPod: 9}}}", "did you mean maxPods?"),
        ("pools: {big: {kubelet: {config: {max-pods: 9}}}}", "did you mean maxPods?"),
        ("pools: {big: {kubelet: {config: {cgroupDriver: cgroupfs}}}}", "depends on its own value"),
        ("pools: {big: {kubelet: {extra_args: {root-dir: /x}}}}", "depends on its own value"),
        ("pools: {big: {runtime_handlers: [{name: crun}]}}", "needs a `binary`"),
        (OIDC % ("http://id.example.com", ""), "must be an https URL"),
        (OIDC % ("https://id.example.com", "ca_cert: ca.pem"), "write {file: PATH}"),
        (
            OIDC % ("https://a.example", "") + "\nservices: {kube-api: {extra_args: {oidc-ca-file: /x}}}",
            "keep one",
        ),
    ],
)
def test_a_setting_that_cannot_work_is_refused_with_its_line(text, complaint):
    [error] = [problem for problem in problems_of(NODE + text) if problem.level == "error"]
    assert complaint in error.message and error.line > NODE.count("\n")


def test_a_slip_in_a_pool_is_named():
    [problem] = [p for p in problems_of(NODE + "pools: {big: {lables: {a: b}}}") if "unknown" in p.message]
    assert problem.meant == ("pools.big.labels",)


def test_a_node_wins_over_its_pool_and_a_pool_over_the_cluster():
    config = config_of(
        NODE + "    pool: big\n    labels: {a: own}\n    taints: [{key: t, value: own, effect: NoSchedule}]\n"
        "files: [{path: /a, content: all}, {path: /b, content: x, pools: other}]\n"
        "pools:\n  other:\n  big:\n    labels: {a: pool, b: pool}\n    files: [{path: /a, content: pool}]\n"
        "    taints: [{key: t, effect: NoSchedule}, {key: t, effect: NoExecute}]\n"
    )
    [node] = config.nodes
    assert node.labels == {"a": "own", "b": "pool", "kdeploy.io/pool": "big"}
    assert [(taint.value, taint.effect) for taint in node.taints] == [
        ("own", "NoSchedule"),
        ("", "NoExecute"),
    ]
    assert [(found.path, found.content) for found in config.files_of(node)] == [("/a", "pool")]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("content: x", ("x", "0644", False)),
        ('content: ""', ("", "0644", False)),
        ("content: x, mode: 0640", ("x", "0640", True)),
        ("content: {file: source}", ("one\r\n", "0600", True)),
        ("content: {file: source}, mode: '644'", ("one\r\n", "0644", True)),
        ("content: {file: source}, secret: false", ("one\r\n", "0644", False)),
    ],
)
def test_a_reference_or_a_private_mode_makes_a_secret(keys, expected):
    Path("source").write_bytes(b"one\r\n")
    [found] = config_of(f"{NODE}files: [{{path: /a, {keys}}}]").files
    assert (found.content, found.mode, found.secret) == expected


def test_the_files_own_keys_win_over_the_profile_with_a_warning():
    services = config_of(NODE + "profile: cis").services
    assert (services.kube_api.pod_security_configuration, services.etcd.uid) == ("restricted", 52034)
    text = NODE + "profile: cis\nservices: {kube-api: {pod_security_configuration: privileged}}"
    assert config_of(text).services.kube_api.pod_security_configuration == "privileged"
    assert any("overrides `profile: cis`" in problem.message for problem in problems_of(text))


def test_an_inventorys_groups_and_kubelet_settings_become_pools():
    config, notes = imported(
        "[etcd]\na\n[kube_control_plane]\na\n[kube_node]\nb\n[kube_node:children]\ngpu_nodes\n"
        "[gpu_nodes]\nc\nd\ne kubelet_max_pods=9\n[gpu_nodes:vars]\nkubelet_max_pods=200\nkube_cpu_reserved=1\n"
        "[all:vars]\nkubelet_config_extra_args={'serializeImagePulls': False}\n",
        user="ops",
    )
    pools = {node.name: node.pool for node in config.nodes}
    assert pools == {"a": None, "b": None, "c": "gpu-nodes", "d": "gpu-nodes", "e": "like-e"}
    assert config.services.kubelet.config == {"serializeImagePulls": False} and notes == []
    assert config.pools["gpu-nodes"].kubelet.config == {"maxPods": 200, "kubeReserved": {"cpu": "1"}}
    assert config.pools["like-e"].kubelet.config["maxPods"] == 9
