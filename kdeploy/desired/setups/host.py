"""Host settings, and the static network: one unit applies both at every boot."""

import ipaddress
import json

from kdeploy.desired import graceful_shutdown, layout
from kdeploy.desired.inputs import NodeInputs
from kdeploy.desired.model import File, PodTest, Setup
from kdeploy.state.model import NodeRecord
from kdeploy.support.templating import render_for_digest

UNIT = "kdeploy-host.service"
BRIDGE = "kdeploy0"
TUNNEL = "kdeploy-vxlan"
# Marks our routes, so that we never touch another's. No routing daemon uses this number.
ROUTE_PROTOCOL = 107
VXLAN_OVERHEAD = 50
POD_INTERFACES = ("kdeploy*", "veth*", "cali*", "tunl0", "vxlan.calico", "flannel*", "cni0", "kube-ipvs0")

# A new network may not reach CoreDNS until its nodes have the change too.
NETWORK_TEST = PodTest("`network`", resolves_names=False)

_DIR = layout.directory(layout.HOST_SETTINGS)
_NETWORK_SCRIPT = f"{_DIR}/network.sh"
_CNI_CONFIG = "/etc/cni/net.d/10-kdeploy.conflist"
# The static network's own settings, apart from the list of nodes.
NETWORK_FILES = (_NETWORK_SCRIPT, _CNI_CONFIG)
PEERS_FILE = f"{_DIR}/peers"
_IPV6_SYSCTLS = ("net.ipv6.conf.all.forwarding", "net.bridge.bridge-nf-call-ip6tables")
_SYSCTLS = ("net.ipv4.ip_forward", "net.bridge.bridge-nf-call-iptables")


def settings(node: NodeInputs) -> Setup:
    """Describe a host's kernel modules, sysctls and network settings, and its static network if there is one."""
    static = node.config.network.plugin == "static"
    is_dual_stack = node.config.services.is_dual_stack
    sysctls = (*_SYSCTLS, *(_IPV6_SYSCTLS if is_dual_stack else ()))
    values = {
        "directory": _DIR,
        "static": static,
        "dual_stack": is_dual_stack,
        "sysctls": sysctls,
        "unit": UNIT,
        "path": layout.HOST_PATH,
        "crictl": layout.CRICTL_CONFIG,
    }
    unmanaged = ";".join(f"interface-name:{pattern}" for pattern in POD_INTERFACES if pattern != "veth*")
    world_readable = {
        f"/etc/systemd/system/{UNIT}": render_for_digest("host/host.service.j2", **values),
        "/etc/sysctl.d/99-zz-kdeploy.conf": "".join(f"-{name} = 1\n" for name in _SYSCTLS),
        # Otherwise Docker, starting kube-proxy at boot, would make this a directory.
        "/etc/tmpfiles.d/kdeploy.conf": "f /run/xtables.lock 0600 root root -\n",
        layout.LOGIND_DROP_IN: graceful_shutdown.logind_drop_in(node.kubelet),
        "/etc/NetworkManager/conf.d/kdeploy.conf": f"[keyfile]\nunmanaged-devices+={unmanaged}\n",
        "/etc/systemd/networkd.conf.d/kdeploy.conf": (
            "[Network]\nManageForeignRoutes=no\nManageForeignRoutingPolicyRules=no\n"
        ),
        "/etc/systemd/network/10-kdeploy.network": (
            f"[Match]\nName={' '.join(POD_INTERFACES)}\n\n[Link]\nUnmanaged=yes\n"
        ),
    }
    return Setup(
        name=layout.HOST_SETTINGS,
        purpose="host settings and pod routes" if static else "host settings",
        apply=render_for_digest("host/host-apply.sh.j2", **values),
        check=render_for_digest("host/host-check.sh.j2", **values),
        contents=(
            File(f"{_DIR}/boot.sh", render_for_digest("host/boot.sh.j2", **values)),
            File(f"{_DIR}/crictl.yaml", f"runtime-endpoint: unix://{layout.RUNTIME_SOCKET}\n"),
            *(File(path, content, 0o644) for path, content in world_readable.items()),
            *(_static_network(node) if static else ()),
        ),
        remedy=(
            "The host needs iptables, iproute2 and the overlay, br_netfilter and vxlan modules. "
            "With `static_backend: direct`, all nodes must share one network segment."
        ),
        undo=render_for_digest("host/logind-undo.sh.j2", layout=layout) + _undo_pod_network(node),
        reload=f"sh {_DIR}/boot.sh\n",
        pod_trial=NETWORK_TEST,
        follows_nodes=True,
        has_own_phase=True,
    )


def _undo_pod_network(node: NodeInputs) -> str:
    """Return the script that removes what the network plugin and the DNS cache leave on a host."""
    config = node.config
    has_traces = config.dns.nodelocal.ip_address or config.services.is_dual_stack
    if config.network.plugin in ("static", "none") and not has_traces:
        return ""
    return render_for_digest(
        "addons/undo-network.sh.j2",
        plugin=config.network.plugin,
        cluster_cidr=config.services.pods_ipv4,
        cluster_cidr6=config.services.pods_ipv6,
        dns_cache=config.dns.nodelocal.ip_address,
    )


def _static_network(node: NodeInputs) -> list[File]:
    """Return the static network's files: its script, its list of peers and its CNI configuration."""
    network, pod_cidr = node.config.network, str(node.record.pod_cidr)
    vxlan = network.static_backend == "vxlan"
    mtu = network.mtu or node.facts.mtu - (VXLAN_OVERHEAD if vxlan else 0)
    script = render_for_digest(
        "host/network.sh.j2",
        directory=_DIR,
        vxlan=vxlan,
        network=network,
        tunnel=TUNNEL,
        protocol=ROUTE_PROTOCOL,
        mtu=mtu,
        ip=node.record.ip,
        pod_cidr=pod_cidr,
        mac=_mac(pod_cidr),
        cluster_cidr=node.config.services.pods_ipv4,
        pod_cidr6=node.record.pod_cidr6,
        cluster_cidr6=node.config.services.pods_ipv6,
    )
    peers = [peer for peer in node.cluster.nodes if peer.pod_cidr and peer.pod_cidr != pod_cidr]
    bridge = {
        "type": "bridge",
        "bridge": BRIDGE,
        "mtu": mtu,
        "isDefaultGateway": True,
        "hairpinMode": True,
        # Under /run, so that a reboot frees every address.
        "ipam": {
            "type": "host-local",
            "ranges": [[{"subnet": subnet}] for subnet in node.record.pod_ranges],
            "dataDir": f"{layout.RUN_DIR}/ipam",
        },
    }
    plugins = [bridge, {"type": "portmap", "capabilities": {"portMappings": True}}]
    cni = {"cniVersion": "1.0.0", "name": "kdeploy", "plugins": plugins}
    return [
        File(_NETWORK_SCRIPT, script),
        File(PEERS_FILE, "".join(map(_peer_line, peers))),
        File(_CNI_CONFIG, json.dumps(cni, indent=2) + "\n", 0o644),
    ]


def _peer_line(peer: NodeRecord) -> str:
    """Return another node's line in the list of peers."""
    return (
        " ".join(filter(None, (peer.pod_cidr, peer.ip, _mac(str(peer.pod_cidr)), peer.pod_cidr6, peer.ip6)))
        + "\n"
    )


def _mac(pod_cidr: str) -> str:
    """Return a node's VXLAN MAC address. It is derived from its pod range, so peers know it without asking."""
    return "02:6b:" + ipaddress.IPv4Address(pod_cidr.partition("/")[0]).packed.hex(":")
