"""Other networks, ingress controllers and roles than the README's."""

from tests.lab.upstream.test_default_cluster import EVERY_CHECK
from tests.lab.upstream.traces import traces
from tests.lab.workloads import planned, set_nodes, up, verified


def works_and_leaves_nothing(lab, checks):
    up(lab)
    assert verified(lab) == checks
    assert planned(lab) == []
    lab.kdeploy("remove", "--yes")
    assert [trace for node in lab.hosts for trace in traces(lab, node)] == []


def test_canal_with_nodes_that_have_only_etcd_or_the_control_plane(boot_with_defaults):
    lab = boot_with_defaults(nodes=4)
    set_nodes(lab, n1="e", n2="c", n3="w", n4="w")
    works_and_leaves_nothing(lab, EVERY_CHECK)


def test_flannel_with_ingress_nginx(boot_with_defaults):
    lab = boot_with_defaults(nodes=1, workers=1)
    with lab.edit() as config:
        config["network"], config["ingress"] = {"plugin": "flannel"}, {"provider": "nginx"}
    works_and_leaves_nothing(lab, EVERY_CHECK - {"policy"})


def test_calico_over_vxlan(boot_with_defaults):
    lab = boot_with_defaults(nodes=1, workers=1)
    with lab.edit() as config:
        config["network"] = {"plugin": "calico", "options": {"calico_backend": "vxlan"}}
    works_and_leaves_nothing(lab, EVERY_CHECK)
