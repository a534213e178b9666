"""CoreDNS, and the cache on every node."""

import math
from collections.abc import Mapping

from kdeploy.addons import placement
from kdeploy.config import ClusterConfig, Role
from kdeploy.config.addons import LinearAutoscaler
from kdeploy.desired.inputs import ClusterInputs
from kdeploy.desired.kubelet import pods_ask_the_cache
from kdeploy.observed import HostSeen, Json, Unseen


def coredns(cluster: ClusterInputs, hosts: Mapping[str, HostSeen], unseen: Unseen) -> list[Json]:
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
    """The linear rule of the cluster-proportional autoscaler, which RKE runs as a pod."""
    count = max(math.ceil(nodes / scaling.nodes_per_replica), math.ceil(cores / scaling.cores_per_replica))
    count = max(count, scaling.min, 2 if scaling.prevent_single_point_failure and nodes > 1 else 1)
    return min(count, scaling.max or count)


def has_cache(config: ClusterConfig) -> bool:
    return config.dns.provider == "coredns" and bool(config.dns.nodelocal.ip_address)


def node_cache(config: ClusterConfig, image: str) -> list[Json]:
    cache, server = config.dns.nodelocal, config.services.kubelet.cluster_dns_server
    direct = pods_ask_the_cache(config)
    objects = placement.from_template(
        "node-local-dns",
        image=image,
        address=cache.ip_address,
        listen=[cache.ip_address] if direct else [cache.ip_address, server],
        # The cache puts the address of its -upstreamsvc in place of this word.
        upstream=server if direct else "__PILLAR__CLUSTER__DNS__",
    )
    [daemons] = placement.of_kind(objects, "DaemonSet")
    placement.roll_only_while_steady(daemons)
    placement.tolerate(daemons, placement.EVERY_TAINT)
    placement.select_nodes(daemons, cache.node_selector)
    placement.set_strategy(daemons, cache.update_strategy)
    placement.prioritise(daemons, cache.node_local_dns_priority_class_name)
    return objects
