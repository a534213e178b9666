"""The add-ons that a cluster should have."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from kdeploy import catalogue
from kdeploy.addons import dns, flannel, ingress, manifests, networks, placement
from kdeploy.catalogue import Version
from kdeploy.config import ClusterConfig
from kdeploy.desired import access
from kdeploy.desired.inputs import ClusterInputs, images_for
from kdeploy.desired.model import Addon, digest, merged
from kdeploy.errors import KdeployError
from kdeploy.observed import HostSeen, Json, Unseen
from kdeploy.rke.layout import ADDONS as RKE_ADDONS

USER_ADDONS = "user-addons"


def wanted_addons(
    cluster: ClusterInputs, hosts: Mapping[str, HostSeen], unseen: Unseen, *, membership_only: bool = False
) -> tuple[Addon, ...]:
    """One that is turned off has no objects, so that applying it prunes what it had."""
    addons = [access.kubelet_access()]
    if cluster.state.retired_hosts:
        addons.append(access.retired_hosts(cluster.state.retired_hosts, cluster.version))
    try:
        configured = _with_users(_builtin(cluster, hosts, unseen), manifests.user_objects(cluster.config))
    except KdeployError:
        # A manifest that is out of reach must not stand between an operator and a repair.
        if not membership_only:
            raise
        configured = []
    has_run = any(record.joined for record in cluster.state.nodes)
    addons += [
        addon
        for addon in configured
        if (addon.objects or has_run) and (addon.follows_nodes or not membership_only)
    ]
    return tuple(addons)


def addon_images(config: ClusterConfig, version: Version) -> list[str]:
    """The images of the built-in add-ons that the file turns on, as their pods name them."""
    images = images_for(config, version)
    keys = ["coredns"] if config.dns.provider == "coredns" else []
    keys += ["nodelocal"] if dns.has_cache(config) else []
    keys += ["metrics_server"] if config.monitoring.provider != "none" else []
    keys += ingress.image_keys(config.ingress)
    return list(dict.fromkeys([*networks.images_of(config, images), *(images[key] for key in keys)]))


def settings_digest(config: ClusterConfig, block: str) -> str:
    """Of what the user wrote, so that a new default changes nothing."""
    return digest(
        json.dumps(getattr(config, block).model_dump(mode="json", exclude_unset=True), sort_keys=True)
    )


def _builtin(cluster: ClusterInputs, hosts: Mapping[str, HostSeen], unseen: Unseen) -> list[Addon]:
    config, images, takeover = cluster.config, cluster.images, cluster.state.rke
    plugin, has_dns = config.network.plugin, config.dns.provider == "coredns"

    def addon(
        name: str, wanted: bool, objects: Callable[[], list[Json]], follows_nodes: bool = False
    ) -> Addon:
        block = RKE_ADDONS[name][0]
        is_rkes = takeover is not None and block in takeover.kept_addons
        if is_rkes and block not in config.replace_rke_addons:
            return Addon(name, (), rke_block=block, kept=True)
        made = tuple(objects() if wanted else ())
        return Addon(name, made, follows_nodes and not is_rkes, rke_block=block if is_rkes else "")

    addons = []
    if catalogue.network(plugin):
        mtus = [host.facts.links.get(config.network.interface, host.facts.mtu) for host in hosts.values()]
        mtus += [flannel.link_mtu(config.network, unseen.pod_mtu)] if unseen.pod_mtu else []
        objects = partial(networks.objects, config, images, mtus)
        addons.append(addon(plugin, True, objects, plugin == "canal" and not config.network.mtu))
    return [
        *addons,
        addon("coredns", has_dns, partial(dns.coredns, cluster, hosts, unseen), follows_nodes=has_dns),
        addon("node-local-dns", dns.has_cache(config), partial(dns.node_cache, config, images["nodelocal"])),
        addon(
            "metrics-server",
            config.monitoring.provider != "none",
            partial(_metrics, config, images["metrics_server"]),
        ),
        addon("ingress", config.ingress.provider != "none", partial(ingress.objects, config, images)),
    ]


def _metrics(config: ClusterConfig, image: str) -> list[Json]:
    monitoring = config.monitoring
    flags = {
        "cert-dir": "/tmp",
        "secure-port": 10250,
        "metric-resolution": "15s",
        "kubelet-preferred-address-types": "InternalIP",
        "kubelet-use-node-status-port": "true",
    }
    # It refuses to be given both an authority and leave to skip the check.
    if monitoring.options.get("kubelet-insecure-tls", "false") == "false":
        flags["kubelet-certificate-authority"] = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt"
    objects = placement.from_template(
        "metrics-server",
        image=image,
        replicas=monitoring.replicas,
        arguments=placement.arguments(flags, monitoring.options),
    )
    [deployment] = placement.of_kind(objects, "Deployment")
    placement.place(deployment, monitoring, monitoring.metrics_server_priority_class_name)
    return objects


def _with_users(builtin: list[Addon], objects: list[Json]) -> list[Addon]:
    """An object has one owner: the user's copy of a built-in one is merged into that."""
    own: dict[tuple[str, ...], Json] = {}
    for body in objects:
        own[_identity(body)] = merged(own.get(_identity(body)), body)
    addons = [
        replace(addon, objects=tuple(merged(body, own.pop(_identity(body), {})) for body in addon.objects))
        for addon in builtin
    ]
    everything = [body for addon in addons for body in addon.objects]
    awaits = placement.of_kind(everything, "Namespace", "CustomResourceDefinition") if own else []
    return [*addons, Addon(USER_ADDONS, tuple(own.values()), awaits=tuple(awaits), is_users=True)]


def _identity(body: Json) -> tuple[str, ...]:
    group, metadata = body["apiVersion"].rpartition("/")[0], body["metadata"]
    return group, body["kind"], metadata.get("namespace", "default"), metadata["name"]
