"""What answers on a host's ports. A component is healthy as soon as its container has started."""

import ssl
import tempfile
from functools import cache, partial
from pathlib import Path

from benchmarks.fleet.api import Api
from benchmarks.fleet.protocol import HttpServer, HttpsServer, Program, Reply, Request, Send
from benchmarks.fleet.world import Host, World
from kdeploy.desired import layout

SERVED = (
    (layout.ETCD, layout.ETCD_PORT),
    (layout.ETCD, 2380),
    (layout.API_SERVER, layout.API_PORT),
    (layout.API_PROXY, layout.API_PORT),
    (layout.CONTROLLER_MANAGER, 10257),
    (layout.SCHEDULER, 10259),
    (layout.KUBELET, 10248),
    (layout.KUBELET, 10250),
    (layout.KUBE_PROXY, 10256),
)


class Services:
    def __init__(self, world: World) -> None:
        self._world, self._api = world, Api(world)

    def connect(self, host: Host, port: int, send: Send) -> Program | None:
        """Connect to a port on a host. Return None if nothing listens there."""
        name = next((name for name, number in SERVED if number == port and host.runs(name)), None)
        if name is None:
            return None
        answer = partial(self._answer, host, name)
        if name in (layout.KUBELET, layout.KUBE_PROXY):
            return HttpServer(answer, send)
        if name == layout.API_PROXY:
            name = layout.API_SERVER
            if not (servers := [other for other in self._world.control_plane if other.runs(name)]):
                return None
            host = servers[0]
        flags = (
            ("cert-file", "key-file") if name == layout.ETCD else ("tls-cert-file", "tls-private-key-file")
        )
        pem = b"".join(host.files[host.containers[name].flag(flag)].content for flag in flags)
        authority = host.containers[name].flag("trusted-ca-file" if name == layout.ETCD else "client-ca-file")
        return HttpsServer(_context(pem, host.files[authority].content), answer, send)

    def _answer(self, host: Host, name: str, request: Request) -> Reply:
        self._world.tally.count_request(host)
        if name == layout.ETCD:
            return self._etcd(host, request)
        if request.path == ("/readyz" if name in (layout.API_SERVER, layout.API_PROXY) else "/healthz"):
            return 200, "ok"
        if name == layout.API_SERVER and request.path == "/version":
            return 200, {"gitVersion": host.containers[name].config["Image"].rpartition(":")[2]}
        if name == layout.API_SERVER:
            return self._api.answer(request)
        raise request.unknown(name)

    def _etcd(self, host: Host, request: Request) -> Reply:
        members = [other for other in self._world.control_plane if other.runs(layout.ETCD)]
        header = {"cluster_id": "1", "member_id": str(host.number)}
        match request.path:
            case "/health":
                return (
                    (200, "{}") if 2 * len(members) > len(self._world.control_plane) else (503, "no quorum")
                )
            case "/version":
                version = host.containers[layout.ETCD].config["Image"].rpartition(":")[2].removeprefix("v")
                return 200, {"etcdserver": version, "etcdcluster": version}
            case "/v3/maintenance/status":
                return 200, {"header": header, "leader": str(members[0].number)}
            case "/v3/cluster/member/list":
                entries = [
                    {
                        "ID": str(member.number),
                        "name": member.containers[layout.ETCD].flag("name"),
                        "peerURLs": [member.containers[layout.ETCD].flag("initial-advertise-peer-urls")],
                    }
                    for member in members
                ]
                return 200, {"header": header, "members": entries}
        raise request.unknown("etcd")


@cache
def _context(pem: bytes, authority: bytes) -> ssl.SSLContext:
    """Return a TLS server context with the certificate that kdeploy installed. It requires a client's too."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(cadata=authority.decode())
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "server.pem").write_bytes(pem)
        context.load_cert_chain(Path(directory, "server.pem"))
    return context
