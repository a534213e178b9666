import json
import re
import subprocess
from dataclasses import replace

import pytest

from kdeploy import catalogue
from kdeploy.config import Taint
from kdeploy.desired import node, node_object
from kdeploy.desired.inputs import ClusterInputs, NodeInputs
from kdeploy.desired.model import NodeObject
from kdeploy.model.observed import Facts, HostSeen
from kdeploy.pki.certificates import load_certificate
from kdeploy.plan.membership import Listing
from kdeploy.plan.next_state import with_nodes, with_settings
from kdeploy.steps import health
from kdeploy.steps.containers import priority
from tests.unit.plan.world import config_for

HOSTILE = "a b 'c' \"d\" $(touch x) {{ 7 * 7 }}"


def describe(roles="ecw", facts=None, **settings):
    config = config_for({"n1": roles, "n2": "ecw"}, **settings)
    listings = [Listing(entry, HostSeen(Facts(entry.address)), None) for entry in config.nodes]
    state, membership = with_nodes(config, with_settings(config, None), listings)
    cluster, facts = ClusterInputs(config, state, membership.staying), Facts("192.0.2.1", **(facts or {}))
    return node.describe(NodeInputs(cluster, membership.staying[0], config.nodes[0], facts))


def content(part, name):
    return next(file.content for file in part.files if file.path.endswith(name))


def test_extra_args_replace_flags_and_stay_text():
    arguments = {"profiling": "true", "odd": HOSTILE}
    service = {
        "extra_args": arguments,
        "extra_args_array": {"many": ["1", "2"]},
        "extra_env": [f"K={HOSTILE}"],
    }
    container = describe(services={"kube-api": service}).containers["kube-apiserver"]
    assert [word for word in container.command if word.startswith("--profiling")] == ["--profiling=true"]
    assert {f"--odd={HOSTILE}", "--many=1", "--many=2"} <= set(container.command)
    assert container.env == (f"K={HOSTILE}",)


def test_rkes_names_for_the_authority_still_work():
    arguments = {"cluster-signing-key-file": "/etc/kubernetes/ssl/kube-ca-key.pem"}
    container = describe(services={"kube-controller": {"extra_args": arguments}}).containers[
        "kube-controller-manager"
    ]
    path = next(word for word in container.command if "signing-key" in word).partition("=")[2]
    assert "PRIVATE KEY" in content(container, path)


def test_the_api_certificate_names_the_load_balancer():
    spec = describe(api_endpoint="lb.example.test:8443", authentication={"sans": ["192.0.2.99"]})
    certificate = load_certificate(spec.record.certificates["kube-apiserver"].cert)
    extension = next(e.value for e in certificate.extensions if e.oid.dotted_string == "2.5.29.17")
    assert {"lb.example.test", "192.0.2.99", "10.43.0.1", "n1"} <= {str(name.value) for name in extension}
    assert "n2" not in {str(name.value) for name in extension}


@pytest.mark.parametrize(("backend", "mtu"), [("vxlan", 8950), ("direct", 9000)])
def test_the_pods_mtu_follows_the_interface(backend, mtu):
    network = {"plugin": "static", "options": {"static_backend": backend}}
    host = describe(facts={"mtu": 9000}, network=network).setups["host"]
    assert json.loads(content(host, ".conflist"))["plugins"][0]["mtu"] == mtu


@pytest.mark.parametrize("roles", ["ecw", "w"])
def test_every_script_parses(roles):
    for setup in describe(roles).setups.values():
        for script in (
            setup.apply,
            setup.is_current,
            setup.check,
            *(file.content for file in setup.files if file.path.endswith(".sh")),
        ):
            assert subprocess.run(["sh", "-n"], input=script, text=True).returncode == 0, script


def test_a_patch_drops_only_what_kdeploy_set():
    reserved = describe("c").node_object
    live = node_object.new_node(replace(reserved, labels={"ours": "1"}))
    live["metadata"]["labels"]["theirs"] = "1"
    live["spec"]["taints"].append(theirs := {"key": "theirs", "effect": "NoSchedule"})
    patch = node_object.patch(live, replace(reserved, labels={}, taints=()))
    assert (patch["metadata"]["labels"], patch["spec"]) == ({"ours": None}, {"taints": [theirs]})
    assert node_object.patch(node_object.new_node(reserved), reserved) == {}


@pytest.mark.parametrize("taints", [(), (Taint(key="a", value="b", effect="NoSchedule"),)])
def test_a_new_node_waits_for_the_cloud_provider(taints):
    made = node_object.new_node(NodeObject("n1", {}, taints, None, awaits_cloud_provider=True))
    assert node_object.CLOUD_TAINT in made["spec"]["taints"]
    assert len(made["spec"]["taints"]) == len(taints) + 1


def test_a_new_node_has_the_address_that_its_kubelet_will_report():
    spec = describe()
    assert f"--node-ip={spec.record.ip}" in spec.containers["kubelet"].command
    assert node_object.new_node(spec.node_object)["status"]["addresses"] == [
        {"type": "InternalIP", "address": spec.record.ip}
    ]


def test_a_new_node_is_not_ready_and_has_not_reported():
    node = node_object.new_node(describe().node_object)
    assert [(entry["type"], entry["status"]) for entry in node["status"]["conditions"]] == [
        ("Ready", "False")
    ]
    assert health.node_problem(node, needs_network=False) == "its kubelet has not reported yet"


@pytest.mark.parametrize(
    "settings",
    [
        {"cloud_provider": {"name": "external"}},
        {"services": {"kubelet": {"extra_args": {"node-ip": "0.0.0.0"}}}},
        {"services": {"kubelet": {"extra_args_array": {"node-ip": ["0.0.0.0"]}}}},
    ],
)
def test_an_address_that_something_else_chooses_is_left_out(settings):
    assert not node_object.new_node(describe(**settings).node_object)["status"]["addresses"]


@pytest.mark.parametrize(
    ("plugin", "programs"),
    [
        ("canal", {"calico", "calico-ipam", "flannel"}),
        ("calico", {"calico", "calico-ipam", "flannel"}),
        ("flannel", {"flannel"}),
        ("none", set()),
    ],
)
def test_removal_deletes_the_programs_that_the_networks_image_installs(plugin, programs):
    undo = describe(network={"plugin": plugin}).setups["host"].undo
    assert set(re.findall(r"/opt/cni/bin/(\S+)", undo)) == programs


@pytest.mark.parametrize("release", catalogue.releases(), ids=lambda release: release.minor)
def test_each_minor_gets_the_flags_that_it_has(release):
    containers = describe(kubernetes_version=release.minor).containers
    assert not [word for word in containers["kubelet"].command if word.startswith("--containerd")]
    assert ("--proxy-mode=iptables" in containers["kube-proxy"].command) == (release.minor >= "1.37")
    assert f":v3.{6 if release.minor >= '1.34' else 5}." in containers["etcd"].image


@pytest.mark.parametrize(
    ("driver", "facts", "expected"),
    [
        ("systemd", {"cores": 4}, ("-.slice", 8192, -998)),
        ("cgroupfs", {"cores": 512, "may_raise_limits": False}, ("/", 262144, 0)),
    ],
)
def test_the_control_plane_outranks_pods_as_far_as_the_host_allows(driver, facts, expected):
    assert tuple(priority({"CgroupDriver": driver}, Facts("", **facts)).values()) == expected
    ranked = {name for name, container in describe().containers.items() if container.outranks_pods}
    assert ranked == {"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"}


@pytest.mark.parametrize(
    ("arguments", "also"),
    [
        ({}, {"NodeRestriction", "EventRateLimit"}),
        ({"disable-admission-plugins": "NodeRestriction"}, {"EventRateLimit"}),
    ],
)
def test_the_users_admission_plugins_add_to_ours(arguments, also):
    arguments = arguments | {"enable-admission-plugins": "DenyServiceExternalIPs"}
    service = {"event_rate_limit": {"enabled": True}, "extra_args": arguments}
    command = describe(services={"kube-api": service}).containers["kube-apiserver"].command
    lists = [word.partition("=")[2] for word in command if word.startswith("--enable-admission-plugins=")]
    assert set(",".join(lists).split(",")) == {"DenyServiceExternalIPs", *also}
