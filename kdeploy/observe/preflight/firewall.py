"""firewalld and ufw: whether they admit pods, and the commands that open a node's ports."""

import ipaddress
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from shlex import join

from kdeploy.config import ClusterConfig, Node, Role
from kdeploy.desired import layout
from kdeploy.observe.preflight import ports
from kdeploy.support.script_output import ScriptOutput

_ALLOWS_ALL = re.compile(r"^default zone trusted$|target: ACCEPT|allow \(incoming\)|^Status: inactive", re.M)
_NAMED_PORTS = {layout.API_PORT: r"kube-(api|control-plane)", layout.KUBELET_PORT: r"kubelet|kube-worker"}


@dataclass(frozen=True)
class FirewallOutput(ScriptOutput):
    """The lines in which firewalld or ufw lists its rules."""

    TEMPLATE = "host/firewall-rules.sh.j2"

    rules: tuple[str, ...]


def closed_to_pods(rules: str, config: ClusterConfig, node: Node) -> int | None:
    """Return the port that pods must reach on their own host if the firewall blocks it, or else None."""
    port = layout.API_PORT if Role.CONTROLPLANE in node.roles else layout.KUBELET_PORT
    pods = config.services.pods_ipv4
    rules = re.sub(r"(?m)^.*\b(DENY|REJECT|FWD)\b.*$", "", rules)
    sources = (
        ipaddress.IPv4Network(text, strict=False) for text in re.findall(r"\d+(?:\.\d+){3}/\d+", rules)
    )
    port_ranges = re.findall(r"(?<![\d.])(\d+)(?:[-:](\d+))?(?![\d.])", rules)
    is_open = any(int(first) <= port <= int(last or first) for first, last in port_ranges)
    if (
        is_open
        or any(map(pods.subnet_of, sources))
        or _ALLOWS_ALL.search(rules)
        or re.search(_NAMED_PORTS[port], rules)
    ):
        return None
    return port


def opening(firewall: str, config: ClusterConfig, node: Node, addresses: Mapping[str, str]) -> list[str]:
    """Return the firewall commands that open a node's ports.

    The API, ingress and NodePorts are opened to everyone, and the rest only to the other nodes. `addresses`
    has those by node name.
    """
    services = config.services
    public = [(str(port.number), "tcp") for port in ports.ingress_ports(config, node)]
    if Role.CONTROLPLANE in node.roles:
        public.append((str(layout.API_PORT), "tcp"))
    if Role.WORKER in node.roles:
        public += [(services.kube_api.service_node_port_range, protocol) for protocol in ("tcp", "udp")]

    peers = [peer for peer in config.nodes if peer.name != node.name and peer.name in addresses]
    private: dict[tuple[str, str], list[str]] = defaultdict(list)
    for port in (*ports.ports_of(config, node), *ports.image_sharing_ports(config, node)):
        # metrics-server may run on any node, and its calls to a kubelet come from that node's address.
        callers = frozenset(Role) if port.purpose == "the kubelet" else port.callers
        for peer in peers:
            if peer.roles & callers and (str(port.number), port.protocol) not in public:
                private[addresses[peer.name], port.protocol].append(str(port.number))
    ipip = [addresses[peer.name] for peer in peers if ports.overlay(config) == "ipip"]
    return (_ufw_commands if firewall == "ufw" else _firewalld_commands)(
        public, private, ipip, services.ranges
    )


def _ufw_commands(
    public: list[tuple[str, str]],
    private: Mapping[tuple[str, str], list[str]],
    ipip: list[str],
    ranges: list[str],
) -> list[str]:
    commands = [f"ufw allow {numbers.replace('-', ':')}/{protocol}" for numbers, protocol in public]
    commands += [
        f"ufw allow proto {protocol} from {address} to any port {','.join(numbers)}"
        for (address, protocol), numbers in private.items()
    ]
    # ufw has no name for IP-in-IP.
    commands += [f"ufw allow from {source}" for source in (*ipip, *ranges)]
    return [*commands, f"ufw route allow from {ranges[0]}", f"ufw route allow to {ranges[0]}"]


def _firewalld_commands(
    public: list[tuple[str, str]],
    private: Mapping[tuple[str, str], list[str]],
    ipip: list[str],
    ranges: list[str],
) -> list[str]:
    rules = [
        f"source address={address} port port={number} protocol={protocol}"
        for (address, protocol), numbers in private.items()
        for number in numbers
    ]
    rules += [f"source address={address} protocol value=4" for address in ipip]
    changes = [
        [f"--add-port={numbers}/{protocol}" for numbers, protocol in public],
        [f"--add-rich-rule=rule family=ipv4 {rule} accept" for rule in rules],
        ["--zone=trusted", *(f"--add-source={source}" for source in ranges)],
    ]
    return [*(join(["firewall-cmd", "--permanent", *c]) for c in changes if c), "firewall-cmd --reload"]
