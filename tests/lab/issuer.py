"""An OpenID Connect provider that serves its keys, and signs whatever a test asks for."""

import base64
import json
import ssl
import threading
import time
from contextlib import contextmanager
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from kdeploy.pki import certificates as pki


def _encoded(content):
    return base64.urlsafe_b64encode(content).decode().rstrip("=")


class Issuer:
    def __init__(self, url, authority):
        self.url, self.authority, self._key = url, authority, rsa.generate_private_key(65537, 2048)

    def documents(self):
        modulus = _encoded(self._key.public_key().public_numbers().n.to_bytes(256))
        return {
            "/.well-known/openid-configuration": {"issuer": self.url, "jwks_uri": f"{self.url}/keys"},
            "/keys": {"keys": [{"kty": "RSA", "alg": "RS256", "use": "sig", "n": modulus, "e": "AQAB"}]},
        }

    def token(self, **claims):
        claims = {"iss": self.url, "aud": "kubernetes", "sub": "7", "exp": int(time.time()) + 3600} | claims
        body = ".".join(_encoded(json.dumps(part).encode()) for part in ({"alg": "RS256"}, claims))
        return f"{body}.{_encoded(self._key.sign(body.encode(), padding.PKCS1v15(), hashes.SHA256()))}"


@contextmanager
def serving(address, folder):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(issuer.documents()[self.path]).encode())

        def log_message(self, *_):
            pass

    day = timedelta(days=1)
    authority = pki.new_authority("issuer", "ecdsa", day)
    pair = pki.issue(pki.Request("issuer", "issuer", hosts=(address,)), authority, "ecdsa", day)
    (folder / "issuer.pem").write_text(pair.cert + pair.key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "issuer.pem")
    with ThreadingHTTPServer((address, 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        issuer = Issuer(f"https://{address}:{server.server_port}", authority.cert)
        threading.Thread(target=server.serve_forever).start()
        try:
            yield issuer
        finally:
            server.shutdown()
