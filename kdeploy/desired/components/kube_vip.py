"""kube-vip, which keeps `api_vip` on a control-plane host whose API server answers."""

from shlex import quote

from kdeploy.config import Role
from kdeploy.desired import access, layout
from kdeploy.desired.components.declaration import Component, Tier
from kdeploy.desired.inputs import ComponentFiles, NodeInputs
from kdeploy.desired.model import Container, Port, Probe

_PORT = 10246


def _container(node: NodeInputs, image: str) -> Container:
    vip, files = node.config.api_vip, ComponentFiles(node, layout.KUBE_VIP)
    assert vip
    interface = vip.interface or node.facts.device
    flags = {
        "address": vip.address,
        "interface": interface,
        "nodeName": node.record.name,
        # It renews its lease through its own host's API server, so it lets go when that one fails.
        "k8sConfigPath": files.kubeconfig(layout.KUBE_VIP),
        "leaseName": access.VIP_LEASE,
        "leaseDuration": 5,
        "leaseRenewDuration": 3,
        "leaseRetry": 1,
        "prometheusHTTPServer": f"127.0.0.1:{_PORT}",
    }
    # One that is killed leaves the address behind.
    files.add("undo", f"ip address delete {vip.address}/32 dev {quote(interface)} 2>/dev/null || true\n")
    switches = ("--controlplane", "--arp", "--leaderElection")
    return Container(
        name=layout.KUBE_VIP,
        image=image,
        command=("/kube-vip", "manager", *switches, *(f"--{flag}={value}" for flag, value in flags.items())),
        probe=Probe(_PORT, "/metrics"),
        files=files.all(),
        binds=(files.bind,),
        capabilities=("NET_ADMIN", "NET_RAW"),
        outranks_pods=True,
    )


COMPONENT = Component(
    name=layout.KUBE_VIP,
    image="kube_vip",
    container=_container,
    runs_on=lambda config, roles: config.api_vip is not None and Role.CONTROLPLANE in roles,
    ports=lambda _: [Port(_PORT, "kube-vip's metrics")],
    tier=Tier.CONTROLLER,
    enabled_by="api_vip",
)
