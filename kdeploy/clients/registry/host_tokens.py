"""Fetches a pull token for a host whose Docker cannot.

Before 29.5, Docker with the containerd image store asks a token service without the CAs in /etc/docker/certs.d.
It does take a ready token. The requests leave from the host, as the operator may have no way to the registry.
"""

from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from requests.utils import DEFAULT_CA_BUNDLE_PATH

from kdeploy.clients.host import Host
from kdeploy.clients.https import Response, TlsIdentity
from kdeploy.clients.registry import tokens
from kdeploy.support.errors import KdeployError, RateLimitedError, TransientError
from kdeploy.support.image_reference import ImageReference

_DOCKER_TRUST_REMEDY = (
    "Upgrade the host's Docker to 29.5, or add the CA of the registry's token service to the host's own "
    "trust store and restart Docker."
)
_CA_REMEDY = "Add the CA of the registry's token service to its `ca_cert` under `private_registries`."


def fetch_token(host: Host, image: ImageReference, login: tokens.Login | None, authority: str) -> str:
    """Return a token that pulls the image.

    `authority` is a CA certificate to trust beside the public ones.
    """
    trusted = TlsIdentity(f"{Path(DEFAULT_CA_BUNDLE_PATH).read_text(encoding='utf-8')}\n{authority}")

    def failure(cause: str, remedy: str, kind: type[KdeployError] = KdeployError) -> KdeployError:
        message = f"cannot pull {image}: Docker does not trust the registry's token service, and {cause}"
        return kind(message, code="image_pull", node=host.name, remedy=remedy)

    def get(url: str, headers: Mapping[str, str]) -> Response:
        parts = urlsplit(url)
        path = f"{parts.path}?{parts.query}" if parts.query else parts.path
        try:
            client = host.http(parts.port or 443, trusted, parts.hostname or "")
            return client.request(
                "GET", path, headers={"Host": parts.netloc, **headers}, timeout=host.timeout
            )
        except ValueError:
            raise failure(
                "the registry gives no valid address for that service", _DOCKER_TRUST_REMEDY
            ) from None
        except KdeployError as error:
            if error.code == "tls":
                raise failure(error.message, _CA_REMEDY) from None
            raise failure(error.message, _DOCKER_TRUST_REMEDY, type(error)) from None

    manifest = f"{tokens.repository_url(image)}/manifests/{image.digest or image.tag}"
    url = tokens.token_url(get(manifest, {}).headers.get("www-authenticate", ""), image.repository)
    if not (url and url.startswith("https://")):
        raise failure("the registry gave kdeploy no HTTPS address for that service", _DOCKER_TRUST_REMEDY)
    answer = get(url, {"Authorization": tokens.basic_authorization(login)} if login else {})
    if answer.status == 429:
        raise RateLimitedError(f"cannot pull {image}: its token service answers HTTP 429", node=host.name)
    if answer.status != 200 or not (token := tokens.token_in(answer.body)):
        message = f"cannot pull {image}: its token service gave no token (HTTP {answer.status})"
        kind = TransientError if answer.status >= 500 else KdeployError
        raise kind(message, code="image_pull", node=host.name, remedy=tokens.LOGIN_REMEDY)
    return token
