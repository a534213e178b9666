"""Asks the API server which running pods the restricted Pod Security level would not admit."""

import re
from collections.abc import Iterator

from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.desired.components.api_server import POD_SECURITY_EXEMPT

_LEVEL = "pod-security.kubernetes.io/enforce"
_WARNING = re.compile(r'299 - "((?:[^"\\]|\\.)*)"')


def violations(api: KubernetesClient) -> Iterator[str]:
    """Yield the pods that the restricted level would not admit, as a dry run of each namespace's label reports them."""
    for namespace in api.metadata("/api/v1/namespaces"):
        name = namespace["name"]
        if name not in POD_SECURITY_EXEMPT and _LEVEL not in namespace.get("labels", {}):
            label = {"metadata": {"labels": {_LEVEL: "restricted"}}}
            reply = api.request(
                "PATCH", f"/api/v1/namespaces/{name}?dryRun=All", label, "application/merge-patch+json"
            )
            # The first only says that there are some.
            for warning in _WARNING.findall(reply.headers.get("warning", ""))[1:]:
                yield f"{name}/{warning}"
