"""The kube-proxy container."""

from kdeploy.config import ClusterConfig
from kdeploy.desired import layout
from kdeploy.desired.components.declaration import API, Component, FlagTrial, scrapers
from kdeploy.desired.inputs import ComponentFiles, NodeInputs, port_of, with_extra_binds
from kdeploy.desired.model import Container, PodTest, Port, Probe
from kdeploy.support.templating import render_for_digest

PROGRAM = "/usr/local/bin/kube-proxy"


def _container(node: NodeInputs, image: str) -> Container:
    service = node.config.services.kubeproxy
    files = ComponentFiles(node, layout.KUBE_PROXY)
    flags = {
        "kubeconfig": files.kubeconfig("kube-proxy"),
        "hostname-override": node.record.name,
        "bind-address": node.record.ip,
        "cluster-cidr": node.config.services.kube_controller.cluster_cidr,
        "healthz-bind-address": "127.0.0.1",
    }
    if node.config.monitoring.control_plane:
        flags["metrics-bind-address"] = f"{node.record.ip}:10249"
    if node.cluster.version.minor >= 37:  # it warns that its default will change
        flags["proxy-mode"] = "iptables"
    if _needs_strict_arp(node.config):
        flags["ipvs-strict-arp"] = "true"
    backend = node.facts.iptables_backend
    other = "legacy" if backend == "nft" else "nft"
    start = files.add(
        "start.sh", render_for_digest("host/kube-proxy-start.sh.j2", backend=backend, other=other)
    )
    binds = (files.bind, "/lib/modules:/lib/modules:ro", "/run/xtables.lock:/run/xtables.lock")
    return Container(
        name=layout.KUBE_PROXY,
        image=image,
        command=("/bin/sh", start, PROGRAM, *files.arguments(flags, service)),
        probe=Probe(port_of(service, "healthz-bind-address", layout.KUBE_PROXY_HEALTH_PORT), "/healthz"),
        files=files.all(),
        binds=with_extra_binds(binds, service),
        env=service.extra_env,
        privileged=True,
        writes_service_rules=_uses_iptables(node.config),
    )


def _uses_iptables(config: ClusterConfig) -> bool:
    """Whether kube-proxy is known to write iptables rules. It does so with IPVS too."""
    arguments = config.services.kubeproxy.extra_args
    return "config" not in arguments and arguments.get("proxy-mode", "iptables") in ("iptables", "ipvs")


def _needs_strict_arp(config: ClusterConfig) -> bool:
    """Whether IPVS meets MetalLB. Without strict ARP, every node would answer for every Service's address."""
    has_metallb = bool(config.load_balancer) or any("metallb" in chart.chart for chart in config.charts)
    return has_metallb and config.services.kubeproxy.extra_args.get("proxy-mode") == "ipvs"


def _ports(config: ClusterConfig) -> list[Port]:
    service = config.services.kubeproxy
    return [
        Port(port_of(service, "metrics-bind-address", 10249), "kube-proxy's metrics", scrapers(config)),
        Port(port_of(service, "healthz-bind-address", layout.KUBE_PROXY_HEALTH_PORT), "kube-proxy's health"),
    ]


COMPONENT = Component(
    name=layout.KUBE_PROXY,
    image="kube_proxy",
    container=_container,
    runs_on=lambda config, _: config.services.kubeproxy.enabled,
    ports=_ports,
    needs=(layout.HOST_SETTINGS, API),
    service="kubeproxy",
    # Asked to write its settings, it fills in fewer defaults.
    flag_trial=FlagTrial("--write-config-to=/dev/null", PROGRAM, far_enough="failed validate"),
    pod_trial=PodTest("`services.kubeproxy`", needs_new_service=True),
)
