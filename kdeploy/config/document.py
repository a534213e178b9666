"""Reads a cluster file or an inventory as dicts, lists and written text, with the line of every key."""

import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from kdeploy.config.problems import Kind, Problem
from kdeploy.support.text_files import UnreadableError
from kdeploy.support.yaml_reader import tree
from kdeploy.support.yaml_reader.events import CURLY_ADVICE, CURLY_QUOTES, ODD_SPACES, SPACE_ADVICE
from kdeploy.support.yaml_reader.tree import Element, Limits, Unquoted

# A block may have more entries than a cluster has nodes, and is still read within a second.
LIMITS = Limits(depth=60, entries=6_000, values=500_000, characters=50_000_000)

_STANDARD_TAG = re.compile(rf"!|{re.escape(tree.STANDARD_TAGS)}(str|int|float|bool|null|map|seq|merge)")


@dataclass
class Document:
    """A parsed YAML file: its elements, its data, the line of each dotted key, and the problems found."""

    root: Element | None = None
    data: Any = None
    lines: dict[str, int] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    empty_keys: set[str] = field(default_factory=set)
    """The dotted keys that have nothing after their colon, not even `null`."""

    def line_of(self, key: str) -> int | None:
        """Return the line of a dotted key, or of its nearest parent that is written."""
        while key and key not in self.lines:
            key = key.rpartition(".")[0]
        return self.lines.get(key)

    def anchor_holders(self) -> set[str]:
        """Return the top-level keys whose value, or a part of it, is reused through an alias."""
        pairs = self.root.children if self.root and self.root.is_mapping else []
        return {key.content for key, value in pairs if _is_reused(value)}


def parse(text: str, *, allow_tags: bool = False) -> Document:
    """Read a file of one document. With `allow_tags`, a value under a tag such as `!vault` is read as its text."""
    roots = list(tree.documents(text, LIMITS))
    if len(roots) > 1:
        raise UnreadableError("has a second YAML document; remove the `---` above it", roots[1].line)
    document = Document(roots[0] if roots else None)
    if document.root:
        document.data = _Builder(document, text, allow_tags).build(document.root, "")
    return document


def _is_reused(element: Element) -> bool:
    children = [pair[1] for pair in element.children] if element.is_mapping else element.children
    return element.is_referenced or any(child.is_referenced for child in children)


class _Builder:
    """Turns elements into plain data, and records lines and problems in the document."""

    def __init__(self, document: Document, text: str, allow_tags: bool) -> None:
        self.document = document
        self.text = text
        self.allow_tags = allow_tags
        self.reported: set[tuple[int, str]] = set()

    def build(self, element: Element, key: str) -> Any:
        """Return the data of the element at a dotted key."""
        self._check_usable(element)
        if element.is_mapping:
            return self._mapping(element, key)
        if isinstance(element.content, list):
            items = []
            for index, item in enumerate(element.children):
                item_key = f"{key}.{index}"
                self.document.lines[item_key] = item.line
                items.append(self.build(item, item_key))
            return items
        if isinstance(element.content, Unquoted):
            self._check_pasted_characters(element, element.content, key)
        return element.content

    def _mapping(self, element: Element, parent: str) -> dict[str, Any]:
        """Build a mapping, with the keys that `<<` merges in. A duplicate key gets a warning."""
        if element.is_flow:
            self._check_commas(element)
        inherited: dict[str, Any] = {}
        for name, value in element.children:
            for source in tree.merged_mappings(name, value) if name.is_merge_key else ():
                inherited |= self._mapping(source, parent)
        own: dict[str, Any] = {}
        first_lines: dict[str, int] = {}
        for name, value in element.children:
            if name.is_merge_key:
                continue
            tree.require_scalar_key(name)
            self._check_usable(name)
            text = str(name.content or "")
            key = f"{parent}.{text}" if parent else text
            self._check_pasted_characters(name, text, key)
            self.document.lines[key] = name.line
            if value.start == value.end:
                self.document.empty_keys.add(key)
            built = self.build(value, key)
            if text in own:
                merges = isinstance(own[text], dict) and isinstance(built, dict)
                outcome = "the two are merged" if merges else "this one wins"
                message = f"duplicate key, also on line {first_lines[text]}; {outcome}. Keep only one"
                self._report(name, Problem("warning", key, name.line, message, Kind.DUPLICATE))
                built = _overlay(own[text], built)
            own[text] = built
            first_lines.setdefault(text, name.line)
        return inherited | own

    def _check_usable(self, element: Element) -> None:
        """Refuse a value that has a custom YAML tag or a NUL character."""
        if element.tag and not self.allow_tags and not _STANDARD_TAG.fullmatch(element.tag):
            raise UnreadableError("a value that starts with ! is a YAML tag; quote it", element.line)
        if isinstance(element.content, str) and "\0" in element.content:
            raise UnreadableError("has an escape sequence for a NUL character; remove it", element.line)

    def _check_commas(self, mapping: Element) -> None:
        """Refuse `{password: a,b}`. The rest would be read as a key, and shown as an unknown one."""
        for (_, before), (key, value) in pairwise(mapping.children):
            has_colon = re.match(r"\s*:", self.text[key.end : key.end + 20])
            if isinstance(before.content, Unquoted) and value.content is None and not has_colon:
                raise UnreadableError("a value inside { } has a comma; put that value in quotes", key.line)

    def _check_pasted_characters(self, element: Element, text: str, key: str) -> None:
        """Catch the curly quotes and odd spaces that word processors and web pages put in pasted text."""
        if text.isascii():
            return
        if text[0] in CURLY_QUOTES:
            self._report(element, Problem("error", key, element.line, CURLY_ADVICE, Kind.SYNTAX))
        elif text[0] in ODD_SPACES or re.search(f"(^-|:)[{ODD_SPACES}]", text):
            raise UnreadableError(SPACE_ADVICE, element.line)

    def _report(self, element: Element, problem: Problem) -> None:
        """Record a problem once for each place in the text, however many aliases lead there."""
        if (element.start, problem.kind) not in self.reported:
            self.reported.add((element.start, problem.kind))
            self.document.problems.append(problem)


def _overlay(earlier: Any, later: Any) -> Any:
    """Merge a repeated key's later value over its earlier one.

    RKE reads a repeated block into the same structure, so both blocks count.
    """
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | {key: _overlay(earlier.get(key), value) for key, value in later.items()}
    return later
