"""A change of the network plugin that breaks pods, though the plugin's own pod is ready."""

from tests.lab.converge.test_upgrades import for_now
from tests.lab.workloads import failed, kill_at, planned, up, verified


def flannel_pods(lab):
    pods = lab.kubectl_json("get", "pods", "-n", "kube-flannel")["items"]
    return {pod["spec"]["nodeName"]: pod["metadata"]["uid"] for pod in pods}


def test_it_reaches_one_node_and_is_put_back_even_after_a_kill(boot, folder):
    lab = boot(nodes=1, workers=1, image_folder=folder)
    with lab.edit() as config:
        config["network"], config["timeouts"] = {"plugin": "flannel"}, {"trial": 20}
    up(lab)
    before = flannel_pods(lab)
    [manifest] = folder.glob("*flannel*.yml")
    (lab.directory / "broken.yml").write_text(manifest.read_text().replace('"portmap"', '"no-such-plugin"'))
    with for_now(lab):
        with lab.edit() as config:
            config["network"]["manifest"] = "broken.yml"
        kill_at(lab, "apply flannel", "up", once=lambda: "trial" in lab.kubectl("get", "pods", "-A").stdout)
        error = failed(lab, "up", "--lock-timeout=60")["error"]
    assert (error["code"], error["node"]) == ("pod_trial", "n1")
    assert "no-such-plugin" in error["message"] and "Without the change, a new pod works" in error["message"]
    assert flannel_pods(lab)["n2"] == before["n2"]
    assert "network" in verified(lab)

    up(lab)
    assert flannel_pods(lab)["n2"] == before["n2"]
    with lab.edit() as config:
        config["network"]["options"] = {"flannel_backend_vni": 7}
    up(lab)
    assert "network" in verified(lab) and planned(lab) == []
    assert "kdeploy-previous-network" not in lab.kubectl("get", "configmaps", "-A").stdout
