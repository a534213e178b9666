"""Writes a cluster file's data as YAML that reads back as the same data."""

from collections.abc import Iterator
from typing import Any

import yaml

from kdeploy.support.yaml_reader.events import require_libyaml
from kdeploy.support.yaml_reader.tree import Unquoted
from kdeploy.support.yaml_reader.values import typed

_SPECIAL_WORDS = ("", "~", "null", "Null", "NULL", "<<")
_NO_WRAPPING = 1 << 30


def as_yaml(data: Any) -> str:
    """Write mappings, lists and text. A scalar that was unquoted stays so, and other text never becomes a number."""
    require_libyaml()
    events = (
        yaml.StreamStartEvent(),
        yaml.DocumentStartEvent(explicit=False),
        *_events(data),
        yaml.DocumentEndEvent(explicit=False),
        yaml.StreamEndEvent(),
    )
    return str(yaml.emit(events, Dumper=yaml.CSafeDumper, allow_unicode=True, width=_NO_WRAPPING))


def _events(value: Any) -> Iterator[yaml.Event]:
    if isinstance(value, dict):
        yield yaml.MappingStartEvent(None, None, True, flow_style=value.keys() in ({"env"}, {"file"}))
        for key, item in value.items():
            yield _scalar(key)
            yield from _events(item)
        yield yaml.MappingEndEvent()
    elif isinstance(value, list):
        yield yaml.SequenceStartEvent(None, None, True, flow_style=False)
        for item in value:
            yield from _events(item)
        yield yaml.SequenceEndEvent()
    else:
        yield _scalar(Unquoted("null") if value is None else value)


def _scalar(text: str) -> yaml.ScalarEvent:
    is_plain = isinstance(text, Unquoted) or (
        text.isascii() and text not in _SPECIAL_WORDS and isinstance(typed(Unquoted(text)), str)
    )
    style = None if is_plain and "\n" not in text else "|" if "\n" in text and text.isascii() else '"'
    return yaml.ScalarEvent(None, None, (is_plain, True), str(text), style=style)
