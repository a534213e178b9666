"""What can be wrong with a cluster file."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal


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

    def describe(self, file: object) -> str:
        """Return the problem as `file:line: key: message`."""
        place = f"{file}:{self.line}" if self.line else str(file)
        return ": ".join(part for part in (place, self.key, self.message) if part)

    def to_json(self) -> dict[str, str | int | None]:
        """Return the problem as `--output json` shows it."""
        return {
            "level": self.level,
            "key": self.key,
            "line": self.line,
            "message": self.message,
            "kind": self.kind.value,
        }


def error(key: str, message: str, kind: Kind = Kind.INVALID) -> Problem:
    """Make an error about a dotted key, without a line yet."""
    return Problem("error", key, None, message, kind)


def warning(key: str, message: str, kind: Kind = Kind.ADVICE) -> Problem:
    """Make a warning about a dotted key, without a line yet."""
    return Problem("warning", key, None, message, kind)


def choice(key: str, message: str) -> Problem:
    """Make a warning about a setting that the user may well have chosen on purpose."""
    return Problem("warning", key, None, message, Kind.ADVICE, is_choice=True)


def closest(word: str, choices: Iterable[str]) -> str | None:
    """Return the choice that a misspelled word most resembles, or None. Case, `-` and `_` are ignored."""
    by_spelling = {_normalized(choice): choice for choice in choices}
    matches = difflib.get_close_matches(_normalized(word)[:80], by_spelling, n=1, cutoff=0.65)
    return by_spelling[matches[0]] if matches else None


def _normalized(word: str) -> str:
    return word.lower().replace("-", "").replace("_", "")


def shown(text: str) -> str:
    """Quote a value for a message. Text that is long or has several lines may be a misplaced key."""
    return "this value" if len(text) > 100 or "\n" in text.strip() else repr(str(text))
