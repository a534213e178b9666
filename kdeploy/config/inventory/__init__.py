"""Turns a kubespray or kubeasz inventory into a cluster file."""

import re
from pathlib import Path

from kdeploy.config.inventory import ini, yaml_files
from kdeploy.config.inventory.cluster import import_settings
from kdeploy.config.inventory.hosts import import_hosts
from kdeploy.config.starter import Draft
from kdeploy.support.errors import InputError
from kdeploy.support.text_files import UnreadableError, read_text_file

_SUFFIXES = ("", ".ini", ".yml", ".yaml")


def import_inventory(path: Path, *, user: str | None = None) -> Draft:
    """Read an Ansible inventory, a file or its folder, into a draft of a cluster file.

    As with Ansible's --user, `user` is for hosts that name none.
    """
    draft = Draft()
    if path.is_dir():
        path = _file_in(path)
    try:
        text = read_text_file(path)
        if text.startswith("$ANSIBLE_VAULT"):
            raise UnreadableError("is encrypted; import the output of `ansible-vault view`")
        inventory = yaml_files.parse(text) if _is_yaml(text) else ini.parse(text)
        draft.notes += inventory.adopt_groups_listed_as_hosts()
        draft.notes += yaml_files.add_variable_folders(inventory, path.parent)
        draft.notes += yaml_files.add_kubeasz_settings(inventory, path.parent)
        first_control_plane = import_hosts(inventory, draft, user)
        import_settings(inventory, first_control_plane, draft)
    except UnreadableError as failure:
        raise InputError(
            f"{path}:{failure.line}: {failure}" if failure.line else f"{path}: {failure}",
            code="bad_inventory",
            remedy=(
                "Give an Ansible inventory file in INI or YAML format. "
                "docs/getting-started/cluster-file.md describes what kdeploy imports from it."
            ),
        ) from None
    draft.notes = list(dict.fromkeys(draft.notes))
    return draft


def _file_in(folder: Path) -> Path:
    """Return the one inventory file in a folder. Raises InputError if there is none, or several."""
    found = [
        path
        for stem in ("hosts", "inventory")
        for suffix in _SUFFIXES
        if (path := folder / f"{stem}{suffix}").is_file()
    ]
    if len(found) != 1:
        problem = (
            f"has several inventories: {', '.join(p.name for p in found)}"
            if found
            else "has no hosts or inventory file"
        )
        raise InputError(
            f"the folder {folder} {problem}",
            code="bad_inventory",
            remedy="Give the path of the inventory file instead of its folder.",
        )
    return found[0]


def _is_yaml(text: str) -> bool:
    """Guess from its first line with content whether an inventory is YAML, as many are named just `hosts`."""
    lines = (line.strip() for line in text.splitlines())
    first = next((line for line in lines if line and line[0] not in "#;"), "")
    return bool(re.match(r"---|%YAML|\{|[^\s=\[]+\s*:(\s|$)", first))
