"""`api_vip` on a live cluster: added, held through failures and changes, changed and dropped."""

import re
import time

import pytest

from kdeploy.lab import network
from tests.lab.harness import booted, eventually
from tests.lab.workloads import failed, planned, up

VIP, OTHER = str(network.SUBNET[220]), str(network.SUBNET[221])


@pytest.fixture(scope="module")
def lab(tmp_path_factory, folder):
    """The tests are one story, so they run in this order."""
    with booted(tmp_path_factory.mktemp("lab"), image_folder=folder, kubernetes="1.33") as lab:
        lab.build("1.34")
        up(lab)
        yield lab


def set_vip(lab, address):
    with lab.edit() as config:
        config["api_vip"] = {"address": address}


def holders(lab, address=VIP):
    up_now = (name for name, host in lab.hosts.items() if host.running)
    return [name for name in up_now if f"{address}/" in lab.sh(name, "ip -o address").stdout]


def writes(lab):
    words = ("annotate", "--overwrite", "namespace/default", f"at={time.time()}", "--request-timeout=1s")
    return lab.kubectl(*words, check=False).returncode == 0


def test_only_a_free_address_on_the_link_is_taken(lab):
    for address, complaint in (
        (lab.hub_address, "is in use, by the machine"),
        ("10.213.99.1", "not in the subnet of the network interface"),
    ):
        set_vip(lab, address)
        error = failed(lab, "up")["error"]
        assert error["code"] == "preflight" and complaint in error["message"]
    set_vip(lab, VIP)
    up(lab)
    assert VIP in lab.kubeconfig_path.read_text() and writes(lab)
    assert len(holders(lab)) == 1 and planned(lab) == []
    assert "api-vip" not in lab.kdeploy("check").stdout


def test_the_address_outlives_its_host(lab):
    for _ in range(3):
        [holder] = holders(lab)
        lab.stop(holder)
        cut = time.monotonic()
        eventually(lambda: writes(lab), "the API to answer at the address", 90)
        print(f"failover from {holder}: {time.monotonic() - cut:.1f} s")
        lab.start(holder)
        eventually(lambda: lab.kdeploy("status"), "the host to be back")


def test_an_upgrade_moves_the_address_before_it_stops_an_api_server(lab):
    with lab.edit() as config:
        config["kubernetes_version"] = "v1.34.3"
        # etcd stays, so that the folder need not hold both of its minors.
        etcd = lab.sh("n1", "docker inspect --type container --format '{{.Config.Image}}' etcd").stdout
        config["system_images"]["etcd"] = etcd.strip()
    [holder] = holders(lab)
    progress = up(lab).stderr
    replace = f"{holder}: replace kube-apiserver"
    step = rf"{replace} \(.*{holder}: `api_vip` has moved.*{replace}: done"
    assert re.search(step, progress, re.S) and len(holders(lab)) == 1


def test_a_leaving_node_gives_the_address_up_first(lab):
    [holder] = holders(lab)
    assert f"{holder}: `api_vip` has moved" in lab.kdeploy("remove-node", holder, "--yes").stderr
    assert holder not in holders(lab) and writes(lab)


def test_the_address_changes(lab):
    set_vip(lab, OTHER)
    up(lab)
    assert (len(holders(lab, OTHER)), holders(lab)) == (1, []) and OTHER in lab.kubeconfig_path.read_text()
    assert writes(lab) and planned(lab) == []
