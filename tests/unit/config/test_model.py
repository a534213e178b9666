import json
from pathlib import Path

import pytest
from pydantic import ValidationError

from kdeploy.config import ClusterConfig, Kind, Role, check, load, read, read_text
from kdeploy.support.errors import InputError
from tests.unit.config.helpers import NODE, config_of, only_problem, private_key, problems_of


def test_defaults_are_resolved():
    config = ClusterConfig.model_validate(
        {"nodes": [{"address": "Host.Example.com", "user": "ops", "role": list(Role)}]}
    )
    [node] = config.nodes
    assert (node.name, node.internal_address, node.port) == ("host.example.com", "Host.Example.com", None)
    assert config.services.kubelet.cluster_dns_server == "10.43.0.10"
    assert config.services.kube_api.secrets_encryption_config.enabled
    assert (config.network.plugin, config.ingress.provider) == ("canal", "traefik")
    assert (config.kubernetes_version, config.bastion_host, config.proxy) == (None, None, None)
    assert check(config) == []
    with pytest.raises(ValidationError):
        config.cluster_name = "other"


def test_api_users_hear_of_unknown_keys():
    with pytest.raises(ValidationError, match="clustername"):
        ClusterConfig.model_validate({"clustername": "x"})


def test_generated_blanks_mean_the_default():
    blanks = """\
    port: ""
    labels: {}
    ssh_key_path:
services: {etcd: {image: "", uid: 0, snapshot: null, backup_config: null}, kubelet: , scheduler: {}}
network: {plugin: "", mtu: 0}
ingress: {http_port: 0}
bastion_host: {address: "", port: "", user: "", ignore_proxy_env_vars: false}
restore: {restore: false, snapshot_name: ""}
system_images: {etcd: "", alpine: }
addon_job_timeout: 0
dns: null
"""
    assert config_of(NODE + blanks).model_dump() == config_of(NODE).model_dump()
    assert problems_of(NODE + blanks) == []


def test_the_service_range_carries_over():
    services = config_of(NODE + "services: {kube-api: {service_cluster_ip_range: 10.96.0.0/12}}").services
    assert services.kube_controller.service_cluster_ip_range == "10.96.0.0/12"
    assert services.kubelet.cluster_dns_server == "10.96.0.10"


def test_values_keep_their_written_text():
    config = config_of(
        NODE
        + """\
    labels: {a: 1.30, b: no, c: 022, d: , e: 1e3, f: 2024-01-01, 7: True}
services: {kubelet: {extra_args: {--v: 04, x: off, y: 1:30}}}
"""
    )
    labels = {"a": "1.30", "b": "no", "c": "022", "d": "", "e": "1e3", "f": "2024-01-01", "7": "True"}
    assert config.nodes[0].labels == labels
    assert config.services.kubelet.extra_args == {"v": "04", "x": "off", "y": "1:30"}


def test_embedded_objects_get_yaml_types():
    policy = "{apiVersion: audit.k8s.io/v1, kind: Policy, a: [5, '5', no, 0644, 1.5, '', null, 1.2.3]}"
    config = config_of(
        NODE + f"services: {{kube-api: {{audit_log: {{configuration: {{policy: {policy}}}}}}}}}"
    )
    values = config.services.kube_api.audit_log.configuration.policy["a"]
    assert json.dumps(values) == '[5, "5", false, 420, 1.5, "", null, "1.2.3"]'


@pytest.mark.parametrize(
    "text", ["a b", 'say "hi"', "it's", "$(touch x)", "`id`", "{{ 7*7 }}", "a\nb", "é😀"]
)
def test_awkward_text_arrives_unchanged_or_is_refused_by_name(text):
    service = {"extra_args": {"x": text}, "extra_env": [f"A={text}"], "extra_binds": [f"/{text}:/{text}"]}
    api = config_of(NODE + "services: " + json.dumps({"kube-api": service})).services.kube_api
    assert (api.extra_args["x"], *api.extra_env, *api.extra_binds) == (text, f"A={text}", f"/{text}:/{text}")
    assert only_problem(NODE + f"    labels: {json.dumps({'x': text})}").key == "nodes.0.labels.x"
    assert only_problem(NODE + f"prefix_path: {json.dumps('/' + text)}").key == "prefix_path"


@pytest.mark.parametrize(
    ("written", "version"),
    [
        ("kubernetes_version: v1.32.6-rancher1-1", "1.32.6"),
        ("kubernetes_version: 1.34", "1.34"),
        ("system_images: {kubernetes: 'rancher/hyperkube:v1.31.4-rancher1'}", "1.31.4"),
    ],
)
def test_versions(written, version):
    assert config_of(NODE + written).kubernetes_version == version


@pytest.mark.parametrize(
    ("written", "host", "url"),
    [
        ("lb.example.com", "lb.example.com", "https://lb.example.com:6443"),
        ("https://LB.example.com:443/", "lb.example.com", "https://lb.example.com:443"),
        ("'[2001:db8::1]:8443'", "2001:db8::1", "https://[2001:db8::1]:8443"),
        ("2001:db8::1", "2001:db8::1", "https://[2001:db8::1]:6443"),
    ],
)
def test_api_endpoint(written, host, url):
    config = config_of(NODE + f"api_endpoint: {written}")
    assert (config.api_endpoint_host, config.api_endpoint_url) == (host, url)


def test_timeouts():
    timeouts = config_of(NODE + "timeouts: {ssh: 90, pull: 1h30m, node: 0}\naddon_job_timeout: 45").timeouts
    assert (timeouts.ssh, timeouts.pull, timeouts.node, timeouts.addons) == (90, 5400, 300, 300)
    assert config_of(NODE + "addon_job_timeout: 900").timeouts.addons == 900


@pytest.mark.parametrize(
    ("etcd", "schedule"),
    [
        ("{}", (True, 43200, 6)),
        ("{creation: 6h, retention: 1d}", (True, 21600, 4)),
        ("{backup_config: {interval_hours: 1, retention: 60}}", (True, 3600, 60)),
        ("{backup_config: {enabled: false}}", (False, 43200, 6)),
        ("{snapshot: no}", (False, 43200, 6)),
    ],
)
def test_snapshot_schedule(etcd, schedule):
    block = config_of(NODE + f"services: {{etcd: {etcd}}}").services.etcd
    assert (block.recurring_snapshots, block.snapshot_interval, block.snapshots_kept) == schedule


def test_only_images_that_fit_are_overrides():
    config = config_of(
        NODE
        + """\
system_images:
  etcd: mirror.example.com/rancher/mirrored-coreos-etcd:v3.5.12
  alpine: example.com/alpine:3
  coredns: example.com/coredns:1.12
  cni_plugins: rancher/hardened-cni-plugins:v1
services: {kubelet: {infra_container_image: example.com/pause:3}}
"""
    )
    assert config.system_images.overrides() == {
        "coredns": "example.com/coredns:1.12",
        "cni_plugins": "rancher/hardened-cni-plugins:v1",
        "pod_infra_container": "example.com/pause:3",
    }


def test_registries_proxy_and_addons_are_normalised():
    config = config_of(
        NODE
        + f"""\
private_registries: [{{url: "https://index.docker.io/v1/"}}, {{url: "https://R.example.com:5000/team/"}}]
registry_mirrors: {{docker.io: [https://b.example.com/, a.example.com/hub]}}
proxy: {{http: "proxy.example.com:3128", no_proxy: "a.example.com, .example.org"}}
network: {{plugin: canal, canal_network_provider: {{iface: eth1}}}}
addons_include: [https://example.com/a.yml, {{path: b.yml, sha256: {"a" * 64}}}]
"""
    )
    assert [registry.url for registry in config.private_registries] == [
        "docker.io",
        "r.example.com:5000/team",
    ]
    assert config.registry_mirrors == {"docker.io": ("b.example.com", "a.example.com/hub")}
    assert config.proxy.http == "http://proxy.example.com:3128"
    assert config.proxy.no_proxy == ("a.example.com", ".example.org")
    assert config.network.options == {"canal_iface": "eth1"}
    sources = [source.url or source.path for source in config.addons_include]
    assert sources == ["https://example.com/a.yml", Path.cwd() / "b.yml"]


def test_flannel_is_said_to_enforce_no_network_policy():
    problem = only_problem(NODE + "network: {plugin: flannel}", strict=True)
    assert problem.is_choice and "NetworkPolicy" in problem.message


def test_a_batch_of_control_plane_nodes_is_said_to_be_ignored():
    problem = only_problem(NODE + "upgrade_strategy: {max_unavailable_controlplane: 2}", strict=True)
    assert (problem.level, problem.key) == ("warning", "upgrade_strategy.max_unavailable_controlplane")


def test_static_network_options():
    text = NODE + "network: {plugin: static, options: {static_backend: direct, static_vxlan_port: 4789}}"
    network = config_of(text).network
    assert (network.static_backend, network.static_vxlan_port, network.static_vxlan_vni) == (
        "direct",
        4789,
        1,
    )
    problem = only_problem(text, strict=True)
    assert problem.level == "warning"
    assert "NetworkPolicy" in problem.message


def test_ssh_settings_are_inherited(tmp_path):
    config = config_of(
        NODE
        + """\
  - {address: 192.0.2.2, user: ops, role: worker, ssh_key_path: /keys/own, sudo: false}
ssh_key_path: ~/shared
sudo: true
ssh_proxy_command: nc %h %p
bastion_host: {address: 192.0.2.9}
"""
    )
    first, second = config.nodes
    shared = tmp_path / "home" / "shared"
    assert (first.ssh_key_path, first.sudo, first.ssh_proxy_command) == (shared, True, None)
    assert (second.ssh_key_path, second.sudo) == (Path("/keys/own"), False)
    assert (config.bastion_host.ssh_key_path, config.bastion_host.ssh_proxy_command) == (shared, "nc %h %p")


def test_relative_paths_prefer_the_working_directory(tmp_path):
    path = tmp_path / "site" / "cluster.yml"
    path.parent.mkdir()
    path.write_text(NODE + "ssh_key_path: id")
    for folder in (path.parent, tmp_path):
        (folder / "id").write_text(private_key())
        assert load(path)[0].nodes[0].ssh_key_path == folder / "id"


def test_key_files(tmp_path):
    text = NODE + "ssh_key_path: id\n"
    assert only_problem(text).level == "warning"
    (tmp_path / "id").write_text("not a key")
    problem = only_problem(text)
    assert (problem.level, problem.key, problem.line) == ("error", "ssh_key_path", 5)
    assert problems_of(text + "ssh_agent_auth: true") == problems_of(text, ssh_agent_auth=True) == []
    (tmp_path / "id").write_text(private_key(b"right"))
    assert "ssh_key_passphrase" in only_problem(text).message
    assert only_problem(text + "ssh_key_passphrase: wrong").level == "error"
    assert problems_of(text + "ssh_key_passphrase: right") == []


def test_secrets_come_from_the_environment_or_a_file(tmp_path, monkeypatch):
    text = NODE + "private_registries: [{user: {file: name}, password: {env: TEST_PASSWORD}}]"
    (tmp_path / "name").write_bytes(b"\xef\xbb\xbfpuller\r\n")
    reading = read_text(text)
    assert [(p.key, p.kind) for p in reading.errors] == [("private_registries.0.password", Kind.ABSENT)]
    assert reading.tolerating_absent_secrets().errors == []
    monkeypatch.setenv("TEST_PASSWORD", " hunter2 ")
    config = config_of(text)
    [registry] = config.private_registries
    assert (registry.user, registry.password.get_secret_value()) == ("puller", " hunter2 ")
    assert "hunter2" not in repr(config)


@pytest.mark.parametrize(
    "text",
    [
        "private_registries: [{password: *hunter2}]",
        "private_registries: [{password: !hunter2 }]",
        "private_registries: [{password: 'hunter2}]",
        "private_registries: [{password: [hunter2]}]",
        "private_registries: [{url: 'me:hunter2@example.com'}]",
        "proxy: {http: 'ftp://me:hunter2@example.com'}",
        "ssh_key: hunter2",
        'ssh_key_path: "-----BEGIN KEY----- hunter2"',
        "services: {etcd: {extra_env: [hunter2]}}",
    ],
)
def test_errors_hold_no_secret(text):
    with pytest.raises(InputError) as failure:
        config_of(NODE + text)
    assert "hunter2" not in str(failure.value)


def test_load_lists_every_error_with_its_line(tmp_path):
    path = tmp_path / "cluster.yml"
    path.write_text(NODE + "concurrency: many\nprefix_path: opt\n")
    with pytest.raises(InputError) as failure:
        load(path)
    places = [line.split(": ")[:2] for line in failure.value.message.splitlines()]
    assert places == [[f"{path}:5", "concurrency"], [f"{path}:6", "prefix_path"]]


def test_a_missing_file(tmp_path):
    assert "No such file" in read(tmp_path / "none.yml").errors[0].message
    with pytest.raises(InputError, match="kdeploy init"):
        load(tmp_path / "none.yml")
