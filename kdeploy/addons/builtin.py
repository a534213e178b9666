"""The add-ons that a cluster should have."""

from collections.abc import Mapping

from ruamel.yaml import YAML

from kdeploy.config import Role
from kdeploy.desired import access
from kdeploy.desired.inputs import ClusterInputs
from kdeploy.desired.model import Addon
from kdeploy.observed import HostSeen
from kdeploy.templating import render


def wanted_addons(cluster: ClusterInputs, hosts: Mapping[str, HostSeen]) -> tuple[Addon, ...]:
    addons = [access.kubelet_access()]
    if cluster.state.retired_hosts:
        addons.append(access.retired_hosts(cluster.state.retired_hosts))
    if cluster.config.dns.provider == "coredns":
        addons.append(_coredns(cluster, hosts))
    return tuple(addons)


def _coredns(cluster: ClusterInputs, hosts: Mapping[str, HostSeen]) -> Addon:
    kubelet, workers = cluster.config.services.kubelet, cluster.by_role[Role.WORKER]
    text = render(
        "addons/coredns.yml.j2",
        image=cluster.images["coredns"],
        domain=kubelet.cluster_domain,
        address=kubelet.cluster_dns_server,
        replicas=2 if len(workers) > 1 else 1,
        # CoreDNS does not start if it is told to forward to an empty list.
        forward=any(host.facts.has_nameservers for host in hosts.values()),
    )
    return Addon("coredns", tuple(YAML(typ="safe").load_all(text)), follows_nodes=True)
