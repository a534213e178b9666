"""Adds, changes and removes entries of `nodes` in a cluster file, leaving every other byte as it is."""

import os
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from kdeploy.config import document, text_edits
from kdeploy.config.text_edits import Edit
from kdeploy.config.written import Settings, name_of_entry
from kdeploy.support.atomic import rewrite
from kdeploy.support.errors import InputError
from kdeploy.support.text_files import UnreadableError, decode, encode_like, read_bytes
from kdeploy.support.yaml_reader.tree import Element


@dataclass(frozen=True)
class _File:
    """A cluster file's text, and its `nodes`."""

    text: str
    root: Element
    data: Settings

    @property
    def entries(self) -> list[Any]:
        if not isinstance(entries := self.data.get("nodes") or [], list):
            raise UnreadableError("has no list of nodes")
        return entries

    @property
    def nodes(self) -> tuple[Element, Element] | None:
        """The key `nodes` and its value."""
        pair = next((pair for pair in reversed(self.root.children) if pair[0].content == "nodes"), None)
        if (self.entries and not pair) or (pair and pair[1].is_alias):
            raise UnreadableError("gets its list of nodes from a YAML anchor")
        return pair

    @property
    def is_json(self) -> bool:
        return bool(re.match(r'\s*\{\s*"', self.text))


_Outcome = tuple[list[Edit], list[Any]]
"""The edits of the text, and the entries that it should have afterwards."""


@dataclass(frozen=True)
class NodeEdit:
    """An edit of one file's `nodes`. Each method reads the file afresh, so that it keeps whatever else has changed."""

    path: Path
    purpose: str
    make: Callable[[_File], _Outcome]

    def check(self) -> None:
        """Raise what `write` would, without writing."""
        self._new_content()

    def write(self) -> None:
        """Edit the file, keeping its owner and mode. Raises InputError if anything else in it would change."""
        if content := self._new_content():
            rewrite(self.path, content)

    def _new_content(self) -> bytes | None:
        try:
            content = read_bytes(self.path)
            parsed = document.parse(before := decode(content))
            if not (parsed.root and parsed.root.is_mapping):
                raise UnreadableError("has no list of nodes")
            edits, entries = self.make(_File(before, parsed.root, parsed.data))
        except UnreadableError as failure:
            raise self._refusal(f"the file {failure}") from None
        if not edits:
            return None
        if not (os.access(self.path, os.W_OK) and os.access(self.path.resolve().parent, os.W_OK)):
            raise self._refusal("the file or its folder is read-only")
        text = text_edits.applied(before, edits)
        with suppress(UnreadableError):
            if document.parse(text).data == parsed.data | {"nodes": entries}:
                return encode_like(content, text)
        raise self._refusal(
            "the edit would change other settings too, for example because they use a YAML anchor in the "
            "node's entry"
        )

    def _refusal(self, reason: str) -> InputError:
        return InputError(
            f"{self.path}: cannot {self.purpose}: {reason}",
            code="config_not_editable",
            remedy="Edit the entry by hand and run the command again, or pass --keep-config.",
        )


def removal(path: Path, names: Collection[str]) -> NodeEdit:
    """Return the edit that deletes these nodes' entries. A name that the file does not list is ignored."""
    return NodeEdit(path, f"remove {', '.join(sorted(names))}", partial(_remove, {n.lower() for n in names}))


def addition(path: Path, entries: Sequence[Settings]) -> NodeEdit:
    """Return the edit that appends these entries. One whose name the file lists already is ignored."""
    return NodeEdit(path, f"add {', '.join(str(name_of_entry(e)) for e in entries)}", partial(_add, entries))


def change(path: Path, name: str, keys: Settings) -> NodeEdit:
    """Return the edit that sets keys in a node's entry. None removes a key."""
    return NodeEdit(path, f"change the entry of {name}", partial(_change, name, keys))


def _remove(names: set[str], file: _File) -> _Outcome:
    leaving = {index for index, entry in enumerate(file.entries) if name_of_entry(entry) in names}
    if not (leaving and (nodes := file.nodes)):
        return [], []
    (key, value), staying = nodes, [entry for index, entry in enumerate(file.entries) if index not in leaving]
    edits = text_edits.removal(file.text, value, leaving)
    if not (staying or value.is_flow):
        after_colon = file.text.index(":", key.end) + 1
        edits.append(Edit(after_colon, after_colon, " []"))
    return edits, staying


def _add(entries: Sequence[Settings], file: _File) -> _Outcome:
    listed = set(map(name_of_entry, file.entries))
    if not (new := [entry for entry in entries if name_of_entry(entry) not in listed]):
        return [], []
    if not (nodes := file.nodes):
        edits = [text_edits.new_keys(file.text, file.root, {"nodes": new}, as_json=file.is_json)]
    elif file.entries:
        edits = [text_edits.new_entries(file.text, nodes[1], new, as_json=file.is_json)]
    elif file.root.is_flow:
        edits = [text_edits.new_value(nodes[1], new, as_json=file.is_json)]
    else:
        edits = text_edits.first_entries(file.text, *nodes, new)
    return edits, [*file.entries, *new]


def _change(name: str, keys: Settings, file: _File) -> _Outcome:
    index = next((index for index, entry in enumerate(file.entries) if name_of_entry(entry) == name), None)
    if index is None or not (nodes := file.nodes):
        raise UnreadableError("no longer lists that node")
    old, element = file.entries[index], nodes[1].children[index]
    keys = {key: value for key, value in keys.items() if (old.get(key) or None) != value}
    written = {key.content: (position, value) for position, (key, value) in enumerate(element.children)}
    edits = [
        text_edits.new_value(written[key][1], value, as_json=file.is_json)
        for key, value in keys.items()
        if value is not None and key in written
    ]
    if added := {key: value for key, value in keys.items() if value is not None and key not in written}:
        edits.append(text_edits.new_keys(file.text, element, added, as_json=file.is_json))
    if dropped := [written[key][0] for key, value in keys.items() if value is None and key in written]:
        edits += text_edits.removal(file.text, element, dropped)
    if keys and not edits:
        raise UnreadableError("gets that node's keys from a YAML anchor")
    new = {key: value for key, value in (old | keys).items() if value is not None or key not in keys}
    return edits, [*file.entries[:index], new, *file.entries[index + 1 :]]
