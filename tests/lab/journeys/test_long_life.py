"""One cluster with files, pools, a chart, OIDC and the CIS profile, through everything that years bring."""

import shutil
from contextlib import contextmanager

import pytest
import requests

from tests.lab import issuer, outside_writer, prometheus
from tests.lab import workloads as w
from tests.lab.converge.test_upgrades import set_version, versions
from tests.lab.fleet.test_pools_and_files import install_crun
from tests.lab.harness import eventually
from tests.lab.journeys.company import WORKER, Company, everything_is_intact
from tests.lab.journeys.stages import follow

OLD, NEW = "1.33.4", "1.34.3"
SNAPSHOT = "before-the-rotations"


@pytest.mark.long
def test_a_long_life(boot):
    lab = boot(nodes=3, workers=1, kubernetes=OLD)
    with issuer.serving(lab.caller_address, lab.directory) as provider:
        follow(
            Company(lab, provider),
            install_one_control_plane_node_and_a_worker,
            grow_to_three_control_plane_nodes,
            scrape_every_component_with_prometheus,
            upgrade_kubernetes_and_the_chart,
            defragment_etcd_and_take_a_snapshot,
            rotate_the_certificate_authorities,
            rotate_the_encryption_key,
            patch_and_reboot_every_host,
            lose_data_and_restore_the_snapshot,
            shrink_by_the_founding_node,
            lose_the_quorum_and_shrink_to_one_control_plane_node,
            after_each=everything_is_intact,
        )


@contextmanager
def under_writes(company):
    """Write Secrets through any API server meanwhile, and fail if an acknowledged one is lost."""
    with outside_writer.writing(company.lab, company.control_plane, follow=True):
        yield
    company.lab.kubectl("delete", "--raw", f"{outside_writer.SECRETS}?labelSelector=write")


def install_one_control_plane_node_and_a_worker(company):
    lab = company.lab
    for name in lab.hosts:
        lab.sh(name, "echo theirs >/etc/motd")
    install_crun(lab, WORKER)
    company.write_cluster_file()
    company.list_nodes("n1")
    company.list_chart("1.0.0")
    # Open metrics ports win over the profile, with a warning that names the benchmark's checks.
    assert "1.3.7, 1.4.2 and 4.3.1" in w.up(lab).stderr
    company.write_data()

    eventually(lambda: company.ask("n1", "pods", groups=["staff"]).ok, "the provider's keys")
    assert f"{company.issuer.url}#7" in company.ask("n1", "secrets", groups=["staff"]).json()["message"]
    for claims in ({"groups": ["system:masters"]}, {"aud": "other"}, {"exp": 1}):
        assert company.ask("n1", "pods", **claims).status_code == 401, claims


def grow_to_three_control_plane_nodes(company):
    company.list_nodes("n1", "n2", "n3")
    with under_writes(company):
        w.up(company.lab)


def scrape_every_component_with_prometheus(company):
    lab = company.lab

    def targets(names, *ports):
        return [f"{lab.address(name)}:{port}" for name in names for port in ports]

    http = targets(company.control_plane, 2381) + targets(company.nodes, 10249)
    https = targets(company.control_plane, 6443, 10257, 10259) + targets(company.nodes, 10250)
    with prometheus.scraping(lab, http=http, https=https):
        eventually(lambda: prometheus.targets_that_are_up() == {*http, *https}, "every target to be up")
    # etcd's metrics port serves no data.
    read = requests.post(f"http://{lab.address('n1')}:2381/v3/kv/range", json={"key": "AA=="}, timeout=30)
    assert read.status_code == 404


def upgrade_kubernetes_and_the_chart(company):
    lab = company.lab
    assert versions(lab) == {f"v{OLD}"}
    lab.build(NEW)
    set_version(lab, f"v{NEW}")
    company.list_chart("1.1.0")
    with under_writes(company):
        w.up(lab)
    assert versions(lab) == {f"v{NEW}"}
    assert "revision 2" in lab.kubectl("logs", "-n", "shop", "job/shop-migrate").stdout
    set_version(lab, f"v{OLD}")
    assert w.refused(lab, "plan")["code"] == "downgrade"
    set_version(lab, f"v{NEW}")


def defragment_etcd_and_take_a_snapshot(company):
    lab = company.lab
    bloat = "head -c 1000000 /dev/urandom | docker exec -i etcd etcdctl put /bloat"
    lab.sh("n1", f"for _ in $(seq 15); do {bloat}; done")
    company.on_etcd("del /bloat")
    result = lab.kdeploy("etcd", "defrag", "--output=json").json
    assert max(member["size"] for member in result["after"]) < min(m["size"] for m in result["before"]) / 3
    lab.kdeploy("etcd", "snapshot-save", "--name", SNAPSHOT)


def old_kubeconfig_is_refused(company):
    for name in company.control_plane:
        old = (
            f"--kubeconfig={company.lab.directory / 'old-kubeconfig'}",
            f"--context={company.lab.context_of(name)}",
        )
        assert "logged in" in company.lab.kubectl(*old, "get", "--raw=/version", check=False).stderr, name


def rotate_the_certificate_authorities(company):
    lab = company.lab
    shutil.copy(lab.kubeconfig_path, lab.directory / "old-kubeconfig")
    before = w.state_of(lab)["authorities"]
    with under_writes(company):
        lab.kdeploy("cert", "rotate", "--rotate-ca")
    after = w.state_of(lab)["authorities"]
    assert [name for name in before if after[name]["key"] == before[name]["key"]] == []
    old_kubeconfig_is_refused(company)


def rotate_the_encryption_key(company):
    [old] = w.state_of(company.lab)["encryption_keys"]
    with under_writes(company):
        company.lab.kdeploy("encrypt", "rotate-key")
    assert old["name"] not in company.on_etcd("get --prefix /registry/secrets/")


def patch_and_reboot_every_host(company):
    lab = company.lab
    for name in company.nodes:
        lab.sh(name, "touch /run/since-boot")
    with under_writes(company):
        lab.kdeploy("reboot", "--yes", "--run", "echo patched >>/root/patches")
    for name in company.nodes:
        assert lab.sh(name, "test ! -e /run/since-boot && cat /root/patches").stdout == "patched\n"
    assert not any(node["spec"].get("unschedulable") for node in lab.kubectl_json("get", "nodes")["items"])


def lose_data_and_restore_the_snapshot(company):
    """The snapshot is older than both rotations, and neither may be undone."""
    lab, before = company.lab, w.state_of(company.lab)
    lab.kubectl("delete", "secret/precious", "configmap/notes")
    lab.kubectl("delete", "-n", "shop", "secrets,services,deployments", "--all")
    lab.kubectl("create", "configmap", "later")
    lab.kdeploy("etcd", "snapshot-restore", "--name", SNAPSHOT, "--yes")
    assert "NotFound" in lab.kubectl("get", "configmap", "later", check=False).stderr
    after = w.state_of(lab)
    assert all(after[keys] == before[keys] for keys in ("authorities", "encryption_keys"))
    old_kubeconfig_is_refused(company)


def shrink_by_the_founding_node(company):
    lab = company.lab
    with under_writes(company):
        company.list_nodes("n2", "n3")
        w.up(lab)
    assert lab.containers("n1") == {}
    assert lab.sh("n1", "cat /etc/motd; ls /srv").stdout == "theirs\n"
    assert lab.sh("n1", "ls /var/lib/etcd-removed-*/member/snap/db").stdout
    assert lab.address("n1") not in lab.kubeconfig_path.read_text()


def lose_the_quorum_and_shrink_to_one_control_plane_node(company):
    lab = company.lab
    lab.stop("n3")
    assert "kdeploy etcd recover" in w.refused(lab, "remove-node", "n3", "--force")["remedy"]
    lab.kdeploy("etcd", "recover", "--from", "n2")
    lab.kdeploy("remove-node", "n3")
    company.control_plane = ("n2",)
    assert w.refused(lab, "etcd", "recover", "--from", "n2")["code"] == "has_quorum"
    assert SNAPSHOT in lab.kdeploy("etcd", "snapshot-list").stdout
    assert w.verified(lab) >= {"pods", "logs", "exec", "network", "service", "dns", "runtimes"}
