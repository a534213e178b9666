"""Arguments that undo a promise, and files that are huge, mistyped or cut short."""

from pathlib import Path

import pytest

import kdeploy
from kdeploy.config import reader, starter
from kdeploy.config.inventory import import_inventory
from kdeploy.support.errors import InputError
from tests.unit.config.helpers import NODE, config_of, only_problem, problems_of
from tests.unit.config.test_inventory import ROLES, imported


def with_argument(service, flag, value, block="extra_args"):
    return f"{NODE}services: {{{service}: {{{block}: {{{flag}: {value}}}}}}}"


@pytest.mark.parametrize(
    ("service", "flag", "value", "words"),
    [
        ("kube-api", "anonymous-auth", "true", "anonymous"),
        ("kube-api", "anonymous_auth", "True", "anonymous"),
        ("kube-api", "authorization-mode", "RBAC", "removes limits"),
        ("kube-api", "disable-admission-plugins", "NodeRestriction", "restrict nodes"),
        ("kube-api", "admission-control-config-file", "/a.yml", "admission_configuration"),
        ("kube-api", "encryption-provider-config", "/a.yml", "secrets_encryption_config"),
        ("kube-api", "audit-log-path", "''", "audit_log"),
        ("kube-api", "kubelet-certificate-authority", "''", "certificate"),
        ("kube-controller", "cluster-cidr", "10.9.0.0/16", "cluster_cidr"),
        ("kubelet", "read-only-port", "10255", "without authentication"),
        ("kubelet", "authorization-mode", "AlwaysAllow", "run commands"),
        ("etcd", "client-cert-auth", "false", "certificate"),
        ("etcd", "listen-client-urls", "'http://127.0.0.1:2379'", "without TLS"),
    ],
)
def test_an_argument_that_undoes_a_promise_or_a_key_is_reported(service, flag, value, words):
    problem = only_problem(with_argument(service, flag, value))
    assert problem.key == f"services.{service}.extra_args.{flag}" and words in problem.message


@pytest.mark.parametrize(
    "text",
    [
        with_argument("kube-api", "anonymous-auth", "false"),
        with_argument("kube-api", "authorization-mode", "'Node,RBAC,Webhook'"),
        with_argument("kube-api", "authorization-mode", "[Webhook]", "extra_args_array"),
        with_argument("kube-api", "enable-admission-plugins", "DenyServiceExternalIPs"),
        with_argument("kube-controller", "cluster-signing-key-file", "/etc/kubernetes/ssl/kube-ca-key.pem"),
        with_argument("kubelet", "read-only-port", "0"),
    ],
)
def test_one_that_keeps_the_promise_is_not(text):
    assert problems_of(text) == []


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("addon_include: [a]", "addons_include"),
        ("services: {addons_include: [a]}", "addons_include"),
        ("    taint: []\n", "nodes.0.taints"),
        ("dns: {nodelocal: {ipaddress: 169.254.20.10}}", "dns.nodelocal.ip_address"),
    ],
)
def test_an_unknown_key_knows_what_it_may_be_a_slip_for(text, meant):
    assert only_problem(NODE + text).meant == (meant,)


@pytest.mark.parametrize("key", ["kubelet", "services"])
def test_a_nodes_own_component_settings_are_not_called_an_indentation_slip(key):
    assert "define a pool under `pools`" in only_problem(f"{NODE}    {key}: {{a: b}}").message


@pytest.mark.parametrize(
    "text",
    [
        "- a\n" * 2_000_000,
        "nodes: [" + "a, " * 3_000_000 + "]",
        NODE + "".join(f"key{number}: 1\n" for number in range(20_000)),
        "a:\n" + ("- [" + "a, " * 1000 + "]\n") * 3000,
    ],
    ids=["list", "flow", "keys", "nested"],
)
def test_a_huge_block_is_refused_without_being_read_to_its_end(text):
    message = only_problem(text + "\n\t{ not YAML").message
    assert "6,000 entries" in message or "500,000 values" in message


def test_separators_inside_text_do_not_count_as_values():
    commas = "," * 600_000
    assert config_of(f"{NODE}# {commas}\naddons: |\n  {commas}\n").addons == f"{commas}\n"


def test_problems_are_capped_and_keep_what_matters_most():
    unknown = "".join(f"zzz{number}: 1\n" for number in range(3000))
    problems = problems_of(f"addon_include: [a]\n{NODE}{unknown}concurrency: many")
    assert len(problems) == reader.MOST_PROBLEMS + 1 and "2,902 more" in problems[-1].message
    assert {"addon_include", "concurrency"} <= {problem.key for problem in problems}


@pytest.mark.parametrize(
    "text",
    [
        "private_registries: [{url: r.example.com, user: a, password: first,hunter2}]",
        "private_registries: [{url: r.example.com, password: first, hunter2, user: a}]",
        "proxy: {http: http://a:first,hunter2@proxy.example.com}",
    ],
)
def test_a_comma_in_a_flow_mapping_shows_no_part_of_a_password(text):
    problem = only_problem(NODE + text)
    assert (problem.level, problem.line) == ("error", 5) and "quotes" in problem.message
    assert "hunter2" not in problem.describe("cluster.yml")


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        ("kind: [", "not valid YAML"),
        ("kind: Pod", "apiVersion"),
        *(
            (
                f"{{apiVersion: v1, kind: Pod, metadata: {{name: a, annotations: {{helm.sh/hook: '{hooks}'}}}}}}",
                "Helm",
            )
            for hooks in ("pre-delete", "post-delete, pre-rollback")
        ),
    ],
)
def test_validate_reads_manifests(manifest, words):
    Path("a.yml").write_text(f"# first\n{manifest}")
    Path("cluster.yml").write_text(f"{NODE}addons: |\n  {manifest}\naddons_include: [a.yml]\n")
    inline, included = kdeploy.Cluster().validate().errors
    assert (inline.key, inline.line, included.key) == ("addons", 5, "addons_include.0")
    assert words in inline.message and "a.yml, line 2" in included.message


def test_a_hook_that_also_runs_at_install_is_taken():
    hook = "annotations: {helm.sh/hook: 'pre-install,pre-delete'}"
    Path("cluster.yml").write_text(
        f"{NODE}addons: |\n  {{apiVersion: v1, kind: Pod, metadata: {{name: a, {hook}}}}}"
    )
    assert kdeploy.Cluster().validate().errors == []


def test_a_folder_is_imported_with_its_virtual_address():
    Path("prod/group_vars").mkdir(parents=True)
    Path("prod/inventory.ini").write_text(ROLES)
    variables = "apiserver_loadbalancer_domain_name: k.example.com\nkube_vip_enabled: yes\nkube_vip_address: 192.0.2.9"
    Path("prod/group_vars/all.yml").write_text(variables)
    draft = import_inventory(Path("prod"), user="ops")
    config = config_of(starter.finish(draft, Path())[0])
    assert config.authentication.sans == ("k.example.com",)
    assert config.api_vip.address == config.api_endpoint == "192.0.2.9"
    Path("prod/hosts").touch()
    with pytest.raises(InputError, match="several inventories"):
        import_inventory(Path("prod"))


def test_every_variable_that_is_left_behind_is_named_without_its_value():
    variables = "kube_oidc_url=hunter2\nkubelet_bind_address=a\nsome_secret=hunter2\nhelm_enabled=false"
    _, notes = imported(f"{ROLES}[all:vars]\n{variables}", user="ops")
    assert notes == [
        "Not imported (in cluster.yml, use authentication.oidc instead): kube_oidc_url.",
        "Not imported (in cluster.yml, use services.kubelet instead): kubelet_bind_address.",
        "Not imported: some_secret.",
    ]


def test_kubeaszs_settings_file_is_read():
    Path("config.yml").write_text("K8S_VER: '1.33.4'\nMASTER_CERT_HOSTS: [k.example.com]\nMAX_PODS: 200")
    config, notes = imported("[etcd]\na\n[kube_master]\na\n[kube_node]\na\n", user="ops")
    assert (config.kubernetes_version, config.authentication.sans) == ("1.33.4", ("k.example.com",))
    assert config.services.kubelet.config == {"maxPods": 200} and notes == []
