"""Dual stack with Calico and flannel, and a network that is a chart."""

import json

import pytest
from ruamel.yaml import YAML

from kdeploy.desired.objects.parsing import parse
from tests.lab.workloads import make_dual_stack, planned, up, verified


@pytest.mark.parametrize(
    "network", [{"plugin": "flannel"}, {"plugin": "calico", "options": {"calico_backend": "vxlan"}}]
)
def test_dual_stack(boot, folder, network):
    lab = boot(nodes=1, workers=1, image_folder=folder)
    make_dual_stack(lab, network)
    up(lab)
    assert verified(lab) >= {"network", "service", "ipv6"} and planned(lab) == []
    lab.kdeploy("remove", "--yes")
    assert "fd00:4" not in lab.sh("n2", "ip -6 route; ip -6 address; ip6tables-save").stdout


def test_a_chart_is_the_network_and_takes_kube_proxys_place(boot, folder):
    """flannel's own manifest, and kube-proxy as a DaemonSet, which both need the API before any Service works."""
    lab = boot(nodes=1, workers=1, image_folder=folder)
    text = next(folder.glob("*flannel*.y*ml")).read_text().replace("10.244.0.0", "10.42.0.0")
    objects = [
        body
        for body in parse(text.replace("ghcr.io", lab.registry), "flannel")
        if body["kind"] != "Namespace"
    ]
    direct = [
        {"name": f"KUBERNETES_SERVICE_{key}", "value": v}
        for key, v in (("HOST", "127.0.0.1"), ("PORT", "6443"))
    ]
    pod = objects[-1]["spec"]["template"]["spec"]
    pod["containers"][0]["env"] += direct
    # The folder may have another tag of it than the manifest names.
    plugin, images = pod["initContainers"][0], YAML().load(lab.config_path)["system_images"]
    plugin["image"] = images.get("flannel_cni", plugin["image"])
    proxy = {
        "name": "proxy",
        "image": lab.build().images["kube_proxy"],
        "command": ["/usr/local/bin/kube-proxy", "--cluster-cidr=10.42.0.0/16", "--conntrack-max-per-core=0"],
        "env": direct,
        "securityContext": {"privileged": True},
    }
    pod["containers"].append(proxy)
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "system:node-proxier"}
    binding = next(body for body in objects if body["kind"] == "ClusterRoleBinding")
    objects.append(binding | {"metadata": {"name": "proxy"}, "roleRef": role})
    chart = lab.directory / "net"
    (chart / "templates").mkdir(parents=True)
    (chart / "Chart.yaml").write_text("apiVersion: v2\nname: net\nversion: 1.0.0\n")
    (chart / "templates/all.yaml").write_text("\n---\n".join(json.dumps(body, indent=1) for body in objects))
    with lab.edit() as config:
        config["network"] = {"plugin": "none", "chart": "net"}
        config["charts"] = [{"name": "net", "namespace": "kube-flannel", "chart": "net", "timeout": 90}]
        config["services"]["kubeproxy"] = {"enabled": False}
    assert up(lab).json["pending"] == []
    assert "kube-proxy" not in lab.containers("n2")
    assert verified(lab) >= {"network", "service", "dns", "charts"} and planned(lab) == []
