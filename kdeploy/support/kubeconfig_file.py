"""Reads a kubeconfig as kubectl does."""

from typing import Any

from kdeploy.support.text_files import UnreadableError
from kdeploy.support.yaml_reader import tree
from kdeploy.support.yaml_reader.values import GENEROUS, as_kubectl_reads

Kubeconfig = dict[str, Any]
# The lists of named entries, and the key under which an entry of each has its settings.
SECTIONS = {"clusters": "cluster", "users": "user", "contexts": "context"}
_KEYS = {"apiVersion", "kind", "preferences", "current-context", "extensions", *SECTIONS}


def parse(text: str) -> Kubeconfig:
    """Parse a kubeconfig, which may be empty. Raises UnreadableError for any other text."""
    roots = list(tree.documents(text, GENEROUS))
    if not roots:
        return {}
    # Both come of joining files with `cat`. kubectl sees only one part, and a rewrite would lose the other.
    if len(roots) > 1:
        raise UnreadableError("has more than one YAML document", roots[1].line)
    config = as_kubectl_reads(roots[0])
    if not isinstance(config, dict) or not (config.get("kind") == "Config" or config.keys() <= _KEYS):
        raise UnreadableError("is not a kubeconfig")
    seen = set()
    for key, _ in roots[0].children:
        if key.content in seen:
            raise UnreadableError(f"has `{key.content}` twice", key.line)
        seen.add(key.content)
    for section, key in SECTIONS.items():
        listed = config.get(section) or []
        if not isinstance(listed, list) or not all(_is_entry(entry, key) for entry in listed):
            raise UnreadableError(f"is not a kubeconfig: `{section}` is not a list of named entries")
    return config


def entries(config: Kubeconfig, section: str) -> dict[str, dict[str, Any]]:
    """Return the settings of each cluster, user or context, by its name."""
    return {str(entry.get("name")): entry.get(SECTIONS[section]) or {} for entry in config.get(section) or ()}


def _is_entry(entry: object, key: str) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get(key) or {}, dict)
