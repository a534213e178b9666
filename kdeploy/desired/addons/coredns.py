"""The CoreDNS add-on, whose number of replicas follows the cluster's size."""

import math

from kdeploy.config import Role
from kdeploy.config.addons import LinearAutoscaler
from kdeploy.desired.addons.declaration import AddonInputs, BuiltinAddon
from kdeploy.desired.objects import placement
from kdeploy.model.observed import Json


def _objects(inputs: AddonInputs) -> list[Json]:
    cluster, hosts, unseen = inputs.cluster, inputs.hosts, inputs.unseen
    config, dns = cluster.config, cluster.config.dns
    workers = [record.name for record in cluster.by_role[Role.WORKER]]
    cores = sum(hosts[name].facts.cores if name in hosts else unseen.cores.get(name, 0) for name in workers)
    replicas = replica_count(dns.linear_autoscaler_params, len(workers), cores)
    tainted = {node.name for node in config.nodes if node.taints}
    # CoreDNS does not start if it is told to forward to an empty list.
    has_nameservers = unseen.has_nameservers or any(host.facts.has_nameservers for host in hosts.values())
    objects = placement.from_template(
        "coredns",
        image=cluster.images["coredns"],
        domain=config.services.kubelet.cluster_domain,
        address=config.services.kubelet.cluster_dns_server,
        replicas=replicas,
        needs_two_nodes=len(set(workers) - tainted) > 1 and not dns.node_selector,
        upstreams=dns.upstreamnameservers or (("/etc/resolv.conf",) if has_nameservers else ()),
        reverse_zones=dns.reversecidrs or ("in-addr.arpa", "ip6.arpa"),
        stub_domains=dns.stubdomains,
    )
    [deployment] = placement.of_kind(objects, "Deployment")
    placement.place(deployment, dns, dns.options.get("coredns_priority_class_name"))
    placement.restart_on_change(deployment, objects)
    return objects


def replica_count(scaling: LinearAutoscaler, nodes: int, cores: int) -> int:
    """Return how many CoreDNS pods a cluster of this size gets.

    This is the linear rule of the cluster-proportional autoscaler, which RKE runs as a pod.
    """
    count = max(math.ceil(nodes / scaling.nodes_per_replica), math.ceil(cores / scaling.cores_per_replica))
    count = max(count, scaling.min, 2 if scaling.prevent_single_point_failure and nodes > 1 else 1)
    return min(count, scaling.max or count)


ADDONS = [
    BuiltinAddon(
        name="coredns",
        is_wanted=lambda config: config.dns.provider == "coredns",
        objects=_objects,
        images=lambda _, images: [images["coredns"]],
        follows_nodes=lambda _: True,
    )
]
