"""A client outside the cluster, which writes Secrets through whichever API server answers."""

import base64
import http.client
import json
import ssl
import threading
from contextlib import closing, contextmanager, suppress
from itertools import count

from ruamel.yaml import YAML

from tests.lab.harness import eventually

SECRETS = "/api/v1/namespaces/default/secrets"


class Writer:
    def __init__(self, lab, servers, follow):
        self._lab, self._addresses, self._follow = lab, [lab.address(name) for name in servers], follow
        self.acknowledged, self.unanswered = [], 0
        self.done, self._turn = threading.Event(), threading.Lock()

    @contextmanager
    def paused(self):
        with self._turn:
            yield

    def write(self):
        context = _identity(self._lab)
        for number in count():
            with self._turn:
                names = ((address, f"write-{number}-{address}") for address in self._addresses)
                name = next((name for address, name in names if _accepted(context, address, name)), None)
            if name:
                self.acknowledged.append(name)
            else:
                self.unanswered += 1
                context = _identity(self._lab) if self._follow else context
            if self.done.wait(0.5):
                return


@contextmanager
def writing(lab, servers, follow=False):
    """Fails if an acknowledged write is lost. Unless it is to `follow` the kubeconfig, it keeps to the first."""
    writer = Writer(lab, servers, follow)
    thread = threading.Thread(target=writer.write)
    thread.start()
    try:
        yield writer
        so_far = len(writer.acknowledged)
        eventually(lambda: len(writer.acknowledged) > so_far, "a write after the change", 30)
    finally:
        writer.done.set()
        thread.join()
    print(f"writes: {len(writer.acknowledged)} acknowledged, {writer.unanswered} that no server took")
    stored = lab.kubectl_json("get", "secrets", "-l", "write")["items"]
    assert set(writer.acknowledged) <= {base64.b64decode(item["data"]["name"]).decode() for item in stored}


def _identity(lab):
    kubeconfig, pem = YAML().load(lab.kubeconfig_path), lab.directory / "writer.pem"
    cluster, user = kubeconfig["clusters"][0]["cluster"], kubeconfig["users"][0]["user"]
    parts = (base64.b64decode(user[f"client-{part}-data"]) for part in ("certificate", "key"))
    pem.write_bytes(b"\n".join(parts))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
    context.load_cert_chain(pem)
    return context


def _accepted(context, address, name):
    body = json.dumps({"metadata": {"name": name, "labels": {"write": "yes"}}, "stringData": {"name": name}})
    connection = http.client.HTTPSConnection(address, 6443, timeout=3, context=context)
    with closing(connection), suppress(OSError, http.client.HTTPException):
        connection.request("POST", SECRETS, body, {"Content-Type": "application/json"})
        return connection.getresponse().status == 201
    return False
