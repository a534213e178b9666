"""Calico's settings: alone, and in Canal, where it only enforces policy."""

from kdeploy.config import ClusterConfig
from kdeploy.desired.objects import placement
from kdeploy.model.observed import Json


def patch(config: ClusterConfig, settings: Json, daemons: Json) -> None:
    network, node = config.network, placement.container(daemons, "calico-node")
    # Otherwise Calico makes a pool of 192.168.0.0/16, and masquerades whatever comes from there.
    placement.set_variable(node, "CALICO_IPV4POOL_CIDR", value=config.services.kube_controller.cluster_cidr)
    if network.plugin == "canal":
        return
    # Calico's default takes the first interface that it finds, which may be Docker's or a public one.
    placement.set_variable(node, "IP_AUTODETECTION_METHOD", value="kubernetes-internal-ip")
    if network.mtu:
        settings["veth_mtu"] = str(network.mtu)
    if network.options.get("calico_backend") == "vxlan":
        settings["calico_backend"] = "vxlan"
        placement.set_variable(node, "CALICO_IPV4POOL_IPIP", value="Never")
        placement.set_variable(node, "CALICO_IPV4POOL_VXLAN", value="Always")
        for probe in (node["livenessProbe"]["exec"], node["readinessProbe"]["exec"]):
            probe["command"] = [word for word in probe["command"] if not word.startswith("-bird")]


def pools(config: ClusterConfig) -> list[Json]:
    """Calico reads its variables only while it has no pool, so a live cluster's is set as an object."""
    tunnel = config.network.options.get("calico_backend") if config.network.plugin == "calico" else "none"
    if not tunnel:
        return []  # the pool stays as the manifest or its user made it
    spec = {
        "cidr": config.services.kube_controller.cluster_cidr,
        "natOutgoing": True,
        "ipipMode": "Always" if tunnel == "ipip" else "Never",
        "vxlanMode": "Always" if tunnel == "vxlan" else "Never",
    }
    metadata = {"name": "default-ipv4-ippool"}
    return [{"apiVersion": "crd.projectcalico.org/v1", "kind": "IPPool", "metadata": metadata, "spec": spec}]
