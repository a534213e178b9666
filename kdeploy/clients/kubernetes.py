"""The Kubernetes API, through whichever API server answers."""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote

from kdeploy.clients.https import HttpClient, Response
from kdeploy.desired.objects.builtin_kinds import IS_NAMESPACED
from kdeploy.desired.objects.kinds import AT_ONCE, plural
from kdeploy.model.objects import Ref
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError, TransientError

Json = dict[str, Any]
FIELD_MANAGER = "kdeploy"
_LIST_ITEMS_PER_GET = 16

_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
# An apply that does not fit the kind's schema gets a 500, though no other server or later try would take it.
BAD_APPLY = "failed to create typed patch object"
# Asks for every group's kinds in one reply.
DISCOVERY = ",".join(
    [
        *(
            f"application/json;g=apidiscovery.k8s.io;v={v};as=APIGroupDiscoveryList"
            for v in ("v2", "v2beta1")
        ),
        "application/json",
    ]
)


class ApiError(KdeployError):
    """The API server answered with an error status."""

    default_code = "api"

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"the API server answered {status}: {message}")
        self.status = status


class UnknownKindError(ApiError):
    """The API server does not serve this kind in this API version."""


@dataclass(frozen=True)
class Resource:
    """Where the API serves one kind of object."""

    version: str
    plural: str
    namespaced: bool

    def path(self, namespace: str | None = None) -> str:
        """Return the collection's path, within `namespace` if one is given and the kind is namespaced."""
        inside = f"/namespaces/{quote(namespace, safe='')}" if namespace and self.namespaced else ""
        return f"{_api_version_path(self.version)}{inside}/{self.plural}"


class KubernetesClient:
    """Calls the Kubernetes API, and fails over from one API server to the next."""

    def __init__(self, servers: Mapping[str, HttpClient], timeout: float = 30) -> None:
        self._servers = list(servers.items())
        self._timeout = timeout
        # Knowing these saves every run a dozen discovery requests.
        self._resources = {
            (version, kind): Resource(version, plural(kind), namespaced)
            for (version, kind), namespaced in IS_NAMESPACED.items()
        }
        self.server_time = datetime.now(UTC)
        """The API server's clock at its latest reply. Leases are judged by this, not by the operator's."""

    def request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        content_type: str = "application/json",
        accept: str = "application/json, */*",
    ) -> Response:
        """Send a request, and return the first reply that is not a 5xx.

        The servers are tried in turn, starting with the one that answered last. Raises TransientError if all
        fail.
        """
        payload = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": content_type, "Accept": accept}
        failure = TransientError("no control-plane host answers")
        for name, client in (servers := self._servers):
            try:
                response = client.request(method, path, body=payload, headers=headers, timeout=self._timeout)
            except TransientError as error:
                failure = TransientError(f"the API server on {name} does not answer: {error.message}")
                continue
            if response.status >= 500 and BAD_APPLY not in reason(response):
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
        """Return the object at a path, or None if it does not exist."""
        response = self.request("GET", path)
        return None if response.status == 404 else _parse_or_raise(response)

    def items(self, path: str) -> list[Json]:
        """Return the objects of a collection."""
        items: list[Json] = _parse_or_raise(self.request("GET", path)).get("items") or []
        return items

    def slim_items(self, path: str) -> list[Json]:
        """List Nodes or Leases without their managed fields and image lists.

        Those are dropped during parsing, or a long list would set kdeploy's peak memory.
        """
        items: list[Json] = _parse_or_raise(self.request("GET", path), _drop_large_fields).get("items") or []
        return items

    def named(self, path: str, names: Collection[str], among: int) -> dict[str, Json]:
        """Return the Nodes or Leases with these names that exist, by name.

        `among` is about how many there are in all. A few out of many are fetched one by one instead of
        listed.
        """
        if len(names) * _LIST_ITEMS_PER_GET >= among:
            found: list[Json | None] = [*self.slim_items(path)]
        else:
            found = parallel.each(lambda name: self.get(f"{path}/{name}"), names)
        return {
            item["metadata"]["name"]: item for item in found if item and item["metadata"]["name"] in names
        }

    def metadata(self, path: str) -> list[Json]:
        """Return only the metadata of a collection's objects."""
        listed = _parse_or_raise(self.request("GET", path, accept=_METADATA_ONLY))
        return [item["metadata"] for item in listed.get("items") or ()]

    def text(self, path: str) -> str | None:
        """Return a plain-text reply, such as a log, or None unless the status is 200."""
        response = self.request("GET", path)
        return response.text if response.status == 200 else None

    @property
    def preferred_server(self) -> HttpClient:
        """The API server that answered last."""
        return self._servers[0][1]

    def create(self, path: str, body: Json) -> Json:
        """Create an object in the collection at `path`, and return it."""
        return _parse_or_raise(self.request("POST", f"{path}?fieldManager={FIELD_MANAGER}", body))

    def patch(self, path: str, patch: Json, *, manager: str = FIELD_MANAGER) -> Json:
        """Send a JSON merge patch, and return the changed object."""
        path = f"{path}?fieldManager={manager}"
        return _parse_or_raise(self.request("PATCH", path, patch, "application/merge-patch+json"))

    def delete(self, path: str, options: Json | None = None) -> None:
        """Delete an object. One that is already gone is no error."""
        response = self.request("DELETE", path, options)
        if response.status != 404:
            _parse_or_raise(response)

    def apply(self, body: Json, *, dry_run: bool = False, manager: str = FIELD_MANAGER) -> Json:
        """Apply an object by server-side apply, taking over any conflicting fields, and return the result."""
        path = f"{self.path_of(body)}?fieldManager={manager}&force=true{'&dryRun=All' if dry_run else ''}"
        return _parse_or_raise(self.request("PATCH", path, body, "application/apply-patch+yaml"))

    def live(self, ref: Ref) -> Json | None:
        """Return an object as the cluster has it, or None if it or its kind does not exist."""
        return self.get(self.path_of(ref.stub())) if self.resource(ref.version, ref.kind) else None

    def existing(self, refs: Collection[Ref]) -> dict[Ref, Json]:
        """Return those of these objects that exist, as the cluster has them."""
        found = zip(refs, parallel.each(self.live, refs, AT_ONCE), strict=True)
        return {ref: body for ref, body in found if body}

    def served_apis(self) -> list[str]:
        """List each API version, and each of its kinds as `version/Kind`."""
        served = []
        for path in ("/api", "/apis"):
            for group in _parse_or_raise(self.request("GET", path, accept=DISCOVERY)).get("items") or ():
                for entry in group["versions"]:
                    version = f"{group['metadata'].get('name', '')}/{entry['version']}".lstrip("/")
                    kinds = (
                        found.get("responseKind", {}).get("kind") for found in entry.get("resources", ())
                    )
                    served += [version, *(f"{version}/{kind}" for kind in kinds if kind)]
        return served

    def resource(self, version: str, kind: str) -> Resource | None:
        """Look up where a kind is served. Return None if the server does not serve it now."""
        if (version, kind) not in self._resources:
            for entry in (self.get(_api_version_path(version)) or {}).get("resources", []):
                if "/" not in entry["name"]:
                    self._resources[version, entry["kind"]] = Resource(
                        version, entry["name"], entry["namespaced"]
                    )
        return self._resources.get((version, kind))

    def path_of(self, body: Json) -> str:
        """Return an object's path in the API. Raises UnknownKindError if its kind is not served."""
        version, kind, metadata = body["apiVersion"], body["kind"], body["metadata"]
        if not (resource := self.resource(version, kind)):
            raise UnknownKindError(404, f"it serves no {kind} in {version}")
        return f"{resource.path(metadata.get('namespace') or 'default')}/{quote(metadata['name'], safe='')}"


def _api_version_path(version: str) -> str:
    return f"/apis/{quote(version)}" if "/" in version else f"/api/{quote(version)}"


def reason(response: Response) -> str:
    """Return the error message in an API server's reply."""
    try:
        return str(response.json()["message"])
    except (ValueError, KeyError, TypeError):
        return response.text.strip()[:300]


def _drop_large_fields(part: Json) -> Json:
    """Drop an object's managed fields and image list. This is a hook for the JSON parser.

    A Lease keeps the times of its writes, which are by the API server's clock.
    """
    if "metadata" in part and "spec" in part and isinstance(part["metadata"], dict):
        writes = part["metadata"].pop("managedFields", ())
        if "renewTime" in part["spec"]:
            part["metadata"]["managedFields"] = [{"time": w["time"]} for w in writes if "time" in w]
        part.get("status", {}).pop("images", None)
    return part


def _parse_or_raise(response: Response, object_hook: Callable[[Json], Json] | None = None) -> Json:
    """Parse a successful reply, or raise. A conflict or a rate limit is raised as TransientError."""
    if response.status in (409, 429):
        raise TransientError(f"the API server answered {response.status}: {reason(response)}")
    if response.status >= 300:
        raise ApiError(response.status, reason(response))
    document: Json = json.loads(response.body, object_hook=object_hook)
    return document
