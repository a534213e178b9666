"""Canal keeps a kubeconfig on each host, whose token has to be renewed too."""

from tests.lab import workloads
from tests.lab.rotation.leak import end_a_leak


def test_new_pods_start_after_every_key_is_replaced(boot, folder):
    lab = boot(nodes=3, image_folder=folder)
    with lab.edit() as config:
        config["network"] = {"plugin": "canal"}
    workloads.up(lab)
    workloads.write_data(lab)
    end_a_leak(lab, ["n1", "n2", "n3"], "n3")
    assert {"network", "dns", "policy"} <= workloads.verified(lab)
