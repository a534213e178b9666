"""The network's proofs and repairs under Canal."""

from tests.lab.converge.test_upgrades import for_now
from tests.lab.damage import SCRIPTS
from tests.lab.proofs.helpers import filtering, problems
from tests.lab.workloads import changes_in, failed, make_dual_stack, planned, up, verified


def tunnels(lab):
    script = "ip -d -o link show type vxlan | grep -oE '(flannel[^:]*|dstport [0-9]+)' | xargs"
    return {lab.sh(node, script).stdout.strip() for node in lab.hosts}


def test_a_filtered_tunnel_fails_up_a_change_that_cuts_a_node_off_is_put_back_and_damage_is_mended(
    boot, folder
):
    lab = boot(nodes=1, workers=1, image_folder=folder)
    with lab.edit() as config:
        config["network"], config["timeouts"] = {"plugin": "canal"}, {"trial": 30}
    with filtering(lab, "n2", "-p udp --dport 8472"):
        error = failed(lab, "up")["error"]
        assert "n1 and n2: their pods cannot reach each other" in problems(lab)
    assert (
        error["code"] == "pod_network" and "n1 and n2" in error["message"] and "8472/udp" in error["remedy"]
    )
    up(lab)
    assert {"network", "policy"} <= verified(lab)

    with for_now(lab), filtering(lab, "n2", "-p udp --dport 4790"):
        with lab.edit() as config:
            config["network"]["options"] = {"canal_flannel_backend_port": 4790}
        error = failed(lab, "up")["error"]
    assert error["code"] == "pod_network" and "4790/udp" in error["remedy"]
    assert "The previous settings are back" in error["message"]
    assert tunnels(lab) == {"flannel.1 dstport 8472"} and "network" in verified(lab)
    up(lab)

    lab.sh("n2", f"{SCRIPTS['deleted the CNI folder']}; {SCRIPTS['flushed rules']}")
    assert ("n2", "restart network pod") in changes_in(up(lab).json["steps"])
    assert planned(lab) == [] and {"network", "dns", "policy"} <= verified(lab)


def test_a_new_vni_leaves_no_tunnel_of_the_old_one(boot, folder):
    lab = boot(nodes=1, workers=1, image_folder=folder)
    make_dual_stack(lab, {"plugin": "canal"})
    up(lab)
    with lab.edit() as config:
        config["network"]["options"] = {"canal_flannel_backend_vni": 7}
    up(lab)
    assert tunnels(lab) == {"flannel.7 dstport 8472 flannel-v6.7 dstport 8472"} and "network" in verified(lab)
