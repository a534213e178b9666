"""inventories/production.yml, with kube-vip, MetalLB, local-path, Traefik, Helm and dual-stack Canal."""

import http.client
import subprocess
from contextlib import closing

import pytest
from ruamel.yaml import YAML

from kdeploy.lab import debian, network
from kdeploy.lab.layers import with_loader
from tests import CHECKOUT
from tests.lab.harness import booted, eventually, run
from tests.lab.upstream.production.test_virtual_address import VIP
from tests.lab.workloads import planned, refused, up, verified

BALANCED = f"{network.SUBNET[230]}-{network.SUBNET[239]}"
BY_BGP = "10.213.88.16/28"


@pytest.fixture(scope="module")
def lab(tmp_path_factory, folder):
    """The tests are one story, so they run in this order."""
    with booted(tmp_path_factory.mktemp("lab"), image_folder=folder, defaults=True) as lab:
        settings = YAML().load(CHECKOUT / "inventories/production.yml")
        settings["api_vip"]["address"], settings["load_balancer"]["addresses"] = VIP, [BALANCED]
        [shop] = settings["charts"]
        shop["chart"] = str(CHECKOUT / "inventories" / shop["chart"])
        shop["values"]["global"] = {"image": lab.busybox}
        with lab.edit() as config:
            config["services"].update(settings.pop("services"))
            config.update({key: value for key, value in settings.items() if key != "nodes"})
            config["timeouts"] = {"addons": 150}
        up(lab)
        yield lab


def fetch(address, host="", port=80):
    with closing(http.client.HTTPConnection(address, port, timeout=3)) as connection:
        try:
            connection.request("GET", "/", headers={"Host": host or address})
            return connection.getresponse().read().decode().strip()
        except OSError as error:
            raise AssertionError(error) from None


def test_one_up_gives_everything(lab):
    assert lab.kubectl("config", "view", "-o=jsonpath={..server}").stdout == f"https://{VIP}:6443"
    [gateway] = lab.kubectl_json("get", "gateway", "-n", "traefik", "traefik")["status"]["addresses"]
    assert fetch(gateway["value"], "shop.example.com") == "Welcome"
    assert lab.kubectl_json("get", "pvc", "-n", "shop", "shop")["status"]["phase"] == "Bound"
    assert verified(lab) >= {"endpoint", "load-balancer", "storage", "gateway", "charts", "ipv6", "policy"}
    assert planned(lab) == []
    assert lab.kdeploy("status", "--output=json").json["addons"]["chart shop"] == "healthy"
    lab.kubectl("create", "ingress", "-n", "shop", "old", "--rule=old.example.com/*=shop:80")
    status = "-o=jsonpath={.status.loadBalancer.ingress[*].ip}"
    eventually(
        lambda: lab.kubectl("get", "ingress", "-n", "shop", "old", status).stdout == gateway["value"], "it"
    )


def test_removing_a_node_names_its_volumes_first(lab):
    node = lab.kubectl_json("get", "pods", "-n", "shop", "-l", "app=shop")["items"][0]["spec"]["nodeName"]
    error = refused(lab, "remove-node", node)
    assert error["code"] == "not_confirmed" and f"shop/shop on {node}" in error["message"]
    assert f"shop/shop on {node}" in lab.kdeploy("remove-node", node, "--dry-run").stderr


def test_a_real_router_learns_a_services_route(lab):
    tree, settings = debian.tool("bird2", print), lab.directory / "bird.conf"
    settings.write_text(
        f"router id {lab.hub_address};\nprotocol device {{}}\n"
        f"protocol bgp {{ local as 64500; neighbor range {network.SUBNET} as 64501; "
        "ipv4 { import all; export none; }; }\n"
    )
    socket = lab.directory / "bird.ctl"
    bird = lab.hub_command(*with_loader(tree, tree / "usr/sbin/bird", "-f", "-c", settings, "-s", socket))
    with lab.edit() as config:
        config["load_balancer"]["addresses"].append(BY_BGP)
        config["load_balancer"]["peers"] = [{"address": lab.hub_address, "asn": 64500, "my_asn": 64501}]
    with subprocess.Popen(bird) as router:
        try:
            up(lab)
            lab.kubectl(
                "expose",
                "-n",
                "shop",
                "deployment/shop",
                "--name=routed",
                "--port=8080",
                "--type=LoadBalancer",
                "--load-balancer-ip=10.213.88.17",
            )
            show = with_loader(
                tree, tree / "usr/sbin/birdc", "-s", socket, "show", "route", "10.213.88.17/32"
            )
            eventually(lambda: run(show).stdout.count("via ") == 3, "a route through each node", 60)
            print(run(show).stdout)
        finally:
            router.terminate()
    assert planned(lab) == []


def test_taking_each_key_out_leaves_only_users_data(lab):
    node = lab.kubectl_json("get", "pods", "-n", "shop", "-l", "app=shop")["items"][0]["spec"]["nodeName"]
    with lab.edit() as config:
        for key in ("api_vip", "load_balancer", "storage", "ingress", "charts"):
            del config[key]
    up(lab)
    kinds = (
        "namespaces,crds,clusterroles,clusterrolebindings,storageclasses,roles,rolebindings,leases,configmaps"
    )

    def traces():
        names = lab.kubectl("get", kinds, "--all-namespaces", "-o", "name").stdout.split()
        return [
            name
            for name in names
            if any(sign in name for sign in ("metallb", "local-path", "gateway", "vip"))
        ]

    try:
        eventually(lambda: not traces(), "the add-ons to go", 60)
    finally:
        print(traces())
    for name in ("n1", "n2", "n3"):
        assert "vip" not in lab.sh(name, "ls /etc/kdeploy /run/kdeploy; docker ps -a").stdout
        assert VIP not in lab.sh(name, "ip address").stdout
    assert lab.kubectl("get", "deployments", "-n", "shop", "-o", "name").stdout == ""
    assert lab.kubectl_json("get", "pvc", "-n", "shop", "shop")["status"]["phase"] == "Bound"
    assert lab.sh(node, "cat /opt/local-path-provisioner/*shop/index.html").stdout == "Welcome\n"
    assert planned(lab) == []
    hosts = " ".join(lab.address(name) for name in ("n1", "n2", "n3"))
    status = "-o=jsonpath={.status.loadBalancer.ingress[*].ip}"
    eventually(
        lambda: lab.kubectl("get", "ingress", "-n", "shop", "old", status).stdout == hosts, "the hosts", 30
    )
    assert "ingress" in verified(lab)
