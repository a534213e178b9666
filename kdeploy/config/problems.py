"""What can be wrong with a cluster file."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Literal, NamedTuple, Self

from kdeploy.support.text_files import UnreadableError


class Kind(StrEnum):
    """What sort of problem it is."""

    SYNTAX = "syntax"
    INVALID = "invalid"
    UNKNOWN = "unknown"
    DUPLICATE = "duplicate"
    UNSUPPORTED = "unsupported"
    ABSENT = "absent"
    IGNORED = "ignored"
    ADVICE = "advice"


class Place(NamedTuple):
    """Where a value is written."""

    file: Path | None
    """An included file or a machine list. None stands for the cluster file itself."""
    line: int | None
    key: str
    """What that file calls it, such as `node_defaults.port` for `nodes.3.port`."""


@dataclass(frozen=True)
class Problem:
    """An error or a warning about one dotted key of the cluster file."""

    level: Literal["error", "warning"]
    key: str
    line: int | None
    message: str
    kind: Kind = Kind.INVALID
    meant: tuple[str, ...] = ()
    """For an unknown key, the keys that it may be a typo for."""
    is_choice: bool = False
    """The user may well mean it, so only `validate` and the run that puts it into effect say so."""
    file: Path | None = None
    """The included file or the machine list that `line` is in. None stands for the cluster file itself."""
    written_key: str | None = None
    """What that file calls the key, if that differs."""

    def at(self, place: Place) -> Self:
        """Return the problem with the place where its key is written."""
        written_key = place.key if place.key != self.key else None
        return replace(self, file=place.file, line=place.line, written_key=written_key)

    def describe(self, cluster_file: object) -> str:
        """Return the problem as `file:line: key: message`."""
        file = self.file or cluster_file
        place = f"{file}:{self.line}" if self.line else str(file)
        key = self.key if self.written_key is None else self.written_key
        return ": ".join(part for part in (place, key, self.message) if part)

    def to_json(self, cluster_file: object) -> dict[str, str | int | None]:
        """Return the problem as `--output json` shows it."""
        return {
            "level": self.level,
            "key": self.key,
            "file": str(self.file or cluster_file),
            "line": self.line,
            "message": self.message,
            "kind": self.kind.value,
        }


class UnreadableConfigError(Exception):
    """A part of the configuration cannot be read, so nothing can be said of the whole."""

    def __init__(self, problems: list[Problem]) -> None:
        super().__init__(problems[0].message)
        self.problems = problems

    @classmethod
    def of(cls, failure: UnreadableError, file: Path | None = None) -> Self:
        return cls([Problem("error", "", failure.line, str(failure), Kind.SYNTAX, file=file)])


def error(key: str, message: str, kind: Kind = Kind.INVALID) -> Problem:
    """Make an error about a dotted key, without a line yet."""
    return Problem("error", key, None, message, kind)


def warning(key: str, message: str, kind: Kind = Kind.ADVICE) -> Problem:
    """Make a warning about a dotted key, without a line yet."""
    return Problem("warning", key, None, message, kind)


def choice(key: str, message: str) -> Problem:
    """Make a warning about a setting that the user may well have chosen on purpose."""
    return Problem("warning", key, None, message, Kind.ADVICE, is_choice=True)


def with_parents(key: str) -> list[str]:
    """Return a dotted key and each key above it."""
    return [key.rsplit(".", cut)[0] for cut in range(key.count(".") + 1)]


def closest(word: str, choices: Iterable[str], *, likeness: float = 0.65) -> str | None:
    """Return the choice that a misspelled word most resembles, or None. Case, `-` and `_` are ignored."""
    by_spelling = {_normalized(choice): choice for choice in choices}
    matches = difflib.get_close_matches(_normalized(word)[:80], by_spelling, n=1, cutoff=likeness)
    return by_spelling[matches[0]] if matches else None


def _normalized(word: str) -> str:
    return word.lower().replace("-", "").replace("_", "")


def shown(text: str) -> str:
    """Quote a value for a message. Text that is long or has several lines may be a misplaced key."""
    return "this value" if len(text) > 100 or "\n" in text.strip() else repr(str(text))
