"""Turns YAML into the values that kubectl and Helm make of it."""

import base64
import binascii
import json
import math
import re
from typing import Any

from kdeploy.support.text_files import UnreadableError, decode
from kdeploy.support.yaml_reader import tree
from kdeploy.support.yaml_reader.tree import Element, Limits, Unquoted

# Room for the largest custom resource definitions and chart indexes.
GENEROUS = Limits(depth=200, entries=1_000_000, values=5_000_000, characters=200_000_000)

_BOOLEANS = {
    spelling: truth
    for truth, words in ((True, "y yes true on"), (False, "n no false off"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(?P<octal>0[0-7]*)|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_LONGEST_NUMBER = 400
_INT64 = range(-(1 << 63), 1 << 63)


def typed(value: Any) -> Any:
    """Give the unquoted scalars in a value the types that Kubernetes' own YAML reader would."""
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [typed(item) for item in value]
    return _typed_scalar(value) if isinstance(value, Unquoted) else value


def as_kubectl_reads(element: Element) -> Any:
    """Make an element's value, with typed scalars. Mappings get text keys, as in JSON."""
    content = element.content
    if isinstance(content, Unquoted):
        return _typed_scalar(content)
    if isinstance(content, str):
        return _decode_binary(element) if element.tag == f"{tree.STANDARD_TAGS}binary" else content
    if not element.is_mapping:
        return content and [as_kubectl_reads(item) for item in element.children]
    mapping: dict[str, Any] = {}
    for key, value in element.children:
        if key.is_merge_key:
            # Against YAML's rule, and as in kubectl, this also replaces the keys above it.
            for source in tree.merged_mappings(key, value):
                mapping |= as_kubectl_reads(source)
            continue
        tree.require_scalar_key(key)
        if (name := as_kubectl_reads(key)) is None:
            raise UnreadableError("has an empty or null key; quote it", key.line)
        mapping[name if isinstance(name, str) else json.dumps(name)] = as_kubectl_reads(value)
    return mapping


def load_as_text(content: bytes | str) -> Any:
    """Read a file's first document with every scalar as it is written, so that version 1.10 stays 1.10."""

    def value(element: Element) -> Any:
        if element.is_mapping:
            return {str(key.content): value(item) for key, item in element.children}
        if isinstance(element.content, list):
            return [value(item) for item in element.children]
        return None if element.content is None else str(element.content)

    text = decode(content) if isinstance(content, bytes) else content
    return next(map(value, tree.documents(text, GENEROUS)), None)


def _typed_scalar(text: str) -> bool | int | float | str:
    """Read an unquoted scalar as a boolean or a number where kubectl would, and otherwise as text."""
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    if text[0] not in "0123456789+-." or len(text) > _LONGEST_NUMBER:
        return str(text)
    digits = text if text[0] == "." else text.replace("_", "")
    if integer := _INTEGER.fullmatch(digits):
        whole = int(digits, 8 if integer["octal"] else 0)
        if _INT64.start <= whole < 1 << 64:
            return whole if whole in _INT64 else float(whole)
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        # kubectl passes it through JSON, where 1e3 becomes 1000.
        return int(number) if number.is_integer() and int(number) in _INT64 else number
    return str(text)


def _decode_binary(element: Element) -> str:
    try:
        return base64.b64decode(str(element.content)).decode(errors="replace")
    except binascii.Error:
        raise UnreadableError("has a !!binary value that is not base64", element.line) from None
