"""Old and new values side by side, field by field, with secrets masked."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any

from kdeploy.model.results import MASK, Difference
from kdeploy.support.redaction import REMOVED, SENSITIVE_NAME, Redactor

# `token-file` and `secretName` only say where a secret is.
_NAMES_A_LOCATION = re.compile(r"(file|path|dir|name|ref|ttl|expiration|seconds)$", re.I)
_IS_LOGIN = re.compile(r"(^|[_-])(auth|authorization|pass|pwd|key-data)$", re.I)
_ASSIGNED = re.compile(rf"((?:{SENSITIVE_NAME.pattern})[\w-]*[\"']?[ \t]*[:=][ \t]*)\S.*", re.I)

Path = tuple[str, ...]


class Differ:
    """Compares values for `plan`, and masks the secrets among them.

    An old secret is in no file of the user's any more, so names and shapes decide as well as known values.
    """

    def __init__(self, secrets: Iterable[str]) -> None:
        self._redact = Redactor(secrets)

    def compare(self, subject: str, old: Any, new: Any, *, secret: bool = False) -> Iterator[Difference]:
        """Yield the differences between two texts or nested values. None stands for one that is absent."""
        before, after = dict(_leaves(old, ())), dict(_leaves(new, ()))
        for path in {**after, **before}:
            if (pair := (before.get(path), after.get(path)))[0] == pair[1]:
                continue
            place = " ".join(filter(None, (subject, ".".join(filter(None, path)))))
            if secret or _names_a_secret(path, pair) or any(map(self._holds_a_secret, pair)):
                yield masked(place, *pair)
            elif any("\n" in text for text in pair if text):
                yield from self._compare_lines(place, *((text or "").splitlines() for text in pair))
            else:
                yield Difference(place, *map(self._redacted, pair))

    def _holds_a_secret(self, text: str | None) -> bool:
        return bool(text and ("PRIVATE KEY" in text or self._redact.knows_any_in(text)))

    def _compare_lines(self, place: str, old: list[str], new: list[str]) -> Iterator[Difference]:
        """Yield a difference for each run of lines that has changed."""
        for kind, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
            if kind != "equal":
                texts = (
                    "\n".join(lines) if lines else None for lines in (old[start:end], new[new_start:new_end])
                )
                yield Difference(f"{place}, line {new_start + 1}", *map(self._redacted, texts))

    def _redacted(self, text: str | None) -> str | None:
        """Return a text with its secrets masked."""
        return text and _ASSIGNED.sub(rf"\1{MASK}", self._redact(text)).replace(REMOVED, MASK)


def masked(place: str, old: object, new: object) -> Difference:
    """Return a difference that shows only whether each value is present."""
    return Difference(place, None if old is None else MASK, None if new is None else MASK)


def by_flag(words: Sequence[str]) -> dict[str, str]:
    """Split a command line into values by flag. The words before the first flag stand under empty text."""
    values: dict[str, list[str]] = {}
    flag = ""
    for word in words:
        if word.startswith("--") and word != "--":
            flag, equals, value = word.partition("=")
            values.setdefault(flag, []).extend([value] if equals else [])
        else:
            values.setdefault(flag, []).append(word)
    return {flag: " ".join(parts) for flag, parts in values.items()}


def _leaves(value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    """Yield each scalar of a nested value as text, with its path."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, (*path, str(key))) if inner != {} else [((*path, str(key)), "{}")]
    elif isinstance(value, list | tuple):
        yield from _leaves(_as_mapping(value), path)
    elif value is not None:
        yield path, value if isinstance(value, str) else json.dumps(value, default=str)


def _as_mapping(items: Sequence[Any]) -> dict[str, Any]:
    """Turn a list into a mapping: by flag, by name or else by index.

    With names as keys, a new entry does not shift the others.
    """
    if all(isinstance(item, str) for item in items):
        return by_flag(items)
    named = {
        item["name"]: item for item in items if isinstance(item, dict) and isinstance(item.get("name"), str)
    }
    if len(named) < len(items):
        return {str(index): item for index, item in enumerate(items)}
    return {name: {k: v for k, v in item.items() if k != "name"} for name, item in named.items()}


def _names_a_secret(path: Path, values: Iterable[str | None]) -> bool:
    """Return whether a field's name suggests that its value is a secret."""
    # An environment variable's text stands under `value`, and a list's entries under no name.
    name = next((part for part in reversed(path) if part not in ("", "value") and not part.isdecimal()), "")
    is_switch = set(values) <= {None, "true", "false", "{}"}
    is_sensitive = _IS_LOGIN.search(name) or (
        SENSITIVE_NAME.search(name) and not _NAMES_A_LOCATION.search(name)
    )
    return bool(is_sensitive) and not is_switch
