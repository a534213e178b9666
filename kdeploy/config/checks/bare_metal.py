"""The virtual address, the load balancer's ranges, charts, and a network that replaces kube-proxy."""

import os
from collections.abc import Iterator

from kdeploy.config import syntax
from kdeploy.config.bare_metal import ends_of
from kdeploy.config.model import ClusterConfig
from kdeploy.config.problems import Kind, Problem, error, warning


def check_addresses(config: ClusterConfig) -> Iterator[Problem]:
    """Check that the API's virtual IP and the load balancer's ranges are usable and overlap nothing."""
    services, load_balancer = config.services, config.load_balancer
    taken = [(f"the pod CIDR {r}", r) for r in services.kube_controller.cluster_cidr.split(",")]
    taken += [(f"the Service CIDR {r}", r) for r in services.kube_api.service_cluster_ip_range.split(",")]
    hosts = {text: node.name for node in config.nodes for text in (node.address, node.internal_address)}
    hosts |= {peer.address: "a BGP peer" for peer in (load_balancer.peers if load_balancer else ())}
    taken += [(f"{name}'s address, {text}", text) for text, name in hosts.items() if syntax.ip_or_none(text)]
    claims = {"api_vip.address": config.api_vip.address} if config.api_vip else {}
    claims |= {
        f"load_balancer.addresses.{i}": span
        for i, span in enumerate(load_balancer.addresses if load_balancer else ())
    }
    for key, span in claims.items():
        if clash := next((name for name, other in taken if _overlap(span, other)), None):
            yield error(key, f"{span} overlaps {clash}; choose addresses that nothing else uses")
        if ":" in span and not services.is_dual_stack:
            yield error(key, f"{span} is IPv6, and the cluster is not dual stack; use IPv4 addresses")
        elif ":" in span and load_balancer and load_balancer.peers:
            yield error(
                key,
                f"{span} is IPv6, which MetalLB's native BGP cannot announce; remove this range or `peers`",
            )
        taken.append((f"`{key}`, {span}", span))
    if (
        load_balancer
        and load_balancer.peers
        and config.network.plugin == "calico"
        and config.network.calico_backend == "ipip"
    ):
        yield warning(
            "load_balancer.peers",
            "a router accepts only one BGP session from each node, so do not also peer Calico with these routers",
        )


def check_charts(config: ClusterConfig) -> Iterator[Problem]:
    """Check for a release that is listed twice, missing files, labels that disagree, and a login that is not used."""
    seen = set()
    labels: dict[tuple[str, str], str] = {}
    for index, chart in enumerate(config.charts):
        if (chart.namespace, chart.name) in seen:
            yield error(
                f"charts.{index}.name", f"{chart.name} is listed twice in the namespace {chart.namespace}"
            )
        seen.add((chart.namespace, chart.name))
        if chart.path and not os.path.exists(chart.path):  # noqa: PTH110 - never raises
            yield warning(
                f"charts.{index}.chart",
                f"{chart.path} is not on this machine; if this is the name of a chart in a Helm repository, "
                "set `repository`",
            )
        for path in chart.values_files:
            if not os.path.exists(path):  # noqa: PTH110
                yield warning(f"charts.{index}.values_files", f"{path} is not on this machine")
        for key, value in chart.namespace_labels.items():
            if (other := labels.setdefault((chart.namespace, key), value)) != value:
                message = (
                    f"an earlier chart gives the namespace {chart.namespace} the label {key}={other}; use "
                    "the same value in both charts"
                )
                yield error(f"charts.{index}.namespace_labels", message)
        if (chart.user or chart.password) and not chart.repository:
            yield warning(f"charts.{index}.user", "ignored without `repository`", Kind.IGNORED)


def check_own_network(config: ClusterConfig) -> Iterator[Problem]:
    """Check that `network.chart` and turning kube-proxy off come with `network.plugin: none`."""
    network = config.network
    if network.chart and network.plugin != "none":
        yield error("network.chart", "needs `plugin: none`")
    elif network.chart and network.chart not in (chart.name for chart in config.charts):
        yield error("network.chart", f"{network.chart} is not the name of an entry of `charts`")
    if not config.services.kubeproxy.enabled and network.plugin != "none":
        message = (
            f"the {network.plugin} plugin needs kube-proxy; to turn kube-proxy off, set `network.plugin: "
            "none` and install a plugin that replaces it"
        )
        yield error("services.kubeproxy.enabled", message)


def _overlap(one: str, other: str) -> bool:
    (first, last), (start, end) = ends_of(one), ends_of(other)
    return first.version == start.version and int(first) <= int(end) and int(start) <= int(last)
