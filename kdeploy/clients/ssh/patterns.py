"""OpenSSH's name patterns, as ssh_config and known_hosts use them."""

from collections.abc import Iterable
from fnmatch import fnmatchcase


def matches(patterns: Iterable[str], name: str) -> bool:
    """Whether a name matches a list of patterns with `*`, `?` and `!`. Case counts, and brackets are plain text."""
    found = False
    for pattern in patterns:
        if fnmatchcase(name, pattern.removeprefix("!").replace("[", "[[]")):
            if pattern.startswith("!"):
                return False
            found = True
    return found


def matches_host(patterns: str, name: str) -> bool:
    """Whether a host name matches patterns that are separated by commas, whatever their case."""
    return matches(patterns.lower().split(","), name.lower())
