"""The one rule by which settings are put over others: mappings merge, lists replace, and null removes."""

from collections.abc import Callable
from typing import Any

from kdeploy.config.secret_keys import takes_reference
from kdeploy.config.written import Settings

# A node that gives one key of a pair takes neither from the defaults, since the first would win over the second.
_ALTERNATIVES = (("ssh_key", "ssh_key_path"), ("ssh_cert", "ssh_cert_path"))


def merged(
    earlier: Settings, later: Settings, on_set: Callable[[str], None] = lambda _: None, parent: str = ""
) -> Settings:
    """Return `later` over `earlier`. `on_set` hears of each dotted key that `later` sets or removes as a whole."""
    result = dict(earlier)
    for name, value in later.items():
        key = f"{parent}.{name}" if parent else name
        if isinstance(value, dict) and isinstance(result.get(name), dict) and not _is_reference(key, value):
            result[name] = merged(result[name], value, on_set, key)
            continue
        on_set(key)
        if value is None and name in result:
            del result[name]
        else:
            result[name] = value
    return result


def with_defaults(entry: Any, defaults: Settings) -> Any:
    """Return a node's entry over `node_defaults`. Empty text counts as not given."""
    if not (defaults and entry and isinstance(entry, dict)):
        return entry
    own = {key: value for key, value in entry.items() if value != "" or key not in defaults}
    overridden = {key for pair in _ALTERNATIVES if any(map(own.get, pair)) for key in pair}
    inherited = {key: value for key, value in defaults.items() if key not in overridden}
    result = merged(inherited, own, parent="nodes.*")
    return {key: result[key] for key in (*own, *inherited) if key in result}


def _is_reference(key: str, mapping: Settings) -> bool:
    """Whether a mapping is one value, such as `{env: NAME}`, which must not merge with `{file: PATH}`."""
    return mapping.keys() in ({"env"}, {"file"}) and takes_reference(key.replace("node_defaults", "nodes.*"))
