"""All that relies on private parts of the docker SDK. test_internals.py notices when those change."""

from typing import Any

import docker
import requests
from docker.auth import AuthConfig
from docker.utils.proxy import ProxyConfig
from requests.adapters import HTTPAdapter


class _NoLogins(AuthConfig):
    @property
    def is_empty(self) -> bool:
        return False  # or the SDK would turn to the operator's ~/.docker


class TunnelledClient(docker.APIClient):
    def __init__(self, adapter: HTTPAdapter, version: str, timeout: float) -> None:
        # APIClient's constructor would read the operator's logins and proxies, and pass them to the hosts.
        requests.Session.__init__(self)
        self.trust_env = False
        self.adapters.clear()
        self.mount("http+docker://", adapter)
        self.headers["Accept-Encoding"] = "identity"
        self.base_url = "http+docker://localhost"
        self.timeout = timeout  # type: ignore[assignment]
        self.credstore_env = None
        self._version = version
        self._general_configs: dict[str, Any] = {}
        self._proxy_configs = ProxyConfig()
        self._auth_configs = _NoLogins({})
