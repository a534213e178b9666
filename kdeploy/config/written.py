"""A cluster file's settings as they were written, before defaults are filled in and references are followed."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import RootModel, SecretStr

from kdeploy.config.charts import Chart
from kdeploy.config.fields import Block, ReferenceKey
from kdeploy.config.host_files import HostFile
from kdeploy.config.model import ClusterConfig
from kdeploy.support.yaml_reader.tree import Unquoted

Settings = dict[str, Any]
"""Mappings, lists and text, as `document.parse` makes them."""

# The model derives these from something that it does not keep, such as a mirror's `http://`.
_DERIVED: dict[type, tuple[str, ...]] = {ClusterConfig: ("private_registries",), HostFile: ("secret", "mode")}


@dataclass(frozen=True)
class Written:
    settings: Settings = field(repr=False)
    """Only the keys that kdeploy knows, and only their valid values."""
    referenced: Mapping[ReferenceKey, str] = field(default_factory=dict, repr=False)
    """What each `{env: NAME}` and `{file: PATH}` held when the file was read."""

    @classmethod
    def of_model(cls, config: ClusterConfig) -> "Written":
        """Return settings from which the same model is built, for a script that passed a model."""
        return cls(_as_written(config))


def node_name(entry: Settings) -> str:
    """Return the name that a valid entry of `nodes` gives its node."""
    return str(entry.get("hostname_override") or entry["address"]).strip().lower().removesuffix(".")


def name_of_entry(entry: object) -> str | None:
    """The same as `node_name`, for an entry that may be invalid. Return None if it gives no name."""
    return node_name(entry) if isinstance(entry, dict) and isinstance(entry.get("address"), str) else None


def host_files(settings: Settings) -> list[Settings]:
    """List the entries of `files`, and of each pool's."""
    owners = [settings, *(pool or {} for pool in (settings.get("pools") or {}).values())]
    return [file for owner in owners for file in owner.get("files") or ()]


def _as_written(value: Any) -> Any:
    if isinstance(value, RootModel):
        return _as_written(value.root)
    if isinstance(value, Block):
        derived = _DERIVED.get(type(value), ())
        keys = {
            key: getattr(value, name)
            for key, name in value.attributes().items()
            if value.is_set(name) or (name in derived and getattr(value, name) != ())
        }
        if isinstance(value, Chart) and value.values:
            keys["values"] = _with_literals(value.values)
        return _as_written(keys)
    if isinstance(value, dict):
        return {str(key): _as_written(item) for key, item in value.items()}
    if isinstance(value, tuple | list | frozenset):
        return [_as_written(item) for item in (sorted(value) if isinstance(value, frozenset) else value)]
    if isinstance(value, bool | int | float):
        return Unquoted(json.dumps(value))
    return str(value) if isinstance(value, str | Path) else value


def _with_literals(value: Any) -> Any:
    """Mark a chart's values that only look like references, so that they are not followed when read again."""
    if isinstance(value, list):
        return [_with_literals(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() in ({"env"}, {"file"}, {"literal"}) and not isinstance(
        next(iter(value.values())), SecretStr
    ):
        return {"literal": value}
    return {key: _with_literals(item) for key, item in value.items()}
