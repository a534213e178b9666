"""Composes YAML into elements, each with its line and its span in the text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from kdeploy.support.text_files import UNDECODED, UnreadableError
from kdeploy.support.yaml_reader import masking
from kdeploy.support.yaml_reader.events import CURLY_ADVICE, events

STANDARD_TAGS = "tag:yaml.org,2002:"
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_TAGS_OF_TYPED_SCALARS = frozenset(STANDARD_TAGS + name for name in ("bool", "int", "float", "null", "merge"))
_SUSPECT_CHARACTER = re.compile(f"\ufffd|{masking.MASKS.pattern}")


@dataclass(frozen=True)
class Limits:
    """How large a document may be, with its aliases expanded."""

    depth: int
    entries: int
    """In one list or mapping."""
    values: int
    characters: int


class Unquoted(str):
    """A scalar that YAML may read as a number or a boolean, as it has no quotes or a tag that says so."""

    __slots__ = ()


@dataclass(slots=True)
class Element:
    """One value as it stands in the text. An alias shares its anchor's content."""

    content: "str | list[Element] | list[tuple[Element, Element]] | None"
    line: int
    start: int
    end: int
    tag: str | None = None
    is_mapping: bool = False
    is_flow: bool = False
    is_alias: bool = False
    is_referenced: bool = False
    values: int = 1
    characters: int = 0
    depth: int = 0

    @property
    def children(self) -> list[Any]:
        """A list's items, or a mapping's pairs of key and value."""
        return self.content if isinstance(self.content, list) else []

    @property
    def is_merge_key(self) -> bool:
        return isinstance(self.content, Unquoted) and self.content == "<<"


def documents(text: str, limits: Limits) -> Iterator[Element]:
    """Yield the root of each document that is not empty."""
    stream = events(text)
    for event in stream:
        if isinstance(event, yaml.DocumentStartEvent):
            root = _Composer(stream, text, limits).compose(next(stream), 0)
            if root.content is not None:
                yield root


def merged_mappings(key: Element, value: Element) -> list[Element]:
    """List the mappings that a `<<` key brings in. Of two that have a key, the later in this list wins."""
    sources = [value] if value.is_mapping else value.children or [value]
    if not all(source.is_mapping for source in sources):
        raise UnreadableError("the value of `<<` must be a mapping or a list of mappings", key.line)
    return sources[::-1]


def require_scalar_key(key: Element) -> None:
    """Raise UnreadableError if a mapping's key is itself a list or a mapping."""
    if isinstance(key.content, list):
        advice = "render the template first, or quote a value that starts with {{"
        raise UnreadableError(f"has a list or mapping as a key; {advice}", key.line)


class _Composer:
    """Builds one document's elements from libyaml's events, within the limits."""

    def __init__(self, stream: Iterator[Any], text: str, limits: Limits) -> None:
        self.stream = stream
        self.text = text
        self.limits = limits
        self.anchors: dict[str, Element] = {}

    def compose(self, event: Any, depth: int) -> Element:
        """Build the element that starts with this event, reading its children from the stream."""
        element = Element(None, event.start_mark.line + 1, event.start_mark.index, event.end_mark.index)
        if isinstance(event, yaml.AliasEvent):
            self._resolve_alias(event, element)
        else:
            element.tag = event.tag
            if isinstance(event, yaml.ScalarEvent):
                self._read_scalar(event, element)
            elif depth <= self.limits.depth:
                self._read_collection(event, element, depth)
            if event.anchor:
                self.anchors[event.anchor] = element
        if depth + element.depth > self.limits.depth:
            raise UnreadableError(f"is nested more than {self.limits.depth} levels deep", element.line)
        return element

    def _resolve_alias(self, event: Any, element: Element) -> None:
        target = self.anchors.get(event.anchor)
        if target is None:
            advice = "define the &anchor above it, or quote a value that starts with *"
            raise UnreadableError(f"has an alias without an anchor; {advice}", element.line)
        target.is_referenced = element.is_alias = True
        element.content, element.tag, element.is_mapping = target.content, target.tag, target.is_mapping
        element.values, element.characters, element.depth = target.values, target.characters, target.depth

    def _read_scalar(self, event: Any, element: Element) -> None:
        value = event.value
        if not value.isascii() and _SUSPECT_CHARACTER.search(value):
            value = self._unmask(value, element, double_quoted=event.style == '"')
        element.characters = len(value)
        if event.tag not in _TAGS_OF_TYPED_SCALARS and (event.style or event.tag):
            element.content = value
        elif value not in _NULLS:
            element.content = Unquoted(value)

    def _unmask(self, value: str, element: Element, *, double_quoted: bool) -> str:
        """Undo the masking of a scalar, and refuse one that held bytes which are not text."""
        if UNDECODED.search(self.text, element.start, element.end):
            quoted = self.text[element.start] in "\udc91\udc92\udc93\udc94"  # Windows-1252's curly quotes
            message = CURLY_ADVICE if quoted else "has text that is not UTF-8; save the file as UTF-8"
            raise UnreadableError(message, element.line)
        try:
            return masking.unmasked(value, double_quoted=double_quoted)
        except ValueError:
            raise UnreadableError(
                "has an escape sequence for an invalid character; remove it", element.line
            ) from None

    def _read_collection(self, event: Any, element: Element, depth: int) -> None:
        element.is_mapping = isinstance(event, yaml.MappingStartEvent)
        element.is_flow = bool(event.flow_style)
        limits = self.limits
        most_children = limits.entries * (2 if element.is_mapping else 1)
        children: list[Element] = []
        for inner in self.stream:
            if isinstance(inner, yaml.CollectionEndEvent):
                break
            child = self.compose(inner, depth + 1)
            children.append(child)
            element.values += child.values
            element.characters += child.characters
            element.depth = max(element.depth, child.depth + 1)
            if child.end > child.start:
                element.end = child.end
            if len(children) > most_children:
                raise UnreadableError(f"has more than {limits.entries:,} entries in one block", element.line)
            if element.values > limits.values or element.characters > limits.characters:
                limit = f"{limits.values:,} values or {limits.characters // 1_000_000} MB"
                raise UnreadableError(
                    f"is too large: with its YAML aliases expanded, it exceeds {limit}", child.line
                )
        if element.is_flow:
            element.end = inner.end_mark.index
        element.content = (
            list(zip(children[::2], children[1::2], strict=True)) if element.is_mapping else children
        )
