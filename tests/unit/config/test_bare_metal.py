"""The keys for a virtual address, a load balancer, storage, dual stack and an own network."""

import pytest

from tests.unit.config.helpers import NODE, config_of, problems_of
from tests.unit.config.test_inventory import ROLES, imported

PEER = "{address: 192.0.2.97, asn: 1, my_asn: 2}"
PODS, SERVICES = "10.42.0.0/16,fd00:42::/56", "10.43.0.0/16,fd00:43::/112"


def balancer(*spans, more=""):
    return f"load_balancer: {{addresses: {list(spans)}, {more}}}"


def ranges(pods, services):
    return (
        f"services: {{kube-controller: {{cluster_cidr: '{pods}'}}, "
        f"kube-api: {{service_cluster_ip_range: '{services}'}}}}"
    )


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("api_vip: 192.0.2.1", "overlaps 192.0.2.1's address"),
        ("api_vip: 10.43.0.9", "overlaps the Service CIDR"),
        ("api_vip: 'fd00::1'", "IPv4"),
        (balancer("192.0.2.0/28"), "overlaps 192.0.2.1's address"),
        (balancer("10.41.255.250-10.42.0.0"), "overlaps the pod CIDR"),
        (balancer("192.0.2.100-192.0.2.120", "192.0.2.120"), "overlaps `load_balancer.addresses.0`"),
        (f"api_vip: 192.0.2.100\n{balancer('192.0.2.96/28')}", "overlaps `api_vip.address`"),
        (balancer("192.0.2.96/28", more=f"peers: [{PEER}]"), "a BGP peer"),
        (balancer("192.0.2.120-192.0.2.100"), "from the lower address to the higher"),
        (balancer("192.0.2.100-120"), "is not a range"),
        (balancer("fd00:1::/120"), "not dual stack"),
        (
            balancer("fd00:1::/120", more=f"peers: [{PEER}]") + f"\n{ranges(PODS, SERVICES)}",
            "cannot announce",
        ),
        (ranges(PODS, "10.43.0.0/16"), "IPv6"),
        (ranges("fd00:42::/56", "fd00:43::/112"), "IPv4"),
        ("services: {kubeproxy: {enabled: false}}", "canal plugin needs kube-proxy"),
        ("network: {chart: cilium}", "needs `plugin: none`"),
        ("network: {plugin: none, chart: cilium}", "not the name of an entry"),
        ("ingress: {provider: nginx, gateway_api: true}", "raefik"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_with_its_line(text, complaint):
    errors = [problem for problem in problems_of(NODE + text) if problem.level == "error"]
    assert complaint in errors[0].message and errors[0].line > NODE.count("\n")


def test_ranges_that_only_touch_are_accepted():
    spans = balancer("192.0.2.100 - 192.0.2.111", "192.0.2.112/28", "fd00:1::/120")
    config = config_of(f"{NODE}api_vip: 192.0.2.99\n{spans}\n{ranges(PODS, SERVICES)}")
    assert config.load_balancer.addresses[0] == "192.0.2.100-192.0.2.111"
    assert config.services.is_dual_stack and config.services.kubelet.cluster_dns_server == "10.43.0.10"


def test_kubesprays_settings_are_imported():
    config, notes = imported(
        """
all:
  hosts: {a: {ansible_host: 192.0.2.1}}
  children: {etcd: {hosts: {a: }}, kube_control_plane: {hosts: {a: }}, kube_node: {hosts: {a: }}}
  vars:
    kube_vip_enabled: true
    kube_vip_address: 192.0.2.10
    kube_vip_interface: bond0
    local_path_provisioner_enabled: true
    local_path_provisioner_claim_root: /srv/volumes
    metallb_enabled: true
    metallb_config:
      address_pools:
        one: {ip_range: [192.0.2.100-192.0.2.110]}
        two: {ip_range: [198.51.100.0/28]}
      layer3:
        defaults: {peer_port: 1179}
        metallb_peers:
          rack: {peer_address: 192.0.2.254, peer_asn: 64500, my_asn: 64501, password: hush}
""",
        user="ops",
    )
    assert (config.api_vip.address, config.api_vip.interface) == ("192.0.2.10", "bond0")
    assert (config.storage.provider, config.storage.path) == ("local-path", "/srv/volumes")
    assert config.load_balancer.addresses == ("192.0.2.100-192.0.2.110", "198.51.100.0/28")
    [peer] = config.load_balancer.peers
    assert (peer.address, peer.asn, peer.my_asn, peer.port) == ("192.0.2.254", 64500, 64501, 1179)
    assert "hush" not in "".join(notes) and any("password was not copied" in note for note in notes)


def test_an_older_inventorys_range_is_imported():
    variables = "[all:vars]\nmetallb_enabled=true\nmetallb_ip_range=['192.0.2.100-192.0.2.110']\n"
    config, _ = imported(ROLES + "a\n" + variables, user="ops")
    assert config.load_balancer.addresses == ("192.0.2.100-192.0.2.110",)


@pytest.mark.parametrize(("value", "flag"), [("true", "true"), ("false", None)])
def test_strict_arp_is_imported_only_where_it_is_on(value, flag):
    variables = f"[all:vars]\nkube_proxy_mode=ipvs\nkube_proxy_strict_arp={value}\n"
    config, notes = imported(ROLES + "a\n" + variables, user="ops")
    assert config.services.kubeproxy.extra_args.get("ipvs-strict-arp") == flag
    assert "strict_arp" not in "".join(notes)
