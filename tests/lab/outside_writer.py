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


@contextmanager
def writing(lab, servers):
    """Keeps to the kubeconfig as it is at the start. Fails if an acknowledged write is lost."""
    context, addresses = _identity(lab), [lab.address(name) for name in servers]
    acknowledged, unanswered, done = [], [], threading.Event()

    def write():
        for number in count():
            names = ((address, f"write-{number}-{address}") for address in addresses)
            name = next((name for address, name in names if _accepted(context, address, name)), None)
            (acknowledged if name else unanswered).append(name)
            if done.wait(0.5):
                return

    thread = threading.Thread(target=write)
    thread.start()
    try:
        yield
        so_far = len(acknowledged)
        eventually(lambda: len(acknowledged) > so_far, "a write after the change", 30)
    finally:
        done.set()
        thread.join()
    print(f"writes: {len(acknowledged)} acknowledged, {len(unanswered)} that no server took")
    stored = lab.kubectl_json("get", "secrets", "-l", "write")["items"]
    assert set(acknowledged) <= {base64.b64decode(item["data"]["name"]).decode() for item in stored}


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
