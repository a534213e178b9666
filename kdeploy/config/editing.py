"""Takes nodes out of a cluster file, leaving every other byte as it is."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from kdeploy.config import document
from kdeploy.config.nodes import Node, Role
from kdeploy.support.atomic import rewrite
from kdeploy.support.errors import InputError
from kdeploy.support.text_files import UnreadableError, decode, encode_like, read_bytes
from kdeploy.support.yaml_reader.events import LINE_BREAK
from kdeploy.support.yaml_reader.tree import Element

Span = tuple[int, int]

_REST_OF_LINE = re.compile(r"[ \t]*(?:#[^\r\n]*)?(?:\r\n|[\r\n]|\Z)")
_COMMA = re.compile(r"(?:\s|#[^\r\n]*[\r\n])*(,[ \t]*)")


def check_removable(path: Path, names: Collection[str]) -> None:
    """Raise what `remove_nodes` would, without writing."""
    _content_without(path, names)


def remove_nodes(path: Path, names: Collection[str]) -> None:
    """Delete these nodes' entries from a cluster file, keeping its owner and mode.

    A name that the file does not list is ignored.
    """
    content = _content_without(path, names)
    if content is None:
        return
    rewrite(path, content)


def _content_without(path: Path, names: Collection[str]) -> bytes | None:
    """Return the file's content without these nodes, or None if it lists none of them.

    Raises InputError if the file cannot be edited, or if anything else in it would change.
    """

    def refusal(reason: str) -> InputError:
        return InputError(
            f"{path}: cannot take out {', '.join(sorted(names))}: {reason}",
            code="config_not_editable",
            remedy="Remove the entry by hand and run `kdeploy up`, or pass --keep-config.",
        )

    try:
        content = read_bytes(path)
        parsed = document.parse(before := decode(content))
    except UnreadableError as failure:
        raise refusal(f"the file {failure}") from None
    nodes = parsed.data.get("nodes") if isinstance(parsed.data, dict) else None
    if not isinstance(nodes, list) or parsed.root is None:
        raise refusal("the file has no list of nodes")
    wanted = {name.lower() for name in names}
    leaving = {index for index, entry in enumerate(nodes) if _node_name(entry) in wanted}
    if not leaving:
        return None
    if not (path.is_file() and os.access(path, os.W_OK) and os.access(path.resolve().parent, os.W_OK)):
        raise refusal("the file or its folder is read-only")

    lists = [value for key, value in parsed.root.children if key.content == "nodes"]
    if not lists or lists[-1].is_alias:
        raise refusal("the list of nodes comes from an anchor")
    find_spans = _flow_spans if lists[-1].is_flow else _block_spans
    text = _cut(before, find_spans(before, lists[-1].children, leaving))

    expected = parsed.data | {"nodes": [entry for index, entry in enumerate(nodes) if index not in leaving]}
    with suppress(UnreadableError):
        if document.parse(text).data == expected:
            return encode_like(content, text)
    raise refusal("other settings would change with it, as when its entry defines an anchor that they use")


def _node_name(entry: Any) -> str | None:
    """Return the name that a node's entry gives it, or None if the entry is not valid."""
    if isinstance(entry, dict):
        naming = {key: entry.get(key) for key in ("address", "hostname_override")}
        with suppress(ValidationError):
            return Node.model_validate(naming | {"role": [Role.WORKER]}).name
    return None


def _line_start(text: str, index: int) -> int:
    return max(text.rfind("\n", 0, index), text.rfind("\r", 0, index)) + 1


def _block_spans(text: str, entries: list[Element], leaving: set[int]) -> list[Span]:
    """Return the spans to cut from a block list: whole lines, from an entry's dash to its last value.

    Comments above and below the entry stay.
    """
    spans = []
    for entry in (entries[index] for index in leaving):
        start = _line_start(text, entry.start)
        while start and not text[start : entry.start].lstrip().startswith("-"):
            start = _line_start(text, start - 1)
        end = len(text[: entry.end].rstrip())
        line_break = LINE_BREAK.search(text, end)
        spans.append((start, line_break.end() if line_break else len(text)))
    return spans


def _flow_spans(text: str, entries: list[Element], leaving: set[int]) -> list[Span]:
    """Return the spans to cut from a list in brackets: the entries and their commas."""
    commas = [_COMMA.match(text, entry.end) for entry in entries]
    spans = []
    for index in leaving:
        start, end, comma = entries[index].start, entries[index].end, commas[index]
        if comma and text[end : comma.start(1)].strip(" \t"):
            spans.append(comma.span(1))
        elif comma:
            end = comma.end()
        line_start, rest = _line_start(text, start), _REST_OF_LINE.match(text, end)
        spans.append(
            (line_start, rest.end()) if rest and not text[line_start:start].strip() else (start, end)
        )
    # The file may be JSON, where a comma after the last entry is an error.
    last = max(set(range(len(entries))) - leaving, default=None)
    if last is not None and not commas[-1] and (comma := commas[last]):
        before_comment = text.startswith("#", comma.end())
        spans.append((comma.start(1), comma.start(1) + 1 if before_comment else comma.end()))
    return spans


def _cut(text: str, spans: list[Span]) -> str:
    """Return the text without these spans, which may overlap."""
    pieces, position = [], 0
    for start, end in sorted(spans):
        pieces.append(text[position:start])
        position = max(position, end)
    return "".join(pieces) + text[position:]
