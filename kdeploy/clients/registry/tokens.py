"""The registries' token protocol: where to ask for a token, and how to read the answer."""

import base64
import json
import re
from urllib.parse import urlencode

from kdeploy.support.image_reference import DOCKER_HUB, ImageReference

Login = tuple[str, str]
"""A user and a password."""

LOGIN_REMEDY = "Check the image's name, the credentials under `private_registries`, and any proxy in between."


def repository_url(image: ImageReference) -> str:
    """Return the base URL of an image's repository in the registry API."""
    host = "registry-1.docker.io" if image.registry == DOCKER_HUB else image.registry
    return f"https://{host}/v2/{image.repository}"


def basic_authorization(login: Login) -> str:
    """Return the `Authorization` header for HTTP basic authentication."""
    return f"Basic {base64.b64encode(':'.join(login).encode()).decode()}"


def token_url(challenge: str, repository: str) -> str | None:
    """Return the URL that gives a pull token, or None if the `WWW-Authenticate` header asks for no token."""
    if not challenge.lower().startswith("bearer"):
        return None
    terms = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
    realm = terms.get("realm", "")
    query = {"service": terms.get("service", ""), "scope": f"repository:{repository}:pull"}
    return f"{realm}{'&' if '?' in realm else '?'}{urlencode(query)}"


def token_in(answer: bytes) -> str | None:
    """Return the token in a token service's answer, if it has one."""
    try:
        document = json.loads(answer)
        token = document.get("token") or document["access_token"]
    except (ValueError, KeyError, AttributeError):
        return None
    return token if isinstance(token, str) else None
