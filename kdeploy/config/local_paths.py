"""Finds the paths on this machine among a cluster file's settings."""

import re
from collections.abc import Callable
from typing import Any

from kdeploy.config.secret_keys import Slot, rewritten
from kdeploy.config.written import Settings

_PATH_KEYS = re.compile(
    r"(nodes\.\d+\.|bastion_host\.)?ssh_(key|cert)_path"
    r"|(addons_include(\.\d+)?|(network|load_balancer)\.manifest)(\.path)?"
    r"|charts\.\d+\.(chart|values_files(\.\d+)?)"
)


def with_paths(settings: Settings, change: Callable[[str, str], str]) -> Settings:
    """Copy the settings, with what `change` makes of each dotted key and path. `{file: PATH}` counts too."""

    def reference(slot: Slot) -> Any:
        match slot.value:
            case {"file": str(path)} if path and len(slot.value) == 1:
                return {"file": change(slot.key, path)}
        return slot.value

    def visit(value: Any, key: str, parent: Any) -> Any:
        if isinstance(value, dict):
            return {
                name: visit(item, f"{key}.{name}" if key else name, value) for name, item in value.items()
            }
        if isinstance(value, list):
            return [visit(item, f"{key}.{index}", value) for index, item in enumerate(value)]
        if not (value and _PATH_KEYS.fullmatch(key)) or "://" in value:
            return value
        return value if key.endswith(".chart") and parent.get("repository") else change(key, value)

    result: Settings = visit(rewritten(settings, reference), "", None)
    return result
