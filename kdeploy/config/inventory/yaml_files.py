"""Ansible's YAML inventory, and the group_vars and host_vars folders beside any inventory."""

from pathlib import Path
from typing import Any

from kdeploy.config import document
from kdeploy.config.inventory.model import Inventory, group_name
from kdeploy.config.problems import shown
from kdeploy.support.text_files import UnreadableError, read_text_file

_SUFFIXES = ("", ".yml", ".yaml", ".json")


def parse(text: str) -> Inventory:
    """Parse a YAML inventory. Raises UnreadableError with the line of a mistake."""
    parsed = _parse_yaml(text)
    if isinstance(parsed.data, dict) and isinstance(parsed.data.get("nodes"), list):
        raise UnreadableError(
            "is already a kdeploy config file, not an Ansible inventory; use it with --config"
        )
    inventory = Inventory()
    for name, body in _mapping(parsed.data, parsed, "").items():
        _add_group(inventory, name, body, parsed, name)
    return inventory


def _parse_yaml(text: str) -> document.Document:
    parsed = document.parse(text, allow_tags=True)
    for problem in parsed.problems:
        if problem.level == "error":
            raise UnreadableError(problem.message, problem.line)
    return parsed


def _mapping(value: Any, parsed: document.Document, key: str) -> dict[str, Any]:
    """Return a value that must be a mapping, or raise with its line. A blank value is an empty mapping."""
    if value and not isinstance(value, dict):
        raise UnreadableError(f"{key or 'the file'} must be a mapping of names", parsed.line_of(key))
    return value or {}


def _add_group(inventory: Inventory, name: str, body: Any, parsed: document.Document, key: str) -> None:
    """Add a group to the inventory, with its hosts, its variables and its children."""
    group = inventory.group(name)
    for section, content in _mapping(body, parsed, key).items():
        place = f"{key}.{section}"
        if section not in ("hosts", "vars", "children"):
            message = (
                f"a group can have only hosts, vars and children, not {shown(section)}; check the indentation"
            )
            raise UnreadableError(message, parsed.line_of(place))
        entries = {content: None} if content and isinstance(content, str) else content
        for entry, value in _mapping(entries, parsed, place).items():
            inner = f"{place}.{entry}"
            if section == "vars":
                group.variables[entry] = value
            elif section == "hosts":
                inventory.add_hosts(entry, name, _mapping(value, parsed, inner), parsed.line_of(inner))
            else:
                group.children[group_name(entry)] = None
                _add_group(inventory, entry, value, parsed, inner)


def add_variable_folders(inventory: Inventory, folder: Path) -> list[str]:
    """Add the variables from group_vars and host_vars, which win over the inventory's own.

    Return notes on the files that were skipped.
    """
    notes = []
    groups = {name: group.variables for name, group in inventory.groups.items()}
    for kind, targets in (("group_vars", groups), ("host_vars", inventory.hosts)):
        for file in sorted((folder / kind).rglob("*")):
            relative = file.relative_to(folder / kind)
            owners = [relative.parts[0].removesuffix(suffix) for suffix in _SUFFIXES]
            owners = [group_name(owner) for owner in owners] if kind == "group_vars" else owners
            owner = next((owner for owner in owners if owner in targets), None)
            is_data = len(relative.parts) == 1 or (file.suffix in _SUFFIXES and file.name[0] != ".")
            if owner is None or not is_data or not file.is_file():
                continue
            try:
                text = read_text_file(file)
                if text.startswith("$ANSIBLE_VAULT"):
                    notes.append(f"{kind}/{relative} is encrypted, and was not read.")
                    continue
                parsed = _parse_yaml(text)
                targets[owner].update(_mapping(parsed.data, parsed, ""))
            except UnreadableError as failure:
                raise UnreadableError(f"{kind}/{relative}:{failure.line or 1}: {failure}") from None
    return notes


def add_kubeasz_settings(inventory: Inventory, folder: Path) -> list[str]:
    """Add the variables of kubeasz's config.yml to every host, and return a note if it is unreadable.

    kubeasz gives Ansible this file as extra variables, which win over all others.
    """
    file = folder / "config.yml"
    if "kube_master" not in inventory.groups or not file.is_file():
        return []
    try:
        parsed = _parse_yaml(read_text_file(file))
        values = _mapping(parsed.data, parsed, "")
    except UnreadableError as failure:
        return [f"config.yml was not read: it {failure}."]
    for variables in inventory.hosts.values():
        variables.update(values)
    return []
