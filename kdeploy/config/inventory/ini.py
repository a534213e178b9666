"""Ansible's INI inventory."""

import re
import shlex
from itertools import takewhile

from kdeploy.config.inventory.model import Inventory, group_name
from kdeploy.support.text_files import UNDECODED, UnreadableError
from kdeploy.support.yaml_reader.events import CURLY_QUOTES, LINE_BREAK, ODD_SPACES

_SECTION = re.compile(r"\[\s*([^:\]\s]+)(?::(\w+))?\s*\]\s*(?:[#;].*)?")
_COMMENT = r"\s+[#;].*"


def parse(text: str) -> Inventory:
    """Parse an INI inventory. Raises UnreadableError with the line of a mistake."""
    inventory = Inventory()
    group, kind = "ungrouped", "hosts"
    for number, written in enumerate(LINE_BREAK.split(text), start=1):
        line = re.sub(f"[{ODD_SPACES}\x1a]", " ", written).strip()
        if not line or line[0] in "#;":
            continue
        if section := _SECTION.fullmatch(line):
            group, kind = section[1], section[2] or "hosts"
            if kind not in ("hosts", "children", "vars"):
                raise UnreadableError(
                    "a section header must be [group], [group:children] or [group:vars]", number
                )
            inventory.group(group)
        elif kind == "vars":
            name, value = _variable(line, number)
            inventory.group(group).variables[name] = value
        elif kind == "children":
            child, *rest = _words(line, number)
            if rest or "[" in child:
                raise UnreadableError("expected one group name on each line of a :children section", number)
            inventory.group(child)
            inventory.group(group).children[group_name(child)] = None
        else:
            pattern, *pairs = _words(line, number)
            if not all(re.match(r"[^=]+=", pair) for pair in pairs):
                raise UnreadableError("after a host, write name=value with no spaces around the =", number)
            variables = dict(pair.split("=", 1) for pair in pairs)
            inventory.add_hosts(pattern, group, variables, number)
    return inventory


def _words(line: str, number: int) -> list[str]:
    """Split a line as a shell would, up to any comment."""
    # Jinja has spaces of its own: `ip={{ ansible_host }}`.
    lexer = shlex.shlex(re.sub(r"\{\{[^{}]*\}\}", lambda m: m[0].replace(" ", ""), line), posix=True)
    lexer.whitespace_split = True
    try:
        words = list(takewhile(lambda word: not word.startswith(";"), lexer))
    except ValueError:
        raise UnreadableError("has a quote that is not closed", number) from None
    if not words or not words[0]:
        raise UnreadableError("expected a host or group name", number)
    for word in words:
        _check_characters(word.partition("=")[2] or word, number)
    return words


def _variable(line: str, number: int) -> tuple[str, str]:
    """Parse a `name=value` line of a `:vars` section."""
    name, equals, value = (part.strip() for part in line.partition("="))
    if not equals:
        raise UnreadableError("in a :vars section, write name=value", number)
    quoted = re.fullmatch(rf"""(["'])((?:\\.|(?!\1)[^\\])*)\1(?:{_COMMENT})?""", value)
    value = re.sub(rf"\\([\\{quoted[1]}])", r"\1", quoted[2]) if quoted else re.split(r"\s[#;]", value)[0]
    _check_characters(value, number)
    return name, value.strip()


def _check_characters(value: str, number: int) -> None:
    """Refuse a value that starts with a curly quote, or that is not UTF-8 text."""
    if value.startswith(tuple(CURLY_QUOTES)):
        raise UnreadableError("has curly quotes; retype them as straight ones (\" or ')", number)
    if UNDECODED.search(value) or "\0" in value:
        raise UnreadableError("has text that is not UTF-8; save the file as UTF-8", number)
