"""The Kubernetes API, through whichever API server answers."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote

from kdeploy.clients.https import HttpClient, Response
from kdeploy.errors import KdeployError, TransientError

Json = dict[str, Any]
FIELD_MANAGER = "kdeploy"


class ApiError(KdeployError):
    default_code = "api"

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"the API server answered {status}: {message}")
        self.status = status


class KubernetesClient:
    def __init__(self, servers: Mapping[str, HttpClient], timeout: float = 30) -> None:
        self._servers = list(servers.items())
        self._timeout = timeout
        self._resources: dict[str, dict[str, Json]] = {}
        self.server_time = datetime.now(UTC)
        """The API server's clock at its latest reply. Leases are judged by this, not by the operator's."""

    def request(
        self, method: str, path: str, body: Json | None = None, content_type: str = "application/json"
    ) -> Response:
        """Returns any reply but a 5xx, for which the next server is tried."""
        payload = None if body is None else json.dumps(body).encode()
        failure = TransientError("no control-plane host answers")
        for name, client in (servers := self._servers):
            try:
                response = client.request(
                    method, path, body=payload, headers={"Content-Type": content_type}, timeout=self._timeout
                )
            except TransientError as error:
                failure = TransientError(f"the API server on {name} does not answer: {error.message}")
                continue
            if response.status >= 500:
                failure = TransientError(
                    f"the API server on {name} answered {response.status}: {reason(response)}"
                )
                continue
            if name != servers[0][0]:
                self._servers = sorted(servers, key=lambda server: server[0] != name)
            if date := response.headers.get("date"):
                self.server_time = parsedate_to_datetime(date)
            return response
        raise failure

    def get(self, path: str) -> Json | None:
        response = self.request("GET", path)
        return None if response.status == 404 else _checked(response)

    def items(self, path: str) -> list[Json]:
        items: list[Json] = _checked(self.request("GET", path)).get("items") or []
        return items

    def create(self, path: str, body: Json) -> Json:
        return _checked(self.request("POST", f"{path}?fieldManager={FIELD_MANAGER}", body))

    def patch(self, path: str, patch: Json) -> Json:
        path = f"{path}?fieldManager={FIELD_MANAGER}"
        return _checked(self.request("PATCH", path, patch, "application/merge-patch+json"))

    def delete(self, path: str, options: Json | None = None) -> None:
        response = self.request("DELETE", path, options)
        if response.status != 404:
            _checked(response)

    def apply(self, body: Json, *, dry_run: bool = False) -> Json:
        """Server-side apply."""
        path = f"{self.path_of(body)}?fieldManager={FIELD_MANAGER}&force=true" + (
            "&dryRun=All" if dry_run else ""
        )
        return _checked(self.request("PATCH", path, body, "application/apply-patch+yaml"))

    def path_of(self, body: Json) -> str:
        version, kind, metadata = body["apiVersion"], body["kind"], body["metadata"]
        base = f"/apis/{version}" if "/" in version else f"/api/{version}"
        if kind not in self._resources.get(version, {}):
            listed = (self.get(base) or {}).get("resources", [])
            self._resources[version] = {entry["kind"]: entry for entry in listed if "/" not in entry["name"]}
        if not (resource := self._resources[version].get(kind)):
            raise ApiError(404, f"it serves no {kind} in {version}")
        namespace = (
            f"/namespaces/{quote(metadata.get('namespace') or 'default')}" if resource["namespaced"] else ""
        )
        return f"{base}{namespace}/{resource['name']}/{quote(metadata['name'], safe='')}"


def reason(response: Response) -> str:
    try:
        return str(response.json()["message"])
    except (ValueError, KeyError, TypeError):
        return response.text.strip()[:300]


def _checked(response: Response) -> Json:
    if response.status in (409, 429):
        raise TransientError(f"the API server answered {response.status}: {reason(response)}")
    if response.status >= 300:
        raise ApiError(response.status, reason(response))
    document: Json = response.json()
    return document
