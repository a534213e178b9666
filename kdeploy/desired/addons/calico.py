"""Calico's settings: alone, and in Canal, where it only enforces policy."""

import json

from kdeploy.config import ClusterConfig
from kdeploy.desired.objects import placement
from kdeploy.model.observed import Json


def patch(config: ClusterConfig, settings: Json, daemon_set: Json) -> None:
    """Adapt Calico's ConfigMap data (`settings`) and DaemonSet to the cluster, in place."""
    network, calico_node = config.network, placement.container(daemon_set, "calico-node")
    # Otherwise each node sends Calico's makers its version, the cluster's ID and its size, every day.
    placement.set_variable(calico_node, "FELIX_USAGEREPORTINGENABLED", value="false")
    # Otherwise Calico makes a pool of 192.168.0.0/16, and masquerades whatever comes from there.
    placement.set_variable(calico_node, "CALICO_IPV4POOL_CIDR", value=str(config.services.pods_ipv4))
    if config.services.is_dual_stack:
        _add_ipv6(config, settings, calico_node)
    if network.plugin == "canal":
        _probe_more_often(calico_node.get("readinessProbe", {}))
        return
    # Calico's default takes the first interface that it finds, which may be Docker's or a public one.
    placement.set_variable(calico_node, "IP_AUTODETECTION_METHOD", value="kubernetes-internal-ip")
    if network.mtu:
        settings["veth_mtu"] = str(network.mtu)
    if network.options.get("calico_backend") == "vxlan":
        settings["calico_backend"] = "vxlan"
        placement.set_variable(calico_node, "CALICO_IPV4POOL_IPIP", value="Never")
        placement.set_variable(calico_node, "CALICO_IPV4POOL_VXLAN", value="Always")
        for probe in (calico_node["livenessProbe"]["exec"], calico_node["readinessProbe"]["exec"]):
            probe["command"] = [word for word in probe["command"] if not word.startswith("-bird")]


def probe_while_starting(controllers: Json) -> None:
    """Have the kubelet ask Calico's controllers every second until they are ready, in place of every ten.

    Their probe starts a program, so afterwards it keeps its own period.
    """
    for container in placement.pod_spec(controllers)["containers"]:
        if probe := container.get("readinessProbe"):
            container.setdefault("startupProbe", probe | {"periodSeconds": 1, "failureThreshold": 600})


def _probe_more_often(probe: Json) -> None:
    """Shorten an HTTP probe's period. A pod may fail it for as long as before."""
    if "httpGet" in probe:
        patience = probe.get("periodSeconds", 10) * probe.get("failureThreshold", 3)
        probe |= {"periodSeconds": 2, "failureThreshold": max(patience // 2, 1)}


def _add_ipv6(config: ClusterConfig, settings: Json, calico_node: Json) -> None:
    """Turn on IPv6 in the calico-node container and in the CNI configuration."""
    variables = {"FELIX_IPV6SUPPORT": "true", "CALICO_IPV6POOL_CIDR": str(config.services.pods_ipv6)}
    variables["CALICO_IPV6POOL_NAT_OUTGOING"] = "true"
    if config.network.plugin == "canal":
        ranges = [[{"subnet": "usePodCidr"}], [{"subnet": "usePodCidrIPv6"}]]
        old, new = '"subnet": "usePodCidr"', f'"ranges": {json.dumps(ranges)}'
    else:
        old = '"type": "calico-ipam"'
        new = f'{old}, "assign_ipv4": "true", "assign_ipv6": "true"'
        tunnel = "Always" if config.network.calico_backend == "vxlan" else "Never"
        variables |= {"IP6": "autodetect", "IP6_AUTODETECTION_METHOD": "kubernetes-internal-ip"}
        variables["CALICO_IPV6POOL_VXLAN"] = tunnel
    # It has placeholders where JSON would have values, so it is edited as text.
    before, after = settings["cni_network_config"].split(old)
    settings["cni_network_config"] = before + new + after
    for name, value in variables.items():
        placement.set_variable(calico_node, name, value=value)


def pools(config: ClusterConfig) -> list[Json]:
    """Return Calico's default IPPool, if kdeploy manages it.

    Calico reads its environment variables only while it has no pool, so a live cluster's is set as an object.
    """
    tunnel = config.network.options.get("calico_backend") if config.network.plugin == "calico" else "none"
    if not tunnel:
        return []  # the pool stays as the manifest or its user made it
    spec = {
        "cidr": str(config.services.pods_ipv4),
        "natOutgoing": True,
        "ipipMode": "Always" if tunnel == "ipip" else "Never",
        "vxlanMode": "Always" if tunnel == "vxlan" else "Never",
    }
    metadata = {"name": "default-ipv4-ippool"}
    return [{"apiVersion": "crd.projectcalico.org/v1", "kind": "IPPool", "metadata": metadata, "spec": spec}]
