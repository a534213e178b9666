import json
import ssl
import subprocess
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from kdeploy.clients.https import HttpClient, TlsIdentity
from kdeploy.support.errors import TransientError
from kdeploy.support.parallel import each
from tests.unit.clients.ssh.sshd import free_port


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    served = 0

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.served += 1
        if self.path == "/hang":
            self.rfile.read()
        if self.path in ("/hang", "/hang-up") or (self.path == "/stale" and self.served > 1):
            self.close_connection = True
            return
        reply = json.dumps({"size": len(body), "token": self.headers["X-Token"]}).encode()
        self.close_connection = self.path == "/short"
        self.send_response_only(201)
        self.send_header("Content-Length", str(len(reply) + self.close_connection))
        self.end_headers()
        self.wfile.write(reply)


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    """Authorities like RKE's: RSA, serial 0, no key identifiers."""
    directory = tmp_path_factory.mktemp("pki")
    (directory / "config").write_text("[req]\ndistinguished_name=dn\n[dn]\n")

    def issue(name, *options):
        command = ["openssl", "req", "-config", "config", "-x509", "-newkey", "rsa:2048", "-nodes"]
        command += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem", *options]
        command += ["-addext", "subjectKeyIdentifier=none", "-addext", "authorityKeyIdentifier=none"]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)

    for authority in ("ca", "foreign"):
        issue(authority, "-set_serial", "0", "-addext", "basicConstraints=critical,CA:TRUE")
    issue("leaf", "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1,DNS:api")
    return directory


def identity(pki, authority="ca", client="leaf"):
    pair = [(pki / f"{client}.{suffix}").read_text() if client else None for suffix in ("pem", "key")]
    return TlsIdentity((pki / f"{authority}.pem").read_text(), *pair)


@pytest.fixture
def server(serve, pki):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pki / "leaf.pem", pki / "leaf.key")
    context.load_verify_locations(pki / "ca.pem")
    context.verify_mode = ssl.CERT_REQUIRED

    def handle(client):
        try:
            with context.wrap_socket(client.dup(), server_side=True) as secured:
                Handler(secured, ("", 0), None)
        except ssl.SSLError:
            client.recv(65536)  # closing with unread data would reset the connection and lose the alert

    return serve(handle)


def test_concurrent_requests_with_a_client_certificate(either_way, server, pki, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{free_port()}")
    client = HttpClient(either_way, "127.0.0.1", server.port, identity(pki))

    def post(n):
        return client.request("POST", "/", body=bytes(n * 20000), headers={"X-Token": str(n)}, timeout=30)

    responses = each(post, range(24), limit=4)
    assert [(r.status, r.json()) for r in responses] == [
        (201, {"size": n * 20000, "token": str(n)}) for n in range(24)
    ]
    assert responses[0].headers["content-length"] == str(len(responses[0].text))
    assert len(server.accepted) == 24 if either_way.relaying else len(server.accepted) <= 4


@pytest.mark.parametrize(("is_one_of_many", "connections"), [(False, 1), (True, 3)])
def test_one_of_many_hosts_keeps_no_idle_connection(sshd, pool, server, pki, is_one_of_many, connections):
    connection = pool.connection(sshd.target())
    connection.is_one_of_many = is_one_of_many
    client = HttpClient(connection, "127.0.0.1", server.port, identity(pki))
    assert [client.request("POST", "/", timeout=20).status for _ in range(3)] == [201] * 3
    assert len(server.accepted) == connections


def test_a_stale_connection_is_replaced_unnoticed(sshd, pool, server, pki):
    client = HttpClient(pool.connection(sshd.target()), "127.0.0.1", server.port, identity(pki), "api")
    assert [client.request("POST", "/stale", timeout=20).status for _ in range(2)] == [201, 201]
    assert len(server.accepted) == 2


def test_plain_http(sshd, pool, serve):
    port = serve(lambda client: Handler(client, ("", 0), None)).port
    client = HttpClient(pool.connection(sshd.target()), "127.0.0.1", port, None)
    assert client.request("POST", "/", body=b"abc", timeout=20).json()["size"] == 3


@pytest.mark.parametrize(
    ("tls", "name", "path", "code", "words"),
    [
        ({"authority": "foreign"}, None, "/", "tls", "not trusted"),
        ({}, "elsewhere", "/", "tls", "mismatch"),
        ({"client": None}, None, "/", "tls", "certificate required"),
        ({"client": "foreign"}, None, "/", "tls", "unknown ca"),
        ({}, None, "/hang", "timeout", "within 0.5 s"),
        ({}, None, "/hang-up", "connection_closed", "closed"),
        ({}, None, "/short", "connection_closed", "closed"),
    ],
)
def test_failures_name_their_cause(sshd, pool, server, pki, tls, name, path, code, words):
    client = HttpClient(pool.connection(sshd.target()), "127.0.0.1", server.port, identity(pki, **tls), name)
    with pytest.raises(TransientError, match=words) as caught:
        client.request("POST", path, timeout=0.5 if path == "/hang" else 20)
    assert (caught.value.code, caught.value.node) == (code, "n1")


def test_only_an_encrypted_key_reaches_the_disk_and_only_once(pki, monkeypatch):
    loaded, load = [], ssl.SSLContext.load_cert_chain

    def spy(context, path, password):
        loaded.append((path, Path(path).read_text()))
        load(context, path, password=password)

    monkeypatch.setattr(ssl.SSLContext, "load_cert_chain", spy)
    assert identity(pki, "foreign", "ca").context is identity(pki, "foreign", "ca").context
    [(path, text)] = loaded
    assert text.count("PRIVATE KEY") == text.count("ENCRYPTED PRIVATE KEY") == 2
    assert not path.exists()
    assert not identity(pki).context.verify_flags & ssl.VERIFY_X509_STRICT
