"""Writes kubeconfigs."""

import base64
from collections.abc import Mapping

from kdeploy.pki.certificates import KeyPair, split
from kdeploy.support.templating import render

# The name of the extension that marks a kubeconfig as kdeploy's. kubectl keeps those, and drops comments.
MARK = "kdeploy.io"


def server_url(host: str, port: int) -> str:
    """Return an API server's URL, with brackets around an IPv6 address."""
    return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"


def kubeconfig(
    servers: Mapping[str, str],
    current: str,
    authority: str,
    user: str,
    pair: KeyPair,
    cluster_id: str | None = None,
    alias: str | None = None,
) -> str:
    """Render a kubeconfig with one user, and a context for each of `servers` (name to URL).

    `authority` is the CA certificate, and `current` names the context to use. `cluster_id` goes into the mark.
    `alias` is a second name for the current context.
    """
    return render(
        "kubeconfig.yml.j2",
        servers=servers,
        contexts={name: name for name in servers} | ({alias: current} if alias else {}),
        current=current,
        user=user,
        mark=MARK,
        cluster_id=cluster_id,
        authority=_to_base64(authority),
        cert=_to_base64(pair.cert),
        key=_to_base64(pair.key),
    )


def authorities_in(data: str) -> list[str]:
    """Return the certificates in a kubeconfig's `certificate-authority-data`, or none if it is malformed."""
    try:
        return split(base64.b64decode(data).decode())
    except ValueError:
        return []


def _to_base64(pem: str) -> str:
    return base64.b64encode(pem.encode()).decode()
