"""Builds the model from parsed YAML, setting bad values aside so that one pass finds every problem."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from kdeploy.config import composition, outline, retired
from kdeploy.config.fields import AbsentSecretError
from kdeploy.config.model import ClusterConfig
from kdeploy.config.problems import Kind, Problem, error, warning, with_parents
from kdeploy.config.written import Written

Location = tuple[str | int, ...]

# Guessing what an unknown key means takes a millisecond.
_MOST_GUESSES = 200
_MESSAGES = {
    "missing": "is required",
    "model_type": "must be a mapping of `key: value` lines; check the indentation",
    "dict_type": "must be a mapping of `key: value` lines; check the indentation",
    "tuple_type": "must be a list, with `- ` before each entry",
    "frozen_set_type": "must be a list, with `- ` before each entry",
    "too_short": "needs at least one entry",
    "too_long": "has more than {max_length:,} entries, the most that kdeploy accepts",
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
    "int_parsing": "must be a whole number",
    "int_type": "must be a whole number",
    "float_parsing": "must be a number",
    "float_type": "must be a number",
    "value_error": "{error}",
}


@dataclass
class Salvage:
    """The model of whatever was valid, and the keys that had to be left out of it."""

    config: ClusterConfig | None = None
    written: Written = field(default_factory=lambda: Written({}))
    """What the model was built from."""
    problems: list[Problem] = field(default_factory=list)
    rejected: set[str] = field(default_factory=set)
    unknown: set[Location] = field(default_factory=set)
    # For each list that lost entries, the written positions of those that remain.
    positions: dict[Location, list[int]] = field(default_factory=dict)

    def as_written(self, location: Location) -> Location:
        """Turn a location in the model into that in the file, whose lists may have more entries."""
        written: Location = ()
        for part in location:
            kept = self.positions.get(written)
            written += (kept[int(part)] if kept and str(part).isdigit() else part,)
        return written

    def written_key(self, key: str) -> str:
        """The same as `as_written`, for a dotted key."""
        parts = tuple(int(part) if part.isdecimal() and len(part) < 9 else part for part in key.split("."))
        return _dotted(self.as_written(parts)) if self.positions else key


def salvage(data: dict[str, Any], folder: Path, anchored: Collection[str] = ()) -> Salvage:
    """Build the model, leaving out each unknown key and each bad value until the rest is valid.

    The paths in `anchored` are relative to `folder`, and are never looked for in the working directory.
    """
    result = Salvage()
    context: dict[str, Any] = {"folder": folder, "anchored": anchored, "referenced": {}}
    removed: set[Location] = set()
    words: set[str | int] = set()
    while True:
        remaining = _without(data, (), removed, result.positions) if removed else data
        try:
            result.config = ClusterConfig.model_validate(remaining, context=context)
            result.written = Written(remaining, context["referenced"])
            return result
        except ValidationError as failure:
            details = failure.errors(include_url=False)
        earlier = set(removed)
        # A block that lost a value may now fail as a whole, which is no news.
        damaged = {parent for key in result.rejected for parent in with_parents(key)}
        for detail in details:
            location = result.as_written(tuple(part for part in detail["loc"] if part != "[key]"))
            written = _written_part(data, location)
            if detail["type"] == "extra_forbidden":
                words.add(location[-1])
                result.unknown.add(location)
            is_news = _dotted(location) not in damaged
            problems = _problems(detail, location, len(words) <= _MOST_GUESSES) if is_news else []
            result.problems += problems
            culprit = written[:-1] if detail["type"] == "missing" and written == location else written
            removed.add(culprit)
            if not is_news or any(problem.level == "error" for problem in problems):
                result.rejected.add(_dotted(culprit))
        if removed == earlier or () in removed:
            return result


def explain(failure: ValidationError) -> list[Problem]:
    """Put all of pydantic's errors into the user's words."""
    details = failure.errors(include_url=False)
    return [problem for detail in details for problem in _problems(detail, detail["loc"], with_advice=True)]


def without(data: dict[str, Any], locations: set[Location]) -> dict[str, Any]:
    """Copy the data without what stands at these locations."""
    return _without(data, (), locations, {}) if locations else data


def _problems(detail: ErrorDetails, location: Location, with_advice: bool) -> list[Problem]:
    """Put one of pydantic's errors into the user's words."""
    key = _dotted(location)
    if detail["type"] == "extra_forbidden":
        if (known := retired.explain(key, detail["input"])) is not None:
            return known
        parent = ".".join("*" if isinstance(part, int) else part for part in location[:-1])
        parent = re.sub(r"^pools\.[^.]+", "pools.*", parent)
        advice, meant = outline.suggestion(parent, str(location[-1])) if with_advice else ("remove it", ())
        meant = tuple(_dotted(location[:-1]) + k[len(parent) :] if k.startswith(parent) else k for k in meant)
        # Going on would drop a whole file's settings or nodes.
        level: Literal["error", "warning"] = "error" if set(meant) & set(composition.KEYS) else "warning"
        return [Problem(level, key, None, f"unknown key; {advice}", Kind.UNKNOWN, meant)]
    if location and isinstance(location[-1], int) and detail["input"] in (None, ""):
        return [warning(key, "ignored: the entry is empty", Kind.IGNORED)]
    if isinstance(cause := detail.get("ctx", {}).get("error"), AbsentSecretError):
        return [error(key, str(cause), Kind.ABSENT)]
    if detail["type"] in _MESSAGES:
        return [error(key, _MESSAGES[detail["type"]].format(**detail.get("ctx", {})))]
    return [error(key, detail["msg"].replace("Input should", "must"))]


def _dotted(location: Location) -> str:
    return ".".join(map(str, location))


def _written_part(data: Any, location: Location) -> Location:
    """Return as much of a location as exists in the file, where a short form may stand for deeper values."""
    for length, part in enumerate(location):
        in_list = isinstance(data, list) and isinstance(part, int)
        if not (in_list or (isinstance(data, dict) and part in data)):
            return location[:length]
        data = data[part]
    return location


def _without(data: Any, at: Location, removed: set[Location], positions: dict[Location, list[int]]) -> Any:
    """Copy the data without the removed locations, and note in `positions` which entries of each list remain."""
    if isinstance(data, dict):
        return {
            key: _without(value, (*at, key), removed, positions)
            for key, value in data.items()
            if (*at, key) not in removed
        }
    if isinstance(data, list):
        kept = [index for index in range(len(data)) if (*at, index) not in removed]
        if len(kept) < len(data):
            positions[at] = kept
        return [_without(data[index], (*at, index), removed, positions) for index in kept]
    return data
