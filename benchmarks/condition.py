"""The end condition of both tools: the nodes are Ready and the default ServiceAccount exists."""

import base64
import json
import ssl
import tempfile
import time
from collections.abc import Collection
from http.client import HTTPException, HTTPSConnection
from pathlib import Path

from ruamel.yaml import YAML

from kdeploy import KdeployError

PATIENCE = 120


def wait_until_usable(address: str, kubeconfig: str, nodes: Collection[str]) -> None:
    """Asks over one connection: starting kubectl ten times a second would take a core from the cluster."""
    connection = HTTPSConnection(address, 6443, timeout=10, context=_identity(kubeconfig))
    deadline = time.monotonic() + PATIENCE
    while problem := _problem(connection, nodes):
        if time.monotonic() > deadline:
            raise KdeployError(f"the cluster is not usable after {PATIENCE} s: {problem}")
        time.sleep(0.1)
    connection.close()


def _problem(connection: HTTPSConnection, nodes: Collection[str]) -> str | None:
    def get(path: str) -> bytes:
        connection.request("GET", path)
        response = connection.getresponse()
        if response.status != 200:
            raise HTTPException(f"{path} answered {response.status}")
        return response.read()

    try:
        ready = {
            node["metadata"]["name"]
            for node in json.loads(get("/api/v1/nodes"))["items"]
            for condition in node["status"].get("conditions", ())
            if (condition["type"], condition["status"]) == ("Ready", "True")
        }
        if waiting := sorted(set(nodes) - ready):
            return f"not Ready: {', '.join(waiting)}"
        get("/api/v1/namespaces/default/serviceaccounts/default")
    except (OSError, HTTPException) as error:
        connection.close()
        return str(error) or type(error).__name__
    return None


def _identity(kubeconfig: str) -> ssl.SSLContext:
    document = YAML(typ="safe").load(kubeconfig)
    cluster, user = document["clusters"][0]["cluster"], document["users"][0]["user"]
    context = ssl.create_default_context(
        cadata=base64.b64decode(cluster["certificate-authority-data"]).decode()
    )
    with tempfile.TemporaryDirectory() as directory:
        pair = Path(directory, "pair.pem")
        pair.write_bytes(
            b"\n".join(base64.b64decode(user[f"client-{k}-data"]) for k in ("certificate", "key"))
        )
        context.load_cert_chain(pair)
    return context
