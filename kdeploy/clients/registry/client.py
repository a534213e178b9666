"""Reads a registry from the operator's machine, through the proxy that its environment names."""

import hashlib
import re
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests
from requests.adapters import HTTPAdapter
from requests.utils import DEFAULT_CA_BUNDLE_PATH

from kdeploy.clients.registry import tokens
from kdeploy.support.errors import KdeployError, RateLimitedError, TransientError
from kdeploy.support.image_reference import ImageReference

INDEXES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
)
MANIFESTS = (
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_MAX_MANIFEST_BYTES = 4 << 20
_MAX_REQUESTS = 20
_REPOSITORY = re.compile(r"/v2/(.+)/(?:manifests|blobs)/")
_REMEDIES = {
    401: tokens.LOGIN_REMEDY,
    403: tokens.LOGIN_REMEDY,
    404: "Check `system_images` and `kubernetes_version`.",
}


@cache
def _ssl_context(authority: str | None) -> ssl.SSLContext:
    """Build a TLS context that trusts the system's CAs, those that requests brings, and the registry's own."""
    context = ssl.create_default_context()
    # CAs made by hand often lack the extensions that Python 3.13 insists on and Docker does not.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.load_verify_locations(DEFAULT_CA_BUNDLE_PATH, cadata=authority)
    return context


def _origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}"


class _TlsAdapter(HTTPAdapter):
    """A requests adapter that verifies servers with one shared TLS context."""

    def __init__(self, authority: str | None) -> None:
        self._ssl_context = _ssl_context(authority)
        super().__init__()

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        """Do nothing, as the context verifies.

        requests would load its CAs into it again for every connection.
        """

    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        super().init_poolmanager(*arguments, **options, ssl_context=self._ssl_context)

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        return super().proxy_manager_for(proxy, **options, ssl_context=self._ssl_context)


class Repository:
    """Reads one image's manifests and blobs from one registry."""

    def __init__(
        self,
        image: ImageReference,
        login: tokens.Login | None,
        authority: str | None,
        timeout: float,
        login_for: Callable[[ImageReference], tokens.Login | None] | None = None,
    ) -> None:
        """Set up the session. `authority` is a CA certificate to trust beside the public ones.

        `login_for` looks up the login of a host that the registry redirects to.
        """
        self.image = image
        self._login, self._login_for, self._timeout = login, login_for, timeout
        self._base = tokens.repository_url(image)
        self._session = requests.Session()
        self._session.mount("https://", _TlsAdapter(authority))
        self._authorizations: dict[str, str | None] = {}

    def manifest(self, digest: str | None = None) -> bytes:
        """Fetch the manifest or index that the image's reference names, or the one with this digest."""
        digest = digest or self.image.digest
        with self._get(f"manifests/{digest or self.image.tag}", ", ".join(INDEXES + MANIFESTS)) as response:
            content = b""
            for chunk in response.iter_content(1 << 16):
                if len(content := content + chunk) > _MAX_MANIFEST_BYTES:
                    raise self.failure("the image's manifest is too large", "Check the registry's address.")
        if digest and digest != f"sha256:{hashlib.sha256(content).hexdigest()}":
            raise self.failure(
                f"the image's manifest does not match {digest}", "Check the registry and any proxy."
            )
        return content

    def download(self, digest: str, size: int, path: Path) -> None:
        """Write a blob to `path`, and verify its size and digest."""
        hasher, written = hashlib.sha256(), 0
        with self._get(f"blobs/{digest}", "*/*") as response, path.open("wb") as file:
            for chunk in response.iter_content(1 << 20):
                hasher.update(chunk)
                if (written := written + file.write(chunk)) > size:
                    break
        if (f"sha256:{hasher.hexdigest()}", written) != (digest, size):
            raise self.failure(f"{digest} arrived damaged", "Check the registry and any proxy.", passing=True)

    def close(self) -> None:
        self._session.close()

    def failure(self, cause: str, remedy: str, *, passing: bool = False) -> KdeployError:
        """Build the error for a failed fetch of this image. With `passing`, it is a TransientError."""
        kind = TransientError if passing else KdeployError
        return kind(f"cannot fetch {self.image}: {cause}", code="image_pull", remedy=remedy)

    @contextmanager
    def _get(self, path: str, accept: str) -> Iterator[requests.Response]:
        """Request a path under the repository, and yield the successful response as a stream."""
        try:
            with self._follow(f"{self._base}/{path}", accept) as response:
                self._require_success(response)
                yield response
        except requests.RequestException as error:
            raise self._connection_error(error) from None

    def _follow(self, url: str, accept: str) -> requests.Response:
        """Follow redirects and answer demands for a login. Each server gets only what it has asked for."""
        challenged = set()
        for _ in range(_MAX_REQUESTS):
            response = self._request(url, self._authorizations.get(_origin(url)), accept, redirects=False)
            if response.is_redirect:
                response.close()
                url = urljoin(url, response.headers["Location"])
            elif response.status_code == 401 and url not in challenged and url.startswith("https://"):
                response.close()
                challenged.add(url)
                challenge = response.headers.get("WWW-Authenticate", "")
                self._authorizations[_origin(url)] = self._log_in(url, challenge)
            else:
                return response
        raise self.failure("the registry redirects too many times", "Check the registry and any proxy.")

    def _request(
        self, url: str, authorization: str | None, accept: str, *, redirects: bool
    ) -> requests.Response:
        """Send one GET request, with this `Authorization` header if there is one."""

        # Given as `auth`, the header stays behind on a redirect to another host, and ~/.netrc has no say.
        def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
            if authorization:
                request.headers["Authorization"] = authorization
            return request

        headers, timeout = {"Accept": accept, "Accept-Encoding": "identity"}, (20, self._timeout)
        return self._session.get(
            url, headers=headers, auth=sign, stream=True, timeout=timeout, allow_redirects=redirects
        )

    def _log_in(self, url: str, challenge: str) -> str | None:
        """Return the `Authorization` header for a URL that has answered 401.

        The registry's login is for its own host and the names below it. Any other host gets only its own.
        """
        asking, own = urlsplit(url), urlsplit(self._base)
        is_related = f".{asking.hostname}".endswith(f".{own.hostname}")
        in_path = _REPOSITORY.match(asking.path)
        repository = in_path[1] if in_path else self.image.repository
        login = self._login_for(ImageReference(asking.netloc, repository)) if self._login_for else None
        login = login or (self._login if is_related else None)
        if is_related and not challenge and _origin(url) != _origin(self._base):
            return self._authorizations.get(_origin(self._base))
        basic = tokens.basic_authorization(login) if login else None
        if not (token_url := tokens.token_url(challenge, repository)):
            return basic
        if not token_url.startswith("https://"):
            raise self.failure(
                "the registry asks for credentials over plain HTTP",
                "Serve the registry's token service over TLS.",
            )
        with self._request(token_url, basic, "application/json", redirects=True) as response:
            self._require_success(response, asked_by=url)
            if not (token := tokens.token_in(response.content)):
                raise self.failure("its token service gave no token", tokens.LOGIN_REMEDY)
        return f"Bearer {token}"

    def _require_success(self, response: requests.Response, asked_by: str = "") -> None:
        if (status := response.status_code) == 429:
            raise RateLimitedError(f"cannot fetch {self.image}: HTTP 429 {response.reason}")
        if status != 200:
            remedy = _REMEDIES.get(status, "Check the registry.")
            place = urlsplit(asked_by or response.url)
            if status == 401 and place.hostname != urlsplit(self._base).hostname:
                remedy = (
                    f"The registry redirects to {place.netloc}; add credentials for that host under "
                    "`private_registries`."
                )
            raise self.failure(f"HTTP {status} {response.reason}", remedy, passing=status >= 500)

    def _connection_error(self, error: requests.RequestException) -> KdeployError:
        """Turn a connection failure into an error with a remedy."""
        # Only the innermost cause: the outer ones quote URLs, which may hold a password or a signature.
        cause: BaseException = error
        while inner := cause.__cause__ or cause.__context__:
            cause = inner
        message = re.sub(r"\w+://\S+", "", str(cause))[:200]
        if isinstance(error, requests.exceptions.SSLError):
            return self.failure(
                message, "Add the registry's CA certificate as `ca_cert` under `private_registries`."
            )
        through = "the proxy failed: " if isinstance(error, requests.exceptions.ProxyError) else ""
        is_transient = not re.search(r"refused|not known|failed: 4\d\d", message)
        remedy = "Check the registry's name, and HTTPS_PROXY and NO_PROXY on this machine."
        return self.failure(through + message, remedy, passing=is_transient)
