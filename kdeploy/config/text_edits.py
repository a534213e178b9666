"""Adds and removes the items of a YAML list or mapping in a text, in the style that is there."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from kdeploy.config.written import Settings
from kdeploy.support.yaml_reader.events import LINE_BREAK
from kdeploy.support.yaml_reader.tree import Element, Unquoted
from kdeploy.support.yaml_reader.values import typed

_REST_OF_LINE = re.compile(r"[ \t]*(?:#[^\r\n]*)?(?:\r\n|[\r\n]|\Z)")
_COMMA = re.compile(r"(?:\s|#[^\r\n]*[\r\n])*(,[ \t]*)")
_PLAIN = re.compile(r"(?!(?i:null)$)[\w/][\w./-]*|~/[\w./-]+", re.ASCII)


class Edit(NamedTuple):
    """Text that takes the place of a span."""

    start: int
    end: int
    text: str = ""


def applied(text: str, edits: Sequence[Edit]) -> str:
    """Return the text with these edits, whose spans may overlap. New lines end as the text's own do."""
    line_end = found[0] if (found := LINE_BREAK.search(text)) else "\n"
    pieces, position = [], 0
    for edit in sorted(edits, key=lambda edit: edit[:2]):
        # A last line without a line break needs none if it has just been cut.
        new = edit.text.removeprefix("\n") if position == len(text) else edit.text
        pieces += [text[position : edit.start], new.replace("\n", line_end)]
        position = max(position, edit.end)
    return "".join(pieces) + text[position:]


def removal(text: str, collection: Element, positions: Collection[int]) -> list[Edit]:
    """Return the edits that take these items out of a list or a mapping. Comments above and below them stay."""
    spans = _spans(collection)
    if collection.is_flow:
        return _flow_removal(text, spans, set(positions))
    edits = []
    for index in positions:
        start, end = spans[index]
        if not collection.is_mapping:
            edits.append(Edit(_dash_line(text, start), _next_line(text, end)))
        elif text[
            _line_start(text, start) : start
        ].strip():  # it follows the dash, which the next key then does
            edits.append(
                Edit(start, next(s for i, (s, _) in enumerate(spans) if i > index and i not in positions))
            )
        else:
            edits.append(Edit(_line_start(text, start), _next_line(text, end)))
    return edits


def new_value(value: Element, new: Any, *, as_json: bool) -> Edit:
    """Return the edit that gives a mapping's key another value."""
    space = " " if value.start == value.end else ""
    return Edit(value.start, value.end, space + _inline(new, as_json))


def new_keys(text: str, mapping: Element, pairs: Settings, *, as_json: bool) -> Edit:
    """Return the edit that adds keys to the end of a mapping."""
    if mapping.is_flow:
        return _flow_addition(text, mapping, [_pair(key, value, as_json) for key, value in pairs.items()])
    start, _ = _spans(mapping)[0]
    indent = " " * (start - _line_start(text, start))
    return _lines_after(text, mapping, [indent + line for line in _block_lines(pairs)])


def new_entries(text: str, sequence: Element, entries: Sequence[Settings], *, as_json: bool) -> Edit:
    """Return the edit that adds mappings to the end of a list, each in the style of the last one there."""
    if sequence.is_flow:
        return _flow_addition(text, sequence, [_inline(entry, as_json) for entry in entries])
    last = sequence.children[-1]
    dash_line = _dash_line(text, last.start)
    indent = text[dash_line : text.index("-", dash_line)]
    return _lines_after(text, sequence, [indent + line for line in _entry_lines(entries, last.is_flow)])


def first_entries(text: str, key: Element, value: Element, entries: Sequence[Settings]) -> list[Edit]:
    """Return the edits that write a list under a top-level key which has none."""
    lines = [f"  {line}" for line in _entry_lines(entries, on_one_line=True)]
    return [Edit(text.index(":", key.end) + 1, value.end), _lines_after(text, value, lines)]


def _spans(collection: Element) -> list[tuple[int, int]]:
    if collection.is_mapping:
        return [(key.start, max(key.end, value.end)) for key, value in collection.children]
    return [(item.start, item.end) for item in collection.children]


def _line_start(text: str, index: int) -> int:
    return max(text.rfind("\n", 0, index), text.rfind("\r", 0, index)) + 1


def _next_line(text: str, end: int) -> int:
    """Return the start of the line after the last content before `end`."""
    line_break = LINE_BREAK.search(text, len(text[:end].rstrip()))
    return line_break.end() if line_break else len(text)


def _dash_line(text: str, entry_start: int) -> int:
    start = _line_start(text, entry_start)
    while start and not text[start:entry_start].lstrip().startswith("-"):
        start = _line_start(text, start - 1)
    return start


def _lines_after(text: str, element: Element, lines: list[str]) -> Edit:
    position = _next_line(text, element.end)
    lead = "" if text[position - 1] in "\r\n" else "\n"
    return Edit(position, position, lead + "".join(f"{line}\n" for line in lines))


def _flow_removal(text: str, spans: list[tuple[int, int]], leaving: set[int]) -> list[Edit]:
    """Cut items and their commas from between brackets."""
    commas = [_COMMA.match(text, end) for _, end in spans]
    edits = []
    for index in leaving:
        (start, end), comma = spans[index], commas[index]
        if comma and text[end : comma.start(1)].strip(" \t"):
            edits.append(Edit(*comma.span(1)))
        elif comma:
            end = comma.end()
        line_start, rest = _line_start(text, start), _REST_OF_LINE.match(text, end)
        has_own_lines = not text[line_start:start].strip()
        edits.append(Edit(line_start, rest.end()) if rest and has_own_lines else Edit(start, end))
    # The file may be JSON, where a comma after the last item is an error.
    last = max(set(range(len(spans))) - leaving, default=None)
    if last is not None and not commas[-1] and (comma := commas[last]):
        before_comment = text.startswith("#", comma.end())
        edits.append(Edit(comma.start(1), comma.start(1) + 1 if before_comment else comma.end()))
        if not (text[comma.end() : spans[last + 1][0]].strip() or _REST_OF_LINE.match(text, spans[-1][1])):
            edits.append(Edit(comma.end(), spans[last + 1][0]))  # the bracket moves up to the last item
    return edits


def _flow_addition(text: str, collection: Element, items: list[str]) -> Edit:
    """Add items between brackets: on lines of their own if the last one has its own."""
    if not (spans := _spans(collection)):
        return Edit(collection.end - 1, collection.end - 1, ", ".join(items))
    start, end = spans[-1]
    indent = text[_line_start(text, start) : start]
    separator = ", " if indent.strip() else f",\n{indent}"
    return Edit(end, end, "".join(separator + item for item in items))


def _block_lines(pairs: Settings) -> list[str]:
    lines = []
    for key, value in pairs.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            lines += [f"{key}:", *(f"  {line}" for line in _entry_lines(value, on_one_line=True))]
        else:
            lines.append(_pair(key, value, as_json=False))
    return lines


def _entry_lines(entries: Sequence[Settings], on_one_line: bool) -> list[str]:
    blocks = ([_inline(entry, as_json=False)] if on_one_line else _block_lines(entry) for entry in entries)
    return [("  " if number else "- ") + line for block in blocks for number, line in enumerate(block)]


def _pair(key: str, value: Any, as_json: bool) -> str:
    return f"{_inline(key, as_json)}: {_inline(value, as_json)}"


def _inline(value: Any, as_json: bool) -> str:
    """Write a value on one line. Text is quoted unless it reads back as the same text."""
    if isinstance(value, dict):
        return "{" + ", ".join(_pair(key, item, as_json) for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(_inline(item, as_json) for item in value) + "]"
    is_text = isinstance(typed(Unquoted(value)), str)
    if isinstance(value, Unquoted) and not is_text:
        return str(value)
    return str(value) if is_text and not as_json and _PLAIN.fullmatch(value) else json.dumps(value)
