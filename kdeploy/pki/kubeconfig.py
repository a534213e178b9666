"""Writes kubeconfigs."""

import base64
from collections.abc import Mapping

from kdeploy.pki.certificates import KeyPair
from kdeploy.support.templating import render


def server_url(host: str, port: int) -> str:
    return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"


def kubeconfig(servers: Mapping[str, str], current: str, authority: str, user: str, pair: KeyPair) -> str:
    """A context for each of `servers` (name to URL), all with one user."""
    return render(
        "kubeconfig.yml.j2",
        servers=servers,
        current=current,
        user=user,
        authority=_encoded(authority),
        cert=_encoded(pair.cert),
        key=_encoded(pair.key),
    )


def _encoded(pem: str) -> str:
    return base64.b64encode(pem.encode()).decode()
