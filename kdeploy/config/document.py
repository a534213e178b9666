"""YAML as dicts, lists and written text, with the line of every key."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import events as yaml

from kdeploy.config.problems import Kind, Problem
from kdeploy.config.yaml_events import CURLY_ADVICE, CURLY_QUOTES, ODD_SPACES, SPACE_ADVICE, events
from kdeploy.support.text_files import UNDECODED, UnreadableError

MAX_DEPTH = 60
MAX_VALUES = 500_000
# More than a cluster has nodes, and few enough to be read within a second.
MAX_ENTRIES = 6_000
MAX_CHARACTERS = 50_000_000

_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_STANDARD_TAG = re.compile(r"!|tag:yaml\.org,2002:(str|int|float|bool|null|map|seq|merge)")
# Block scalars, quoted text and comments, in which a separator means nothing.
_TEXTS = re.compile(
    r"""^( *)[^\n]*[:-] +[|>][^\n]{0,200}\n(?:\1 [^\n]*\n|\r?\n)*+|"(?:[^"\\]|\\.)*+"|'[^'\n]*'|#[^\n]*""",
    re.MULTILINE,
)
_UNUSABLE = re.compile("[\0\ud800-\udfff]")


class Unquoted(str):
    """A scalar written without quotes, which YAML may read as a number or a boolean."""

    __slots__ = ()


@dataclass(slots=True)
class Element:
    """One value as it stands in the text. An alias shares its anchor's content."""

    content: "str | list[Element] | list[tuple[Element, Element]] | None"
    line: int
    start: int
    end: int
    is_mapping: bool = False
    is_flow: bool = False
    is_alias: bool = False
    is_referenced: bool = False
    values: int = 1
    characters: int = 0
    depth: int = 0

    @property
    def children(self) -> list[Any]:
        return self.content if isinstance(self.content, list) else []


@dataclass
class Document:
    root: Element | None = None
    data: Any = None
    lines: dict[str, int] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    def line_of(self, key: str) -> int | None:
        """The line of a dotted key, or of its nearest parent that is written."""
        while key and key not in self.lines:
            key = key.rpartition(".")[0]
        return self.lines.get(key)

    def anchor_holders(self) -> set[str]:
        """Top-level keys whose value is there to be reused."""
        pairs = self.root.children if self.root and self.root.is_mapping else []
        return {key.content for key, value in pairs if _is_reused(value)}


def parse(text: str, *, allow_tags: bool = False) -> Document:
    """With `allow_tags`, a value under a foreign tag such as `!vault` is read as its text."""
    _check_size(text)
    stream = events(text)
    roots = [
        _Composer(stream, text, allow_tags).compose(next(stream), 0)
        for event in stream
        if isinstance(event, yaml.DocumentStartEvent)
    ]
    filled = [root for root in roots if root.content is not None]
    if len(filled) > 1:
        raise UnreadableError("has a second YAML document; remove the `---` above it", filled[1].line)
    document = Document(filled[0] if filled else None)
    if document.root:
        document.data = _Builder(document).build(document.root, "")
    return document


def _check_size(text: str) -> None:
    """Counting separators is instant, where parsing that many values takes half a minute."""
    if len(text) > MAX_VALUES and sum(map(_TEXTS.sub("", text).count, (",", "- ", ": "))) > MAX_VALUES:
        raise UnreadableError(f"is too large: it has more than {MAX_VALUES:,} values")


def _is_reused(element: Element) -> bool:
    children = [pair[1] for pair in element.children] if element.is_mapping else element.children
    return element.is_referenced or any(child.is_referenced for child in children)


class _Composer:
    def __init__(self, stream: Iterator[Any], text: str, allow_tags: bool) -> None:
        self.stream = stream
        self.text = text
        self.allow_tags = allow_tags
        self.anchors: dict[str, Element] = {}

    def compose(self, event: Any, depth: int) -> Element:
        element = Element(None, event.start_mark.line + 1, event.start_mark.index, event.end_mark.index)
        if isinstance(event, yaml.AliasEvent):
            self._follow(event, element)
        else:
            if event.tag and not self.allow_tags and not _STANDARD_TAG.fullmatch(str(event.tag)):
                raise UnreadableError("a value that starts with ! is a YAML tag; quote it", element.line)
            if isinstance(event, yaml.ScalarEvent):
                self._read_scalar(event, element)
            elif depth <= MAX_DEPTH:
                self._read_collection(event, element, depth)
            if event.anchor:
                self.anchors[event.anchor] = element
        if depth + element.depth > MAX_DEPTH:
            raise UnreadableError(f"is nested more than {MAX_DEPTH} levels deep", element.line)
        return element

    def _follow(self, event: Any, element: Element) -> None:
        target = self.anchors.get(event.anchor)
        if target is None:
            advice = "define the &anchor above it, or quote a value that starts with *"
            raise UnreadableError(f"has an alias without an anchor; {advice}", element.line)
        target.is_referenced = element.is_alias = True
        element.content, element.is_mapping, element.depth = target.content, target.is_mapping, target.depth
        element.values, element.characters = target.values, target.characters

    def _read_scalar(self, event: Any, element: Element) -> None:
        value = event.value
        if "\ufffd" in value and UNDECODED.search(self.text, element.start, element.end):
            quoted = self.text[element.start] in "\udc91\udc92\udc93\udc94"
            message = CURLY_ADVICE if quoted else "has text that is not UTF-8; save the file as UTF-8"
            raise UnreadableError(message, element.line)
        if event.style == '"' and _UNUSABLE.search(value):
            value = _join_surrogates(value, element.line)
        element.characters = len(value)
        if event.style or str(event.tag).endswith(":str"):
            element.content = value
        elif value not in _NULLS:
            element.content = Unquoted(value)

    def _read_collection(self, event: Any, element: Element, depth: int) -> None:
        element.is_mapping = isinstance(event, yaml.MappingStartEvent)
        element.is_flow = bool(event.flow_style)
        children: list[Element] = []
        while not isinstance(inner := next(self.stream), yaml.CollectionEndEvent):
            child = self.compose(inner, depth + 1)
            children.append(child)
            element.values += child.values
            element.characters += child.characters
            element.depth = max(element.depth, child.depth + 1)
            if child.end > child.start:
                element.end = child.end
            if len(children) > MAX_ENTRIES * (2 if element.is_mapping else 1):
                raise UnreadableError(f"has more than {MAX_ENTRIES:,} entries in one block", element.line)
            if element.values > MAX_VALUES or element.characters > MAX_CHARACTERS:
                limit = f"{MAX_VALUES:,} values or {MAX_CHARACTERS // 1_000_000} MB"
                raise UnreadableError(f"is too large: with aliases expanded it passes {limit}", child.line)
        if element.is_flow and element.is_mapping:
            self._check_commas(children)
        if element.is_flow:
            element.end = inner.end_mark.index
        element.content = (
            list(zip(children[::2], children[1::2], strict=True)) if element.is_mapping else children
        )

    def _check_commas(self, children: list[Element]) -> None:
        """The rest of such a value would be read as a key, and a password be half shown as an unknown one."""
        for before, key, value in zip(children[1::2], children[2::2], children[3::2], strict=False):
            has_colon = re.match(r"\s*:", self.text[key.end : key.end + 20])
            if isinstance(before.content, Unquoted) and value.content is None and not has_colon:
                raise UnreadableError("a value inside { } has a comma; put that value in quotes", key.line)


def _join_surrogates(value: str, line: int) -> str:
    """JSON writes a character outside the basic plane as two escapes."""
    try:
        if "\0" not in value:
            return value.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        pass
    raise UnreadableError("has an escape for a NUL or an invalid character; remove it", line)


class _Builder:
    def __init__(self, document: Document) -> None:
        self.document = document
        self.reported: set[tuple[int, str]] = set()

    def build(self, element: Element, key: str) -> Any:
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
            self._check_typing(element, element.content, key)
        return element.content

    def _mapping(self, element: Element, parent: str) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        for name, value in element.children:
            if _is_merge(name):
                for source in reversed([value] if value.is_mapping else value.children or [value]):
                    if not source.is_mapping:
                        raise UnreadableError("`<<` takes a mapping or a list of mappings", name.line)
                    inherited |= self._mapping(source, parent)
        own: dict[str, Any] = {}
        first_lines: dict[str, int] = {}
        for name, value in element.children:
            if _is_merge(name):
                continue
            if isinstance(name.content, list):
                advice = "render the template first, or quote a value that starts with {{"
                raise UnreadableError(f"has a list or mapping as a key; {advice}", name.line)
            text = str(name.content or "")
            key = f"{parent}.{text}" if parent else text
            self._check_typing(name, text, key)
            self.document.lines[key] = name.line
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

    def _check_typing(self, element: Element, text: str, key: str) -> None:
        """Catch what word processors and web pages do to pasted text."""
        if text.isascii():
            return
        if text[0] in CURLY_QUOTES:
            self._report(element, Problem("error", key, element.line, CURLY_ADVICE, Kind.SYNTAX))
        elif text[0] in ODD_SPACES or re.search(f"(^-|:)[{ODD_SPACES}]", text):
            raise UnreadableError(SPACE_ADVICE, element.line)

    def _report(self, element: Element, problem: Problem) -> None:
        if (element.start, problem.kind) not in self.reported:
            self.reported.add((element.start, problem.kind))
            self.document.problems.append(problem)


def _is_merge(key: Element) -> bool:
    return isinstance(key.content, Unquoted) and key.content == "<<"


def _overlay(earlier: Any, later: Any) -> Any:
    """RKE reads a repeated block into the same structure, so both blocks count."""
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | {key: _overlay(earlier.get(key), value) for key, value in later.items()}
    return later


_BOOLEANS = {
    spelling: truth
    for truth, words in ((True, "y yes true on"), (False, "n no false off"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}


def typed(value: Any) -> Any:
    """Give unquoted scalars the types that Kubernetes' own YAML reader would."""
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [typed(item) for item in value]
    if not isinstance(value, Unquoted):
        return value
    if value in _BOOLEANS:
        return _BOOLEANS[value]
    if re.fullmatch(r"[-+]?0[0-7]{1,21}", value):
        return int(value, 8)
    if re.fullmatch(r"[-+]?(0|[1-9][0-9]{0,18}|0x[0-9a-fA-F]{1,16}|0o[0-7]{1,21})", value):
        return int(value, 0)
    if re.fullmatch(r"[-+]?([0-9]{1,18}\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?", value):
        return float(value)
    return str(value)
