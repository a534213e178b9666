"""Clusters that `rke up` built in other ways than its default."""

import json
import re

from kdeploy.lab import network
from kdeploy.lab.layers import with_loader
from tests.lab import steady_load, workloads
from tests.lab.converge.test_upgrades import finish
from tests.lab.harness import run
from tests.lab.outside_writer import writing
from tests.lab.takeover.test_takeover import with_old_kubeconfig
from tests.lab.upstream.rke import estate
from tests.lab.upstream.rke.test_takeover import rkes_images
from tests.lab.workloads import kill_at, planned, refused, set_nodes, up

CHECKS = {"pods", "logs", "exec", "network", "service", "dns", "policy"}


def second_address(lab, name):
    return network.host_address(100 + lab.host(name).number)


def build(lab, ingress="none"):
    with lab.edit() as config:
        config["ingress"], config["monitoring"] = {"provider": ingress}, {"provider": "none"}
    lab.rke("up")
    (lab.directory / "old-kubeconfig").write_text(lab.kubeconfig_path.read_text())
    workloads.write_data(lab)
    lab.kubectl("wait", "-A", "--for=condition=Available", "deployment", "--all", "--timeout=180s")


def came_through(lab, nodes, checks=CHECKS):
    assert planned(lab) == []
    assert workloads.ready_nodes(lab) == nodes
    assert workloads.has_data(lab)
    assert with_old_kubeconfig(lab, "get", "nodes").returncode == 0
    assert workloads.verified(lab) == checks


def peer_addresses(lab, name):
    members = json.loads(lab.sh(name, "docker exec etcd etcdctl member list -w json").stdout)["members"]
    return sorted(re.search(r"//(.*):", member["peerURLs"][0])[1] for member in members)


def test_split_roles_under_a_prefix_on_internal_addresses_with_a_host_dead_before_and_one_meanwhile(
    boot_for_rke,
):
    lab = boot_for_rke(nodes=1, workers=5)
    set_nodes(lab, n1="e", n2="c", n3="ew", n4="ew", n5="w", n6="w")
    with lab.edit() as config:
        config["prefix_path"] = "/opt/rke"
        config["services"]["etcd"] = {"uid": 52034, "gid": 52034}
        for node in config["nodes"]:
            node["internal_address"] = address = second_address(lab, name := node["hostname_override"])
            # As on a second network, which has its own source address.
            lab.sh(name, f"ip address add {address}/27 dev eth0")
            # A lab host's root cannot hold images.
            lab.sh(name, "mkdir -p /var/lib/prefix /opt/rke; mount --bind /var/lib/prefix /opt/rke")
    build(lab)

    lab.stop("n4")
    assert lab.kdeploy("import-rke", check=False).returncode != 0
    drop(lab, "n4")
    blockers = lab.kdeploy("import-rke", "--output=json", check=False).json["blockers"]
    assert len(blockers) == 2, blockers
    member, node = (re.search("`(.+?)`", blocker["remedy"])[1] for blocker in blockers)
    lab.sh("n1", member)
    lab.kubectl(*node.split()[1:])

    with writing(lab, ["n2"]):
        lab.kdeploy("import-rke")
        kill_at(lab, "n5: convert", "up")
        lab.stop("n6")
        assert refused(lab, "up", "--lock-timeout=60")["code"] == "host_down"
        drop(lab, "n6")
        finish(lab, "up", "--yes")
    came_through(lab, ["n1", "n2", "n3", "n5"])
    assert peer_addresses(lab, "n1") == [second_address(lab, name) for name in ("n1", "n3")]
    assert (
        lab.sh("n1", "stat -c %u /opt/rke/var/lib/etcd/member; ls /var/lib/etcd", check=False).stdout
        == "52034\n"
    )
    taints = {
        node["metadata"]["name"]: node["spec"].get("taints")
        for node in lab.kubectl_json("get", "nodes")["items"]
    }
    assert {name: [taint["effect"] for taint in found] for name, found in taints.items() if found} == {
        "n1": ["NoExecute"],
        "n2": ["NoSchedule"],
    }


def drop(lab, name):
    with lab.edit() as config:
        config["nodes"] = [node for node in config["nodes"] if node["hostname_override"] != name]


def test_hosts_behind_nat_without_internal_addresses(boot_for_rke):
    lab, nodes = boot_for_rke(nodes=3), ["n1", "n2", "n3"]
    translate(lab, {second_address(lab, name): lab.address(name) for name in nodes})
    with lab.edit() as config:
        for node in config["nodes"]:
            node["address"] = second_address(lab, node["hostname_override"])
    build(lab, ingress="nginx")
    steady_load.deploy(lab)
    estate.publish_web(lab)
    assert peer_addresses(lab, "n1") == [second_address(lab, name) for name in nodes]
    # At the inner addresses, so only an API server that has converted can answer.
    with writing(lab, nodes):
        assert f"reach n1 at {lab.address('n1')}" in lab.kdeploy("import-rke").stdout
        up(lab)
    assert peer_addresses(lab, "n1") == [lab.address(name) for name in nodes]
    with lab.edit() as config:
        config["replace_rke_addons"] = ["network", "dns", "ingress"]
    with estate.watching_ingress(lab):
        up(lab)
    assert not rkes_images(lab)
    came_through(lab, nodes, CHECKS | {"ingress"})


def translate(lab, inner_by_outer):
    """The hub does what a cloud's gateway does: each host has an outer address that it does not know."""
    programs, pairs = lab.build().programs, inner_by_outer.items()
    inwards = "\n".join(f"ip daddr {outer} dnat to {inner}" for outer, inner in pairs)
    outwards = "\n".join(f"ct status dnat ip saddr {inner} snat to {outer}" for outer, inner in pairs)
    rules = (
        f"table ip nat {{\nchain in {{\ntype nat hook prerouting priority dstnat\n{inwards}\n}}\n"
        f"chain out {{\ntype nat hook postrouting priority srcnat\n{outwards}\nct status dnat masquerade\n}}\n}}\n"
    )
    script = "echo 1 >/proc/sys/net/ipv4/ip_forward; echo 0 >/proc/sys/net/bridge/bridge-nf-call-iptables"
    script += "".join(f"; ip address add {outer}/32 dev {network.BRIDGE}" for outer in inner_by_outer)
    run(lab.hub_command("sh", "-ec", script))
    run(lab.hub_command(*with_loader(programs, programs / "usr/sbin/nft", "-f", "/dev/stdin")), input=rules)
