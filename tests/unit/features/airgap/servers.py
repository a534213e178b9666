"""Small HTTP servers that stand for registries, mirrors, proxies and webhooks."""

import base64
import json
import select
import socket
import ssl
import tempfile
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs

from kdeploy.pki import certificates as pki

DAY = timedelta(days=1)
FORBIDDEN_PAGE = b"<html><head><title>403 Forbidden</title></head><body><h1>Ask your admin</h1></body></html>"


def new_authority():
    return pki.new_authority("test authority", "ecdsa", DAY)


def issue(authority, address):
    return pki.issue(pki.Request("", "test", hosts=(address,)), authority, "ecdsa", DAY)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.client_address[0], self.command, self.path))
        if not (reply := self.server.respond(self)):
            self.close_connection = True
            return
        status, headers, body = reply
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_CONNECT = answer  # noqa: N815

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    def handle_error(self, request, client_address):
        """Clients that distrust the certificate hang up."""


@contextmanager
def serving(address, respond, authority=None):
    """`respond` takes a request and returns (status, headers, body). With an authority, it speaks TLS."""
    with _Server((address, 0), _Handler) as server:
        server.respond, server.requests = respond, []
        server.place = f"{address}:{server.server_port}"
        if authority:
            pair, context = issue(authority, address), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "pair.pem").write_text(pair.cert + pair.key)
                context.load_cert_chain(Path(folder, "pair.pem"))
            server.socket = context.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def forbidden(_):
    return 403, {"Content-Type": "text/html"}, FORBIDDEN_PAGE


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def _pass_on(request, url, context=None):
    headers = {"Accept": ", ".join(request.headers.get_all("Accept") or ["*/*"])}
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    )
    try:
        reply = opener.open(urllib.request.Request(url, headers=headers, method=request.command))
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        kept = ("Content-Type", "Content-Length", "Docker-Content-Digest", "Docker-Distribution-Api-Version")
        return (
            reply.status,
            {name: reply.headers[name] for name in kept if name in reply.headers},
            reply.read(),
        )


def mirror_of(registry, authority_file, prefix, user, password):
    """Serves a registry's images under a path, to one login."""
    context = ssl.create_default_context(cafile=authority_file)

    def respond(request):
        if request.headers.get("Authorization") != basic(user, password):
            return 401, {"WWW-Authenticate": 'Basic realm="mirror"'}, b""
        if request.path != "/v2/" and not request.path.startswith(f"/v2/{prefix}/"):
            return 404, {}, b""
        return _pass_on(request, f"https://{registry}{request.path.replace(f'/{prefix}/', '/', 1)}", context)

    return respond


def once_only(registry, authority_file):
    """Serves each manifest and layer of each of a registry's images once, and refuses it from then on."""
    context, served = ssl.create_default_context(cafile=authority_file), {}

    def respond(request):
        is_content = request.command == "GET" and ("/blobs/" in request.path or "sha256:" in request.path)
        if is_content and served.setdefault(request.path, mine := object()) is not mine:
            respond.refused.append(request.path)
            return forbidden(request)
        return _pass_on(request, f"https://{registry}{request.path}", context)

    respond.refused = []
    return respond


def token_service(token, user, password):
    """Gives the token to one login, which may come in a header or, as containerd first tries, in a form."""

    def respond(request):
        in_form = parse_qs(request.body.decode()).get("password") == [password]
        if not in_form and request.headers.get("Authorization") != basic(user, password):
            return 401, {}, b""
        return 200, {}, json.dumps({"token": token, "access_token": token}).encode()

    return respond


def token_mirror_of(registry, authority_file, realm, token):
    """Serves a registry's images to whoever has the token from `realm`."""
    context = ssl.create_default_context(cafile=authority_file)

    def respond(request):
        if request.headers.get("Authorization") != f"Bearer {token}":
            return 401, {"WWW-Authenticate": f'Bearer realm="{realm}",service="mirror"'}, b""
        return _pass_on(request, f"https://{registry}{request.path}", context)

    return respond


def proxy_to(*addresses):
    """An HTTP proxy that goes nowhere but to these addresses."""

    def respond(request):
        host, _, port = request.path.removeprefix("http://").partition("/")[0].partition(":")
        if host not in addresses:
            return forbidden(request)
        if request.command != "CONNECT":
            return _pass_on(request, request.path)
        with socket.create_connection((host, int(port))) as far, suppress(OSError):
            request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: request.connection, request.connection: far}
            while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)
        return None

    return respond
