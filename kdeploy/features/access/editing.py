"""Adds entries to the text of a kubeconfig, and keeps its other entries and its comments."""

import io
import json
import warnings
from contextlib import suppress
from copy import deepcopy

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from kdeploy.support.kubeconfig_file import SECTIONS, Kubeconfig, parse

_EMPTY = "apiVersion: v1\nkind: Config\n"
# kubectl refuses a cluster that has one of these beside `certificate-authority-data`.
_OTHER_TRUST = ("certificate-authority", "insecure-skip-tls-verify")


def with_entries(text: str, entries: Kubeconfig) -> str:
    """Return a kubeconfig's text with these entries, in place of any that have their names."""
    before = parse(text)
    wanted = deepcopy(before) or parse(_EMPTY)
    _update(wanted, entries)
    if wanted == before:
        return text
    is_json = bool(before) and text.lstrip().startswith("{")
    edited = (
        None if is_json else _edit_yaml(text if before else f"{text.rstrip()}\n{_EMPTY}".lstrip(), entries)
    )
    # ruamel.yaml and kubectl read some rare YAML differently. JSON has no comments, but keeps every value.
    if edited is None or not _reads_as(edited, wanted):
        edited = json.dumps(wanted, indent=2, ensure_ascii=False) + "\n"
    return edited.replace("\n", "\r\n") if "\r\n" in text else edited


def _update(config: Kubeconfig, entries: Kubeconfig) -> None:
    """Put entries into a parsed kubeconfig. A cluster or a context keeps further settings, such as a namespace."""
    if "current-context" in entries:
        config["current-context"] = entries["current-context"]
    for section, key in SECTIONS.items():
        for new in deepcopy(entries.get(section, ())):
            listed = config[section] = config.get(section) or []
            old = next((entry for entry in listed if entry.get("name") == new["name"]), None)
            if old is None:
                listed.append(new)
            elif not old.get(key):
                old[key] = new[key]
            else:
                # A user's other ways to log in would compete with the certificate.
                outdated = list(old[key]) if section == "users" else _OTHER_TRUST
                for name in outdated:
                    if name in old[key] and name not in new[key]:
                        del old[key][name]
                old[key].update(new[key])


def _edit_yaml(text: str, entries: Kubeconfig) -> str | None:
    """Edit YAML with its comments, or return None if ruamel.yaml cannot read it."""
    yaml, edited = YAML(), io.StringIO()
    yaml.preserve_quotes = True
    yaml.width = 1 << 30
    with suppress(YAMLError, ValueError), warnings.catch_warnings(action="ignore"):
        config = yaml.load(text.replace("\r\n", "\n"))
        _update(config, entries)
        yaml.dump(config, edited)
        return edited.getvalue()
    return None


def _reads_as(text: str, wanted: Kubeconfig) -> bool:
    with suppress(ValueError):
        return parse(text) == wanted
    return False
