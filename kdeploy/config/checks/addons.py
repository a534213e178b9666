"""Options that belong to one network plugin or provider."""

from collections.abc import Iterator

from kdeploy.config.addons import DNS_OPTIONS
from kdeploy.config.model import ClusterConfig
from kdeploy.config.network import OPTIONS
from kdeploy.config.problems import Kind, Problem, closest, error, warning


def check_network(config: ClusterConfig) -> Iterator[Problem]:
    network = config.network
    rules = OPTIONS[network.plugin]
    for name, value in network.options.items():
        key = f"network.options.{name}"
        if name in rules:
            try:
                rules[name](value)
            except ValueError as failure:
                yield error(key, str(failure))
            continue
        guess = closest(name, rules)
        advice = f"; did you mean `{guess}`?" if guess else ""
        if any(name in others for others in OPTIONS.values()) or name.startswith(("weave_", "aci_")):
            yield warning(key, f"ignored: the plugin is {network.plugin}{advice}", Kind.IGNORED)
        else:
            yield warning(key, f"unknown key for plugin {network.plugin}{advice}", Kind.UNKNOWN)
    if network.plugin == "static":
        yield warning("network.plugin", "the static network does not enforce NetworkPolicy")
    if network.plugin in ("static", "none"):
        unused = ["node_selector", "tolerations", "update_strategy"] + ["mtu"] * (network.plugin == "none")
        for name in unused:
            if network.is_set(name) and getattr(network, name):
                yield warning(f"network.{name}", f"ignored: the plugin is {network.plugin}", Kind.IGNORED)


def check_dns(config: ClusterConfig) -> Iterator[Problem]:
    for name in config.dns.options:
        if name.startswith("kube_dns_"):
            yield warning(f"dns.options.{name}", "ignored: kube-dns is not used", Kind.IGNORED)
        elif name not in DNS_OPTIONS:
            message = f"unknown key; the options are {' and '.join(DNS_OPTIONS)}"
            yield warning(f"dns.options.{name}", message, Kind.UNKNOWN)
    scaling = config.dns.linear_autoscaler_params
    if scaling.max and scaling.max < scaling.min:
        yield error("dns.linear_autoscaler_params.max", f"is less than min, {scaling.min}")


def check_ingress(config: ClusterConfig) -> Iterator[Problem]:
    ingress = config.ingress
    if ingress.provider == "nginx":
        yield warning(
            "ingress.provider", "ingress-nginx is retired and gets no security fixes; prefer traefik"
        )
    if ingress.provider == "traefik":
        for name in ("options", "default_backend"):
            if getattr(ingress, name):
                message = "ignored: it is for `provider: nginx`, and the provider is traefik"
                yield warning(f"ingress.{name}", message, Kind.IGNORED)
        if ingress.extra_args and not ingress.is_set("provider"):
            message = "these go to Traefik, the default here; for RKE's default, set `provider: nginx`"
            yield warning("ingress.extra_args", message)
    if ingress.provider != "none" and ingress.http_port == ingress.https_port:
        yield error("ingress.https_port", "must differ from http_port")
