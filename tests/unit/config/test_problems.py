import pytest

from kdeploy.config import read_text
from tests.unit.config.helpers import NODE, only_problem, problems_of

API = "services.kube-api"


def second(keys: str) -> str:
    return f"  - {{user: ops, role: [worker], {keys}}}"


def api(keys: str) -> str:
    return f"services: {{kube-api: {{{keys}}}}}"


ERRORS = [
    (second("address: 192.0.2.1"), "nodes.1.address", "duplicate address"),
    (second("address: 192.0.2.1, port: 2222, hostname_override: b"), "nodes.1.address", "internal"),
    (second("address: b, hostname_override: 192.0.2.1"), "nodes.1.hostname_override", "duplicate node name"),
    (second("address: my_host"), "nodes.1.address", "hostname_override"),
    (second(f"address: b, hostname_override: {'a.' * 32}a"), "nodes.1.hostname_override", "63"),
    (second("address: '2001:db8::1', internal_address: 192.0.2.2"), "nodes.1.address", "hostname_override"),
    (second("address: '2001:db8::1', hostname_override: b"), "nodes.1.address", "IPv4"),
    (second("address: 192.0.2.300"), "nodes.1.address", "not an IP address"),
    (second("address: 'b:22'"), "nodes.1.address", "port"),
    (second("address: -oProxyCommand"), "nodes.1.address", "host name"),
    (second("port: 22"), "nodes.1.address", "required"),
    (second("address: b, port: 70000"), "nodes.1.port", "65535"),
    (second("address: b, host_key: abc"), "nodes.1.host_key", "SHA256"),
    (second("address: 10.42.3.4"), "nodes.1.address", "overlaps"),
    ("  - {address: b, user: ops, role: [wroker]}", "nodes.1.role.0", "did you mean worker"),
    ("    labels: {a/b/c: x}", "nodes.0.labels.a/b/c", "not a valid key"),
    ("    taints: [{key: a, effect: Never}]", "nodes.0.taints.0.effect", "NoSchedule"),
    (
        "    taints: [{key: a, effect: NoExecute}, {key: a, effect: NoExecute}]",
        "nodes.0.taints.1",
        "duplicate",
    ),
    ("kubernetes_version: 1.20", "kubernetes_version", "1.20 is not supported"),
    ("kubernetes_version: v1.28.9-rancher1-1", "kubernetes_version", "to 1.29 with the last RKE v1.6"),
    ("network: {plugin: weave}", "network.plugin", "use canal"),
    ("network: {plugin: aci}", "network.plugin", "Cisco"),
    ("network: {options: {canal_iface: 'a b'}}", "network.options.canal_iface", "interface"),
    ("network: canal", "network", "mapping"),
    ("dns: {provider: kube-dns}", "dns.provider", "use coredns"),
    ("cloud_provider: {name: aws}", "cloud_provider.name", "external"),
    ("win_prefix_path: 'c:/'", "win_prefix_path", "Windows"),
    ("rotate_certificates: {}", "rotate_certificates", "cert rotate"),
    ("rotate_encryption_key: true", "rotate_encryption_key", "encrypt rotate-key"),
    ("restore: {restore: true}", "restore", "snapshot-restore"),
    ("timeouts: {ssh: soon}", "timeouts.ssh", "duration"),
    ("authentication: {strategy: x509|webhook}", "authentication.webhook", "config_file"),
    ("authentication: {sans: 'a b'}", "authentication.sans.0", "host name"),
    ("addons_include: [{url: 'ftp://a'}]", "addons_include.0.url", "URL"),
    ("private_registries: [{ca_cert: ca.pem}]", "private_registries.0.ca_cert", "{file: PATH}"),
    ("private_registries: [{url: a.io}, {url: a.io}]", "private_registries.1.url", "duplicate"),
    (api("service_cluster_ip_range: '10.43.0.0/16,fd00::/112'"), f"{API}.service_cluster_ip_range", "dual"),
    (api("service_cluster_ip_range: 10.42.0.0/20"), f"{API}.service_cluster_ip_range", "overlaps"),
    (api("service_node_port_range: 9-1"), f"{API}.service_node_port_range", "port range"),
    (api("extra_args: {--v: 1, v: 2}"), f"{API}.extra_args", "keep one"),
    (api("extra_args: {v=2: }"), f"{API}.extra_args.v=2", "flag name"),
    (api("extra_binds: ['/a:b']"), f"{API}.extra_binds.0", "Docker bind"),
    (api("extra_binds: ['/a:/b:readonly']"), f"{API}.extra_binds.0", "bind option"),
    (api("admission_configuration: {plugins: [a]}"), f"{API}.admission_configuration", "kind"),
    (
        "services: {kube-controller: {service_cluster_ip_range: 10.96.0.0/16}}",
        "services.kube-controller.service_cluster_ip_range",
        "differs",
    ),
    (
        "services: {kube-controller: {cluster_cidr: 10.42.0.0/25}}",
        "services.kube-controller.cluster_cidr",
        "larger CIDR",
    ),
    (
        "services: {kubelet: {cluster_dns_server: 10.1.0.10}}",
        "services.kubelet.cluster_dns_server",
        "outside",
    ),
]

WARNINGS = [
    ("    username: ops", "nodes.0.username", "`user`"),
    ("services: {kubelet: {extra-args: {}}}", "services.kubelet.extra-args", "`extra_args`"),
    ("services: {kube_api: {}}", "services.kube_api", "`kube-api`"),
    ("provider: none", "provider", "ingress"),
    ("system_images: {core-dns: a}", "system_images.core-dns", "`coredns`"),
    ("system_images: {etcd: rancher/coreos-etcd}", "system_images", "ignored: etcd"),
    ("enable_cri_dockerd: true", "enable_cri_dockerd", "containerd"),
    (api("pod_security_policy: true"), f"{API}.pod_security_policy", "pod_security_configuration"),
    ("network: {options: {flannel_iface: eth1}}", "network.options.flannel_iface", "canal_iface"),
    ("authentication: {sans: ['']}", "authentication.sans.0", "empty"),
    ("  - {address: b, role: [worker]}", "nodes.1.user", "~/.ssh/config"),
    ("  - {address: b, user: ops, role: [etcd]}", "nodes", "odd"),
]


@pytest.mark.parametrize(
    ("level", "text", "key", "words"),
    [("error", *case) for case in ERRORS] + [("warning", *case) for case in WARNINGS],
)
def test_one_mistake_is_one_problem(level, text, key, words):
    problem = only_problem(NODE + text)
    assert (problem.level, problem.key, problem.line) == (level, key, 1 if key == "nodes" else 5)
    assert words in problem.message


@pytest.mark.parametrize(("roles", "missing"), [("etcd", "controlplane"), ("controlplane", "etcd")])
def test_required_roles(roles, missing):
    assert f"role {missing}" in only_problem(NODE.replace("controlplane, etcd", roles)).message


def test_external_etcd_needs_its_credentials_and_no_etcd_node():
    problems = problems_of(NODE + "services: {etcd: {external_urls: ['https://etcd.example.com:2379']}}")
    assert {p.key.rpartition(".")[2] for p in problems} == {"external_urls", "ca_cert", "cert", "key", "path"}


def test_a_version_and_an_image_tag_must_agree():
    text = (
        NODE + "kubernetes_version: 1.33\nsystem_images: {kubernetes: 'rancher/hyperkube:v1.32.1-rancher1'}"
    )
    assert [problem.key for problem in read_text(text).errors] == ["system_images.kubernetes"]


def test_all_problems_come_in_one_pass_at_their_written_place():
    reading = read_text(
        """\
nodes:
  - {user: ops, role: [etcd]}
  - {address: a, user: ops, role: [controlplane], port: ssh, colour: red}
  -
  - {address: b, user: ops, role: [worker], hostname_override: A}
services:
  kube-controller: {cluster_cidr: 10.43.0.0/16}
kubernetes_version: latest
"""
    )
    assert [(problem.line, problem.key) for problem in reading.problems] == [
        (2, "nodes.0.address"),
        (3, "nodes.1.port"),
        (3, "nodes.1.colour"),
        (4, "nodes.2"),
        (5, "nodes.3.hostname_override"),
        (7, "services.kube-controller.cluster_cidr"),
        (8, "kubernetes_version"),
    ]
    assert reading.config is None
    assert [node.address for node in reading.nodes] == ["a", "b"]


@pytest.mark.parametrize("text", ["colour: red", "cluster_name: a\ncluster_name: b"])
def test_strict_makes_unknown_and_duplicate_keys_errors(text):
    assert only_problem(NODE + text).level == "warning"
    assert only_problem(NODE + text, strict=True).level == "error"
