"""Finds a cluster's secrets, so that they can be kept out of what is passed on."""

import base64
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import BaseModel, RootModel, SecretStr

from kdeploy.config import ClusterConfig
from kdeploy.config.host_files import HostFile
from kdeploy.desired.objects import manifests, placement
from kdeploy.state.model import State
from kdeploy.support.errors import KdeployError
from kdeploy.support.redaction import REMOVED, SENSITIVE_NAME

# Free text that may hold anything, such as a password on a command line.
_OPAQUE = ("ssh_proxy_command", "extra_envs")


class PublicConfig:
    """The settings without their secrets, and the secrets that were taken out."""

    def __init__(self, config: ClusterConfig) -> None:
        self.secrets: list[str] = []
        self.settings = self._public(config, "")
        with suppress(KdeployError):
            for secret in placement.of_kind(manifests.user_objects(config), "Secret"):
                self.secrets += filter(None, map(_decoded, (secret.get("data") or {}).values()))

    def _public(self, value: Any, name: str) -> Any:
        """Return a setting without its secrets, and collect those in `secrets`."""
        if isinstance(value, SecretStr):
            self.secrets.append(value.get_secret_value())
            return REMOVED
        if isinstance(value, HostFile) and value.secret:
            self.secrets.append(value.content.strip())
        if isinstance(value, RootModel):
            return self._public(value.root, name)
        if isinstance(value, BaseModel):
            settings = {}
            for key, field in type(value).model_fields.items():
                public = self._public(getattr(value, key), key)
                settings[field.alias or key] = (
                    REMOVED if public and (key in _OPAQUE or not field.repr) else public
                )
            return settings
        if isinstance(value, dict):
            # An EnvVar keeps its name beside its value.
            own = {"value": str(value.get("name", ""))}
            return {key: self._public(item, own.get(key) or str(key)) for key, item in value.items()}
        if isinstance(value, tuple | list | frozenset):
            return [self._public(item, name) for item in value]
        return self._public_text(value, name) if isinstance(value, str) else value

    def _public_text(self, text: str, name: str) -> str:
        if name == "extra_env":
            variable, _, content = text.partition("=")
            self._public_text(content, variable)
            return f"{variable}={REMOVED}"
        if name == "config_file":
            self.secrets += re.findall(r"(?:token|password|key-data)\"?:\s*[\"']?([^\s\"',}]+)", text)
        if SENSITIVE_NAME.search(name) and not text.startswith("/") and text not in ("true", "false"):
            self.secrets.append(text)
            return REMOVED
        if re.fullmatch(r"https?://\S+", text):
            with suppress(ValueError):
                parts = urlsplit(text)
                self.secrets += [unquote(parts.password or "")]
                self.secrets += [item for key, item in parse_qsl(parts.query) if SENSITIVE_NAME.search(key)]
                return manifests.shown_url(text)
        return text


def keys_of(state: State) -> Iterator[str]:
    """Yield every private key and encryption key in the state."""
    yield from filter(None, (state.service_account_key, state.next_token_key))
    yield from (key.secret for key in state.encryption_keys)
    yield from re.findall(r'"secret": "([^"]+)"', json.dumps(state.encryption_config))
    yield from (pair.key for pair in state.authorities.values())
    yield from (pair.key for _, _, pair in state.leaves())


def _decoded(value: str | None) -> str | None:
    try:
        return base64.b64decode(value or "").decode()
    except ValueError:
        return value
