import json
import subprocess

import pytest

from kdeploy import catalogue
from kdeploy.config.addons import LinearAutoscaler
from kdeploy.desired.addons.builtin import addon_images
from kdeploy.desired.addons.coredns import replica_count
from kdeploy.desired.objects import placement
from kdeploy.model.observed import Unseen
from kdeploy.support.errors import InputError
from tests.unit.config.helpers import NODE, SAMPLES, config_of, problems_of
from tests.unit.desired.addons.helpers import STATIC, addons_of, cache_upstream, container, only, variables

RANGE = "services: {kube-controller: {cluster_cidr: 10.80.0.0/14}}\n"
EVERYTHING = """
dns: {nodelocal: {ip_address: 169.254.20.10}}
ingress: {provider: nginx, default_backend: true}
private_registries: [{url: registry.test/mirror, is_default: true}]
system_images: {flannel: own.test/flannel:1, canal_node: own.test/node:1, calico_cni: own.test/cni:1}
"""


@pytest.mark.parametrize("plugin", ["canal", "calico", "flannel"])
def test_the_image_list_is_what_the_pods_name(plugin):
    text = f"network: {{plugin: {plugin}}}" + EVERYTHING
    listed = addon_images(config_of(NODE + text), catalogue.default_version())
    cache_upstream()
    objects = [body for addon in addons_of(text).values() for body in addon.objects]
    specs = map(placement.pod_spec, placement.of_kind(objects, *placement.WORKLOADS))
    assert {c["image"] for spec in specs for c in placement.containers(spec)} == set(listed)
    assert sorted(image.partition("/")[0] for image in listed) == ["own.test"] + ["registry.test"] * (
        len(listed) - 1
    )


def test_canal_takes_the_range_and_the_narrowest_hosts_mtu():
    cache_upstream()
    canal = addons_of(RANGE, mtus=(9000, 1460))["canal"]
    settings = only(canal, "ConfigMap")["data"]
    assert json.loads(settings["net-conf.json"]) == {
        "Network": "10.80.0.0/14",
        "Backend": {"Type": "vxlan", "Port": 8472},
    }
    assert settings["veth_mtu"] == "1410"
    assert variables(container(canal, "kube-flannel"))["FLANNELD_IFACE"] == {
        "fieldRef": {"fieldPath": "status.hostIP"}
    }
    other = addons_of(RANGE)["canal"]
    assert only(canal, "DaemonSet")["spec"]["template"] != only(other, "DaemonSet")["spec"]["template"]


def test_flannel_takes_rkes_options():
    cache_upstream()
    options = {"flannel_iface": "eth1", "flannel_backend_port": 4789, "flannel_backend_vni": 4096}
    network = {
        "plugin": "flannel",
        "mtu": 1400,
        "options": options | {"kube_flannel_priority_class_name": "top"},
    }
    flannel = addons_of(f"network: {json.dumps(network)}")["flannel"]
    settings = {name: json.loads(text) for name, text in only(flannel, "ConfigMap")["data"].items()}
    assert settings["net-conf.json"]["Backend"] == {"Type": "vxlan", "Port": 4789, "VNI": 4096, "MTU": 1450}
    assert settings["cni-conf.json"]["plugins"][0]["delegate"]["mtu"] == 1400
    assert variables(container(flannel, "kube-flannel"))["FLANNELD_IFACE"] == "eth1"
    assert placement.pod_spec(only(flannel, "DaemonSet"))["priorityClassName"] == "top"


def test_calico_takes_the_range_and_the_mtu():
    cache_upstream()
    calico = addons_of(RANGE + "network: {plugin: calico, mtu: 1380}")["calico"]
    assert variables(container(calico, "calico-node"))["CALICO_IPV4POOL_CIDR"] == "10.80.0.0/14"
    assert only(calico, "ConfigMap")["data"]["veth_mtu"] == "1380"


@pytest.mark.parametrize(
    ("plugin", "program"), [("canal", "calico"), ("calico", "calico"), ("flannel", "flannel")]
)
def test_a_cni_binary_is_expected_only_from_a_pod_that_can_install_it(tmp_path, plugin, program):
    cache_upstream()
    assert addons_of(f"network: {{plugin: {plugin}}}")[plugin].cni_program == program
    official = next((SAMPLES / "manifests").glob(f"{plugin}-*")).read_text()
    (tmp_path / "own.yml").write_text(official.replace("/opt/cni/bin", "/opt/elsewhere"))
    own = addons_of(f"network: {{plugin: {plugin}, manifest: own.yml}}")[plugin]
    assert own.is_own_network and not own.cni_program


def test_a_manifest_of_something_else_is_refused(tmp_path):
    (tmp_path / "other.yml").write_text("{apiVersion: v1, kind: Namespace, metadata: {name: a}}")
    with pytest.raises(InputError, match="layout of canal's"):
        addons_of("network: {manifest: other.yml}")


@pytest.mark.parametrize(
    ("settings", "nodes", "cores", "count"),
    [
        ({}, 0, 0, 1),
        ({}, 1, 4, 1),
        ({}, 2, 4, 2),
        ({}, 13, 52, 4),
        ({}, 4, 513, 5),
        ({"max": 3}, 100, 400, 3),
        ({"min": 3}, 1, 4, 3),
        ({"prevent_single_point_failure": False}, 2, 4, 1),
    ],
)
def test_coredns_scales_with_the_cluster(settings, nodes, cores, count):
    assert replica_count(LinearAutoscaler(**settings), nodes, cores) == count


@pytest.mark.parametrize(
    ("mode", "listens", "upstream"),
    [
        ("iptables", "169.254.20.10,10.43.0.10", "__PILLAR__CLUSTER__DNS__"),
        ("ipvs", "169.254.20.10", "10.43.0.10"),
    ],
)
def test_the_cache_takes_over_the_dns_address_unless_ipvs_holds_it(mode, listens, upstream):
    text = "dns: {nodelocal: {ip_address: 169.254.20.10}}\n"
    text += f"services: {{kubeproxy: {{extra_args: {{proxy-mode: {mode}}}}}}}"
    cache = addons_of(STATIC + text)["node-local-dns"]
    assert container(cache, "node-cache")["args"][:2] == ["-localip", listens]
    assert f"forward . {upstream} " in only(cache, "ConfigMap")["data"]["Corefile"]


def test_users_text_stays_text_in_the_ingress():
    text = "a: b\n'c' \"d\" {{ e }} # é 😀"
    ingress = {"provider": "nginx", "options": {"log-format": text, "hsts": False}, "extra_args": {"v": text}}
    addon = addons_of(STATIC + f"ingress: {json.dumps(ingress, ensure_ascii=False)}")["ingress"]
    assert only(addon, "ConfigMap")["data"] == {"log-format": text, "hsts": "false"}
    assert container(addon, "controller")["args"][-1] == f"--v={text}"


def test_a_flag_of_the_users_replaces_ours_in_any_case():
    addon = addons_of(STATIC + "ingress: {provider: traefik, extra_args: {Log.Level: DEBUG}}")["ingress"]
    assert [a for a in container(addon, "traefik")["args"] if "log.level" in a.lower()] == [
        "--Log.Level=DEBUG"
    ]


def test_metrics_server_verifies_kubelets_unless_told_not_to():
    def verifies(text):
        arguments = container(addons_of(STATIC + text)["metrics-server"], "metrics-server", "Deployment")[
            "args"
        ]
        return any(argument.startswith("--kubelet-certificate-authority=") for argument in arguments)

    assert verifies("")
    assert not verifies("monitoring: {options: {kubelet-insecure-tls: true}}")


def test_an_addon_that_is_off_is_there_to_be_pruned_once_the_cluster_has_run():
    text = STATIC + "ingress: {provider: none}"
    assert "ingress" not in addons_of(text)
    assert addons_of(text, joined=True)["ingress"].objects == ()


def test_the_users_copy_of_a_built_in_object_is_merged_into_it():
    own = "{apiVersion: v1, kind: ConfigMap, metadata: {name: coredns, namespace: kube-system}, data: {zone: x}}"
    addons = addons_of(STATIC + f"addons: '{own}'")
    assert set(only(addons["coredns"], "ConfigMap")["data"]) == {"Corefile", "zone"}
    assert "user-addons" not in addons


def test_a_missing_manifest_stops_up_and_not_a_removal():
    text = STATIC + "addons_include: [absent.yml]"
    with pytest.raises(InputError, match=r"absent\.yml"):
        addons_of(text)
    assert list(addons_of(text, membership_only=True)) == ["kubelet-access"]


@pytest.mark.parametrize(
    ("text", "level"),
    [
        ("ingress: {update_strategy: {strategy: Recreate}}", "error"),
        ("dns: {update_strategy: {strategy: OnDelete}}", "error"),
        ("ingress: {dns_policy: None}", "error"),
        ("network: {options: {canal_flex_volume_plugin_dir: /x}}", "warning"),
        ("dns: {options: {coredns_autoscaler_priority_class_name: x}}", "warning"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_reported(text, level):
    assert [problem.level for problem in problems_of(NODE + text)] == [level]


def pools(addon):
    return [body["spec"] for body in placement.of_kind(addon.objects, "IPPool")]


def test_canals_pool_is_the_clusters_range():
    cache_upstream()
    canal = addons_of(RANGE)["canal"]
    assert variables(container(canal, "calico-node"))["CALICO_IPV4POOL_CIDR"] == "10.80.0.0/14"
    assert [(pool["cidr"], pool["ipipMode"]) for pool in pools(canal)] == [("10.80.0.0/14", "Never")]


def test_calicos_pool_is_left_alone_until_a_back_end_is_chosen():
    cache_upstream()
    assert pools(addons_of("network: {plugin: calico}")["calico"]) == []
    calico = addons_of("network: {plugin: calico, options: {calico_backend: vxlan}}")["calico"]
    assert [(pool["ipipMode"], pool["vxlanMode"]) for pool in pools(calico)] == [("Never", "Always")]
    assert only(calico, "ConfigMap")["data"]["calico_backend"] == "vxlan"
    assert container(calico, "calico-node")["readinessProbe"]["exec"]["command"][1:] == ["-felix-ready"]


@pytest.mark.parametrize(
    ("image", "probed"), [("", True), ("own.test/flannel:v0.29.0", True), ("own.test/flannel:v0.24.4", False)]
)
def test_canals_flanneld_is_probed_where_it_can_answer(image, probed):
    cache_upstream()
    canal = addons_of(f"system_images: {{canal_flannel: '{image}'}}")["canal"]
    assert ("readinessProbe" in container(canal, "kube-flannel")) == probed
    assert only(canal, "DaemonSet")["spec"]["minReadySeconds"] > 0


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ("{}", ["flannel-v6.1", "flannel.1"]),
        ("{flannel_backend_vni: 7}", ["flannel-v6.7", "flannel.7"]),
        ("{flannel_backend_type: host-gw}", []),
    ],
)
def test_only_the_tunnel_in_use_stays(tmp_path, options, left):
    cache_upstream()
    flannel = addons_of(f"network: {{plugin: flannel, options: {options}}}")["flannel"]
    (links := tmp_path / "links").mkdir()
    for name in (
        "eth0",
        "flannel.1",
        "flannel.7",
        "flannel-v6.1",
        "flannel-v6.7",
        "flannel-wg",
        "flannel-wg-v6",
    ):
        (links / name).touch()
    script = container(flannel, "remove-old-tunnels")["command"][-1].replace("/sys/class/net", str(links))
    subprocess.run(["sh", "-ec", f'ip() {{ rm "$3"; }}\n{script}'], check=True)
    assert sorted(path.name for path in links.iterdir()) == ["eth0", *left]


def test_a_host_that_is_down_does_not_change_canals_mtu():
    cache_upstream()
    whole = addons_of("", mtus=(9000, 1400))
    mtu = int(only(whole["canal"], "ConfigMap")["data"]["veth_mtu"])
    assert addons_of("", mtus=(9000,))["canal"] != whole["canal"]
    assert addons_of("", mtus=(9000,), unseen=Unseen(pod_mtu=mtu))["canal"] == whole["canal"]


def test_traefik_publishes_the_workers_that_its_selector_picks():
    workers = "".join(
        f"  - {{address: 192.0.2.1{n}, hostname_override: n{n}, user: ops, role: worker, labels: {{edge: '{n}'}}}}\n"
        for n in (0, 1)
    )
    ingress = "ingress: {publish_address: true, node_selector: {edge: '1', kubernetes.io/os: linux}}"
    addon = addons_of(workers + STATIC + ingress, mtus=(1500, 1500))["ingress-addresses"]
    assert only(addon, "Service")["spec"]["externalIPs"] == ["192.0.2.11"]
    # Nothing may depend on kube-proxy's support for that field, which Kubernetes is phasing out.
    assert only(addon, "Service")["metadata"]["labels"]["service.kubernetes.io/service-proxy-name"] == "none"
