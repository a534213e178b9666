"""Reads a registry from the operator's machine, through the proxy that its environment names."""

import base64
import hashlib
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from requests.utils import DEFAULT_CA_BUNDLE_PATH

from kdeploy.support.errors import KdeployError, RateLimitedError, TransientError
from kdeploy.support.image_reference import DOCKER_HUB, ImageReference

INDEXES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
)
MANIFESTS = (
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_LARGEST_MANIFEST = 4 << 20
_LOGIN = "Check the image's name, the login under `private_registries`, and any proxy in between."
_REMEDIES = {
    401: _LOGIN,
    403: _LOGIN,
    404: "Check `system_images` and `kubernetes_version`.",
}


@cache
def _context(authority: str | None) -> ssl.SSLContext:
    """Trusts the system's authorities, those that requests brings, and the registry's own."""
    context = ssl.create_default_context()
    # Authorities made by hand often lack the extensions that Python 3.13 insists on and Docker does not.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.load_verify_locations(DEFAULT_CA_BUNDLE_PATH, cadata=authority)
    return context


class _Trusting(HTTPAdapter):
    def __init__(self, authority: str | None) -> None:
        self._context = _context(authority)
        super().__init__()

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        """The context verifies. requests would read its authorities into it again for every connection."""

    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        super().init_poolmanager(*arguments, **options, ssl_context=self._context)

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        return super().proxy_manager_for(proxy, **options, ssl_context=self._context)


class Repository:
    """One image's place in one registry."""

    def __init__(
        self, image: ImageReference, login: tuple[str, str] | None, authority: str | None, timeout: float
    ) -> None:
        self.image = image
        self._login, self._timeout = login, timeout
        host = "registry-1.docker.io" if image.registry == DOCKER_HUB else image.registry
        self._base = f"https://{host}/v2/{image.repository}"
        self._session = requests.Session()
        self._session.mount("https://", _Trusting(authority))
        self._authorization: str | None = None

    def manifest(self, digest: str | None = None) -> bytes:
        """The manifest or index that the image's reference names, or the one with this digest."""
        digest = digest or self.image.digest
        with self._get(f"manifests/{digest or self.image.tag}", ", ".join(INDEXES + MANIFESTS)) as response:
            content = b""
            for chunk in response.iter_content(1 << 16):
                if len(content := content + chunk) > _LARGEST_MANIFEST:
                    raise self.failure("its manifest is too large", "Check the registry's address.")
        if digest and digest != f"sha256:{hashlib.sha256(content).hexdigest()}":
            raise self.failure(f"its manifest does not match {digest}", "Check the registry and any proxy.")
        return content

    def download(self, digest: str, size: int, path: Path) -> None:
        found, written = hashlib.sha256(), 0
        with self._get(f"blobs/{digest}", "*/*") as response, path.open("wb") as file:
            for chunk in response.iter_content(1 << 20):
                found.update(chunk)
                if (written := written + file.write(chunk)) > size:
                    break
        if (f"sha256:{found.hexdigest()}", written) != (digest, size):
            raise self.failure(f"{digest} arrived damaged", "Check the registry and any proxy.", passing=True)

    def close(self) -> None:
        self._session.close()

    def failure(self, cause: str, remedy: str, *, passing: bool = False) -> KdeployError:
        kind = TransientError if passing else KdeployError
        return kind(f"cannot fetch {self.image}: {cause}", code="image_pull", remedy=remedy)

    @contextmanager
    def _get(self, path: str, accept: str) -> Iterator[requests.Response]:
        try:
            response = self._request(f"{self._base}/{path}", self._authorization, accept)
            if response.status_code == 401:
                response.close()
                self._log_in(response.headers.get("WWW-Authenticate", ""))
                response = self._request(f"{self._base}/{path}", self._authorization, accept)
            with response:
                self._require_success(response)
                yield response
        except requests.RequestException as error:
            raise self._broken(error) from None

    def _request(self, url: str, authorization: str | None, accept: str, **query: str) -> requests.Response:
        # Given as `auth`, the header stays behind on a redirect to another host, and ~/.netrc has no say.
        def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
            if authorization:
                request.headers["Authorization"] = authorization
            return request

        headers = {"Accept": accept, "Accept-Encoding": "identity"}
        return self._session.get(
            url, params=query, headers=headers, auth=sign, stream=True, timeout=(20, self._timeout)
        )

    def _log_in(self, challenge: str) -> None:
        basic = self._login and f"Basic {base64.b64encode(':'.join(self._login).encode()).decode()}"
        terms = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        realm = terms.get("realm", "")
        if not challenge.lower().startswith("bearer"):
            self._authorization = basic or None
            return
        if not realm.startswith("https://"):
            raise self.failure("it asks for a login over plain HTTP", "Serve its token service over TLS.")
        query = {"service": terms.get("service", ""), "scope": f"repository:{self.image.repository}:pull"}
        with self._request(realm, basic or None, "application/json", **query) as response:
            self._require_success(response)
            try:
                answer = response.json()
                self._authorization = f"Bearer {answer.get('token') or answer['access_token']}"
            except (ValueError, KeyError, AttributeError):
                raise self.failure("its token service gave no token", _LOGIN) from None

    def _require_success(self, response: requests.Response) -> None:
        if (status := response.status_code) == 429:
            raise RateLimitedError(f"cannot fetch {self.image}: HTTP 429 {response.reason}")
        if status != 200:
            remedy = _REMEDIES.get(status, "Check the registry.")
            raise self.failure(f"HTTP {status} {response.reason}", remedy, passing=status >= 500)

    def _broken(self, error: requests.RequestException) -> KdeployError:
        # Only the innermost cause: the outer ones quote URLs, which may hold a password or a signature.
        cause: BaseException = error
        while inner := cause.__cause__ or cause.__context__:
            cause = inner
        said = re.sub(r"\w+://\S+", "", str(cause))[:200]
        if isinstance(error, requests.exceptions.SSLError):
            return self.failure(said, "Give its authority as `ca_cert` under `private_registries`.")
        through = "the proxy failed: " if isinstance(error, requests.exceptions.ProxyError) else ""
        passing = not re.search(r"refused|not known|failed: 4\d\d", said)
        remedy = "Check the registry's name, and HTTPS_PROXY and NO_PROXY on this machine."
        return self.failure(through + said, remedy, passing=passing)
