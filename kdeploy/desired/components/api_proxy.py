"""The api-proxy: a load balancer on each node without a control plane, so that it outlives any one API server."""

from dataclasses import replace

from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.desired.components import api_server
from kdeploy.desired.components.declaration import Component, FlagTrial
from kdeploy.desired.inputs import ComponentFiles, NodeInputs
from kdeploy.desired.model import Container, File, Port, Setup
from kdeploy.support.templating import render_for_digest

_SERVERS_DIR = layout.directory(layout.API_SERVERS)
_HAPROXY_CONFIG = f"{_SERVERS_DIR}/haproxy.cfg"


def _container(node: NodeInputs, image: str) -> Container:
    files = ComponentFiles(node, layout.API_PROXY)
    pair = node.record.certificates["api-proxy"]
    files.add("ca.crt", node.cluster.state.trusted_with_root("cluster"))
    files.add("client.pem", pair.cert + pair.key)
    return Container(
        name=layout.API_PROXY,
        image=image,
        command=("/usr/local/sbin/haproxy", "-W", "-db", "-f", _HAPROXY_CONFIG),
        probe=replace(api_server.PROBE, is_proxied=True),
        files=files.all(),
        binds=(files.bind, f"{_SERVERS_DIR}:{_SERVERS_DIR}:ro"),
        outranks_pods=True,
    )


def api_servers(node: NodeInputs) -> Setup:
    """Describe haproxy's list of API servers.

    It is a set-up apart from the container, so that a new list is a reload and drops no connection.
    """
    config = render_for_digest(
        "host/haproxy.cfg.j2",
        servers=node.cluster.by_role[Role.CONTROLPLANE],
        port=layout.API_PORT,
        credentials=layout.directory(layout.API_PROXY),
    )
    return Setup(
        name=layout.API_SERVERS,
        purpose="the api-proxy's list of API servers",
        apply=render_for_digest("host/reload-proxy.sh.j2", container=layout.API_PROXY),
        check="true\n",
        contents=(File(_HAPROXY_CONFIG, config),),
        remedy=f"See `docker logs {layout.API_PROXY}` on the host.",
        follows_nodes=True,
        has_own_phase=True,
    )


COMPONENT = Component(
    name=layout.API_PROXY,
    image="api_proxy",
    container=_container,
    runs_on=lambda _, roles: Role.CONTROLPLANE not in roles,
    ports=lambda _: [Port(layout.API_PORT, "the api-proxy")],
    needs=(layout.API_SERVERS,),
    serves_api=True,
    flag_trial=FlagTrial("-v"),
)
