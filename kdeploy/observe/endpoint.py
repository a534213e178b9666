"""Checks that `api_endpoint`, the only address in the kubeconfig, leads to the cluster's API."""

import re
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from kdeploy.clients.cluster import ClusterClients
from kdeploy.config import ClusterConfig, syntax
from kdeploy.desired.layout import API_PORT
from kdeploy.support.errors import KdeployError

_TIMEOUT_SECONDS = 5
REMEDY = (
    f"Configure the load balancer to forward TCP to port {API_PORT} of the control-plane nodes without "
    "terminating TLS, or correct `api_endpoint`."
)


@dataclass(frozen=True)
class EndpointFault:
    """Why `api_endpoint` cannot be used from this machine."""

    message: str
    is_only_here: bool
    """The hosts reach it, so the fault lies on the way from this machine."""


def endpoint_fault(config: ClusterConfig, clients: ClusterClients, authority: str) -> EndpointFault | None:
    """Return what is wrong with `api_endpoint`, or None if it works or is not set.

    `authority` is the cluster's CA certificate.
    """
    if not (
        config.api_endpoint and (cause := _local_request_failure(str(config.api_endpoint_url), authority))
    ):
        return None
    host, port = syntax.split_port(config.api_endpoint)
    if clients.api_nodes and _is_reachable_from_node(clients, clients.api_nodes[0], host, port or API_PORT):
        message = (
            f"the hosts reach `api_endpoint` {config.api_endpoint}, but kubectl on this machine will not "
            f"reach it: {cause}"
        )
        return EndpointFault(message, is_only_here=True)
    return EndpointFault(f"`api_endpoint` {config.api_endpoint} does not lead to the API: {cause}", False)


def _local_request_failure(url: str, authority: str) -> str | None:
    """Request the URL from this machine, and return why that failed, or None.

    Like kubectl, this uses a proxy if one is set. The certificate shows whether this cluster's server
    answers.
    """
    import requests

    with TemporaryDirectory() as folder:
        Path(folder, "ca.crt").write_text(authority)
        try:
            requests.get(
                f"{url}/livez",
                verify=str(Path(folder, "ca.crt")),
                timeout=_TIMEOUT_SECONDS,
                allow_redirects=False,
            )
        except requests.exceptions.SSLError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                return "the server at that address does not have this cluster's certificate for that name"
            return "the server at that address does not complete a TLS handshake"
        except requests.Timeout:
            return f"no answer within {_TIMEOUT_SECONDS} s"
        except requests.RequestException as error:
            found = re.search(r"\[Errno -?\d+\] ([\w ]+)", str(error))
            return found[1].lower() if found else "the connection failed"
    return None


def _is_reachable_from_node(clients: ClusterClients, node: str, host: str, port: int) -> bool:
    """Return whether the API answers at `host` and `port` when it is asked from `node`."""
    try:
        clients.api_at(node, host, port).request("GET", "/livez", timeout=_TIMEOUT_SECONDS)
    except KdeployError:
        return False
    return True
