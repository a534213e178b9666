"""kube-proxy, and the api-proxy that lets a node outlive any one API server."""

from kdeploy.config import Role
from kdeploy.desired import api_server, layout
from kdeploy.desired.inputs import ComponentFiles, NodeInputs, port_of, with_extra_binds
from kdeploy.desired.model import Container, File, Probe, Setup
from kdeploy.templating import render

_SERVERS_DIR = layout.directory(layout.API_SERVERS)
_HAPROXY_CONFIG = f"{_SERVERS_DIR}/haproxy.cfg"


def kube_proxy(node: NodeInputs) -> Container:
    service = node.config.services.kubeproxy
    files = ComponentFiles(node, layout.KUBE_PROXY)
    flags = {
        "kubeconfig": files.kubeconfig("kube-proxy"),
        "hostname-override": node.record.name,
        "bind-address": node.record.ip,
        "cluster-cidr": node.config.services.kube_controller.cluster_cidr,
        "healthz-bind-address": "127.0.0.1",
    }
    if node.cluster.version.minor >= 37:  # it warns that its default will change
        flags["proxy-mode"] = "iptables"
    binds = (files.bind, "/lib/modules:/lib/modules:ro", "/run/xtables.lock:/run/xtables.lock")
    return Container(
        name=layout.KUBE_PROXY,
        image=node.cluster.images["kube_proxy"],
        command=("/usr/local/bin/kube-proxy", *files.arguments(flags, service)),
        probe=Probe(port_of(service, "healthz-bind-address", 10256), "/healthz"),
        files=files.all(),
        binds=with_extra_binds(binds, service),
        env=service.extra_env,
        privileged=True,
    )


def api_proxy(node: NodeInputs) -> Container:
    files = ComponentFiles(node, layout.API_PROXY)
    pair = node.record.certificates["api-proxy"]
    files.authority()
    files.add("client.pem", pair.cert + pair.key)
    return Container(
        name=layout.API_PROXY,
        image=node.cluster.images["api_proxy"],
        command=("/usr/local/sbin/haproxy", "-W", "-db", "-f", _HAPROXY_CONFIG),
        probe=api_server.PROBE,
        files=files.all(),
        binds=(files.bind, f"{_SERVERS_DIR}:{_SERVERS_DIR}:ro"),
        outranks_pods=True,
    )


def api_servers(node: NodeInputs) -> Setup:
    """Apart from the container, so that a new list is a reload and drops no connection."""
    config = render(
        "host/haproxy.cfg.j2",
        servers=node.cluster.by_role[Role.CONTROLPLANE],
        port=layout.API_PORT,
        credentials=layout.directory(layout.API_PROXY),
    )
    return Setup(
        name=layout.API_SERVERS,
        purpose="the api-proxy's list of API servers",
        apply=render("host/reload-proxy.sh.j2", container=layout.API_PROXY),
        check="true\n",
        contents=(File(_HAPROXY_CONFIG, config),),
        remedy=f"See `docker logs {layout.API_PROXY}` on the host.",
    )
