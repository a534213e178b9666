import pytest

from tests.unit.desired.test_node import describe

BALANCER = {"load_balancer": {"addresses": ["198.51.100.0/28"]}}
CHART = {"charts": [{"name": "lb", "chart": "oci://quay.io/metallb/chart/metallb", "version": "0.16.1"}]}


@pytest.mark.parametrize(
    ("flags", "settings", "expected"),
    [
        ({"proxy-mode": "ipvs"}, BALANCER, ["--ipvs-strict-arp=true"]),
        ({"proxy-mode": "ipvs"}, CHART, ["--ipvs-strict-arp=true"]),
        ({"proxy-mode": "ipvs", "ipvs-strict-arp": "false"}, BALANCER, ["--ipvs-strict-arp=false"]),
        ({"proxy-mode": "ipvs"}, {}, []),
        ({}, BALANCER, []),
    ],
)
def test_strict_arp_is_set_where_ipvs_meets_metallb(flags, settings, expected):
    proxy = describe(services={"kubeproxy": {"extra_args": flags}}, **settings).containers["kube-proxy"]
    assert [word for word in proxy.command if "strict-arp" in word] == expected
