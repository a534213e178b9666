"""Options that belong to one network plugin or provider."""

from collections.abc import Iterator

from kdeploy.config.addons import DNS_OPTIONS
from kdeploy.config.model import ClusterConfig
from kdeploy.config.network import OPTIONS
from kdeploy.config.problems import Kind, Problem, choice, closest, error, warning

_NO_FLEX_VOLUME = "Calico no longer has a FlexVolume driver"
_WITHOUT_EFFECT = {
    "canal_flex_volume_plugin_dir": _NO_FLEX_VOLUME,
    "calico_flex_volume_plugin_dir": _NO_FLEX_VOLUME,
    "calico_cloud_provider": "the option `calico_backend` selects the encapsulation, whichever cloud you use",
}


def check_network(config: ClusterConfig) -> Iterator[Problem]:
    """Check `network.options` against the plugin, and warn of keys that the plugin ignores."""
    network = config.network
    rules = OPTIONS[network.plugin]
    for name, value in network.options.items():
        key = f"network.options.{name}"
        if name in rules:
            try:
                rules[name](value)
            except ValueError as failure:
                yield error(key, str(failure))
            else:
                if name in _WITHOUT_EFFECT and value != "none":
                    yield warning(key, f"ignored: {_WITHOUT_EFFECT[name]}", Kind.IGNORED)
            continue
        guess = closest(name, rules)
        advice = f"; did you mean `{guess}`?" if guess else ""
        if any(name in others for others in OPTIONS.values()) or name.startswith(("weave_", "aci_")):
            yield warning(key, f"ignored: the plugin is {network.plugin}{advice}", Kind.IGNORED)
        else:
            yield warning(key, f"unknown key for plugin {network.plugin}{advice}", Kind.UNKNOWN)
    if network.plugin in ("flannel", "static"):
        yield choice("network.plugin", f"the {network.plugin} network does not enforce NetworkPolicy")
    if network.plugin in ("static", "none"):
        unused = ["manifest", "node_selector", "tolerations", "update_strategy"]
        for name in unused + ["mtu"] * (network.plugin == "none"):
            if network.is_set(name) and getattr(network, name):
                yield warning(f"network.{name}", f"ignored: the plugin is {network.plugin}", Kind.IGNORED)


def check_dns(config: ClusterConfig) -> Iterator[Problem]:
    """Check the DNS options and the autoscaler's bounds."""
    for name in config.dns.options:
        if name.startswith("kube_dns_"):
            yield warning(f"dns.options.{name}", "ignored: kube-dns is not used", Kind.IGNORED)
        elif name == "coredns_autoscaler_priority_class_name":
            yield warning(
                f"dns.options.{name}",
                "ignored: there is no autoscaler pod, because `up` sets the number of CoreDNS replicas",
                Kind.IGNORED,
            )
        elif name not in DNS_OPTIONS:
            message = f"unknown key; the options are {' and '.join(DNS_OPTIONS)}"
            yield warning(f"dns.options.{name}", message, Kind.UNKNOWN)
    if config.dns.provider == "none" and config.dns.nodelocal.ip_address:
        yield warning("dns.nodelocal", "ignored: `dns.provider` is none", Kind.IGNORED)
    scaling = config.dns.linear_autoscaler_params
    if scaling.max and scaling.max < scaling.min:
        yield error("dns.linear_autoscaler_params.max", f"is less than min, {scaling.min}")


def check_ingress(config: ClusterConfig) -> Iterator[Problem]:
    """Check that the ingress settings suit the provider and each other."""
    ingress = config.ingress
    if ingress.provider == "nginx":
        yield choice(
            "ingress.provider", "ingress-nginx is retired and gets no security fixes; prefer traefik"
        )
    if ingress.gateway_api and ingress.provider != "traefik":
        yield error("ingress.gateway_api", "needs `provider: traefik`")
    if ingress.publish_address is not None and ingress.provider != "traefik":
        yield warning("ingress.publish_address", f"ignored: the provider is {ingress.provider}", Kind.IGNORED)
    if ingress.provider == "traefik":
        for name in ("options", "default_backend", "default_http_backend_priority_class_name"):
            if getattr(ingress, name):
                message = "ignored: this key is only for `provider: nginx`, and the provider is traefik"
                yield warning(f"ingress.{name}", message, Kind.IGNORED)
        if ingress.extra_args and not ingress.is_set("provider"):
            message = (
                "these flags are passed to Traefik, the default ingress controller in kdeploy; if they are "
                "for ingress-nginx, RKE's default, set `provider: nginx`"
            )
            yield warning("ingress.extra_args", message)
    if ingress.provider != "none" and ingress.http_port == ingress.https_port:
        yield error("ingress.https_port", "must differ from http_port")
    if ingress.provider != "none" and ingress.dns_policy == "None":
        yield error(
            "ingress.dns_policy",
            "the policy None needs a dnsConfig, which cluster.yml cannot set; use Default",
        )


def check_strategies(config: ClusterConfig) -> Iterator[Problem]:
    """Check that each add-on's update strategy is one that its kind of workload has."""
    daemon_sets = {
        "network": config.network,
        "ingress": config.ingress,
        "dns.nodelocal": config.dns.nodelocal,
    }
    deployments = {"dns": config.dns, "monitoring": config.monitoring}
    for blocks, wrong, right in (
        (daemon_sets, "Recreate", "OnDelete"),
        (deployments, "OnDelete", "Recreate"),
    ):
        for key, block in blocks.items():
            if block.update_strategy.strategy == wrong:  # type: ignore[attr-defined]
                yield error(
                    f"{key}.update_strategy.strategy", f"must be RollingUpdate or {right} for this add-on"
                )
