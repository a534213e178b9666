"""Finds the secrets and the references in a cluster file's settings, by where they stand."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import Any, get_args

from pydantic import SecretStr

from kdeploy.config import outline
from kdeploy.config.fields import REFERENCE_SCHEMA
from kdeploy.config.placeholders import fingerprints_in
from kdeploy.config.written import Settings
from kdeploy.support.redaction import SENSITIVE_NAME
from kdeploy.support.yaml_reader.values import typed

KeyPath = tuple[str | int, ...]

_SSH_KEYS = ("ssh_key", "ssh_key_passphrase", "ssh_cert")
_FILE_CONTENT = ("files.*.content", "pools.*.files.*.content")
_CHART_VALUES = "charts.*.values"
_ENCRYPTION_KEY = re.compile(r"services\.kube-api\.secrets_encryption_config\.custom_config\.(.*\.)?secret")
# Free text, which may hold a password under any name.
_OPAQUE = re.compile(
    r"services\.[^.]+\.extra_env(\.\*)?|ingress\.extra_envs\.\*\.value|authentication\.webhook\.config_file"
    r"|(nodes\.\*\.|bastion_host\.)?ssh_proxy_command"
)
# Mappings whose keys the user names.
_FREE_FORM = re.compile(
    r"(.*\.)?(extra_args|extra_args_array|options)|charts\.\*\.values|.*\.admission_configuration"
)
_SECRET_NAME = re.compile(
    rf"{SENSITIVE_NAME.pattern}|(^|[_-])(auth|authorization|pass|pwd|key-data|headers?)$"
    r"|(dsn|salt|connection[_-]?string|(encryption|signing|license|master|app|account)[_-]?key)$",
    re.IGNORECASE,
)
# `token-file` and `existingSecret` only say where a secret is.
_POINTS_TO_A_SECRET = re.compile(
    r"^existing|pullsecrets$|(file|path|dir|name|ref|ttl|expiration|seconds|version)$", re.IGNORECASE
)
# These hold any number of settings, of which only some are secret.
_LOGIN_SECTION = re.compile(r"auth|authorization", re.IGNORECASE)
_URL_WITH_SECRET = re.compile(rf"://[^/\s]*@|://[^\s?]*\?\S*({SENSITIVE_NAME.pattern}|sig)", re.IGNORECASE)
_SECRET_OBJECT = re.compile(r"""kind["']?\s*:\s*["']?Secret(List)?\b""")


class Treatment(Enum):
    SSH_KEY = auto()
    """Never recorded, though a reference to it is."""
    SECRET = auto()
    """Written in place, and recorded only by its fingerprint."""
    REFERENCE = auto()
    """`{env: NAME}` or `{file: PATH}`. It is recorded with the fingerprint of what it held."""


@dataclass(frozen=True)
class Slot:
    """A place in the settings that holds a secret or a reference."""

    path: KeyPath
    value: Any
    treatment: Treatment
    takes_reference: bool = False
    is_file_content: bool = False

    @property
    def key(self) -> str:
        return ".".join(map(str, self.path))


def rewritten(settings: Settings, change: Callable[[Slot], Any]) -> Settings:
    """Copy the settings, with what `change` returns in place of each secret and each reference."""
    result: Settings = _Walk(change).visit(settings, (), "", None)
    return result


def slots(settings: Settings) -> list[Slot]:
    """List the secrets and the references in the settings."""
    found: list[Slot] = []
    rewritten(settings, found.append)
    return found


def takes_reference(pattern: str) -> bool:
    """Return whether a key of the model, with `*` for each entry of a list, takes `{env: NAME}` and `{file: PATH}`."""
    return pattern in _keys_of_references() or bool(_ENCRYPTION_KEY.fullmatch(pattern))


def secrets_among_values(values: Mapping[str, Any]) -> list[str]:
    """List the texts among a chart's resolved values that are secret by their name or their form."""
    found = slots({"charts": [{"values": _as_text(values)}]})
    return [slot.value for slot in found if slot.treatment is Treatment.SECRET]


def _as_text(value: Any) -> Any:
    """Turn a value's numbers into text, which is all that written settings hold. Its booleans are left out."""
    if isinstance(value, Mapping):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return None if isinstance(value, bool | None) else str(value)


@dataclass(frozen=True)
class _Walk:
    change: Callable[[Slot], Any]

    def visit(self, value: Any, path: KeyPath, pattern: str, parent: Any) -> Any:
        """Rewrite a value under a key of the model. `pattern` is its key with `*` for each entry of a list."""
        may_refer, is_file = takes_reference(pattern), pattern in _FILE_CONTENT
        if may_refer and value and path[-1] in _SSH_KEYS:
            return self.change(Slot(path, value, Treatment.SSH_KEY, True))
        if isinstance(value, dict):
            if may_refer and value:
                return self.change(Slot(path, value, Treatment.REFERENCE, True, is_file))
            if _FREE_FORM.fullmatch(pattern):
                return self._free_form(value, path, False, pattern == _CHART_VALUES)
            prefix = f"{pattern}." if pattern else ""
            return {
                key: self.visit(item, (*path, key), prefix + ("*" if pattern == "pools" else key), value)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.visit(item, (*path, i), f"{pattern}.*", value) for i, item in enumerate(value)]
        if value and (_shows_a_secret(value) or _is_secret(pattern, value, parent)):
            return self.change(Slot(path, value, Treatment.SECRET, may_refer, is_file))
        return value

    def _free_form(self, value: Any, path: KeyPath, is_sensitive: bool, may_refer: bool) -> Any:
        """Rewrite flags or a chart's values. All that stands under a sensitive name is secret."""
        if isinstance(value, list):
            return [
                self._free_form(item, (*path, i), is_sensitive, may_refer) for i, item in enumerate(value)
            ]
        if isinstance(value, dict):
            if may_refer and _is_chart_reference(value):
                return self.change(Slot(path, value, Treatment.REFERENCE, True))
            is_literal = value.keys() == {"literal"}
            return {
                key: self._free_form(
                    item,
                    (*path, key),
                    _is_sensitive(key, value, is_sensitive),
                    may_refer and not is_literal,
                )
                for key, item in value.items()
            }
        if value and (_shows_a_secret(value) or (is_sensitive and not isinstance(typed(value), bool))):
            return self.change(Slot(path, value, Treatment.SECRET, may_refer))
        return value


def _is_secret(pattern: str, text: str, parent: Any) -> bool:
    """Whether the text that is written in place under a key of the model is secret."""
    if pattern in _FILE_CONTENT:
        if (secret := parent.get("secret")) not in (None, ""):
            return str(secret).lower() not in ("false", "f", "no", "n", "off", "0")
        return str(parent.get("mode") or "4").strip()[-1] in "0123"  # others cannot read it
    if pattern == "addons":
        return bool(_SECRET_OBJECT.search(text))
    if pattern in ("proxy.http", "proxy.https"):
        return "@" in text
    if pattern.startswith(("addons_include", "network.manifest", "load_balancer.manifest")):
        return "://" in text and "?" in text
    return bool(
        _keys_of_references().get(pattern) or _OPAQUE.fullmatch(pattern) or _ENCRYPTION_KEY.fullmatch(pattern)
    )


def _shows_a_secret(value: str | SecretStr) -> bool:
    """Whether a value is secret wherever it stands. A placeholder is, since it stands for one."""
    if isinstance(value, SecretStr):
        return True
    return "PRIVATE KEY" in value or bool(fingerprints_in(value) or _URL_WITH_SECRET.search(value))


def _is_sensitive(key: str, mapping: Settings, inherited: bool) -> bool:
    """Whether what stands under a key that the user has named is secret."""
    # An environment variable keeps its name beside its value.
    name = mapping["name"] if key == "value" and isinstance(mapping.get("name"), str) else key
    if _POINTS_TO_A_SECRET.search(name):
        return False
    if _LOGIN_SECTION.fullmatch(name) and isinstance(mapping[key], dict):
        return inherited
    return inherited or bool(_SECRET_NAME.search(name))


def _is_chart_reference(value: Settings) -> bool:
    match value:
        case {"env": str(name)} if len(value) == 1:
            return bool(re.fullmatch(r"[A-Z_][A-Z0-9_]*", name))
        case {"file": str(name)} if len(value) == 1:
            return bool(name)
    return False


@cache
def _keys_of_references() -> dict[str, bool]:
    """The model's keys that take a reference, each with whether the model calls its value a secret."""
    found = {}
    for block_key, block in outline.blocks().items():
        for name, field in block.model_fields.items():
            parts = [*_parts_of(field.annotation), *field.metadata]
            if any(part is REFERENCE_SCHEMA for part in parts):
                found[f"{block_key}.{field.alias or name}".lstrip(".")] = SecretStr in parts
    return found


def _parts_of(annotation: object) -> list[object]:
    return [annotation, *(part for argument in get_args(annotation) for part in _parts_of(argument))]
