"""The DNS cache on every node."""

from kdeploy.desired.addons.declaration import AddonInputs, BuiltinAddon
from kdeploy.desired.components.kubelet import pods_ask_the_cache
from kdeploy.desired.objects import placement
from kdeploy.model.observed import Json


def _objects(inputs: AddonInputs) -> list[Json]:
    config = inputs.cluster.config
    cache, server = config.dns.nodelocal, config.services.kubelet.cluster_dns_server
    direct = pods_ask_the_cache(config)
    objects = placement.from_template(
        "node-local-dns",
        image=inputs.cluster.images["nodelocal"],
        address=cache.ip_address,
        listen=[cache.ip_address] if direct else [cache.ip_address, server],
        # The cache puts the address of its -upstreamsvc in place of this word.
        upstream=server if direct else "__PILLAR__CLUSTER__DNS__",
    )
    [daemon_set] = placement.of_kind(objects, "DaemonSet")
    placement.roll_only_while_steady(daemon_set)
    placement.tolerate(daemon_set, placement.EVERY_TAINT)
    placement.select_nodes(daemon_set, cache.node_selector)
    placement.set_strategy(daemon_set, cache.update_strategy)
    placement.prioritise(daemon_set, cache.node_local_dns_priority_class_name)
    return objects


ADDONS = [
    BuiltinAddon(
        name="node-local-dns",
        is_wanted=lambda config: config.dns.provider == "coredns" and bool(config.dns.nodelocal.ip_address),
        objects=_objects,
        images=lambda _, images: [images["nodelocal"]],
        keys=r"dns(\.nodelocal(\.ip_address)?)?",
    )
]
