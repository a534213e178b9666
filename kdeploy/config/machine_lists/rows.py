"""Turns a machine list's columns, under the names that people give them, into the keys of a node."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kdeploy.config.nodes import Node
from kdeploy.config.problems import Kind, Place, Problem, closest, shown
from kdeploy.config.written import Settings
from kdeploy.support.text_files import UnreadableError
from kdeploy.support.yaml_reader.tree import Unquoted

_OTHER_NAMES = {
    "hostname_override": ("name", "hostname", "node", "node name"),
    "address": ("ip", "ip address", "ssh address"),
    "internal_address": ("internal ip",),
    "role": ("roles",),
    "user": ("username", "ssh user"),
    "port": ("ssh port",),
}
_LABEL_COLUMN = re.compile(r"labels?[.:]\s*(.+)", re.IGNORECASE)
_TAINT = re.compile(r"(?P<key>[^=:]+)(?:=(?P<value>[^:]*))?:(?P<effect>\w+)")


def _spelling(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


_KEYS = {_spelling(name): key for key in Node.attributes() for name in (key, *_OTHER_NAMES.get(key, ()))}


@dataclass(frozen=True)
class Row:
    """One machine of a list."""

    file: Path
    line: int | None
    entry: Settings
    """As `nodes` would have it."""
    columns: Mapping[str, str]
    """What the list calls each key of the entry."""
    lines: Mapping[str, int | None] = field(default_factory=dict)
    """The line of each column, where a machine takes several."""

    def place_of(self, key: str) -> Place:
        """Return where a dotted key of the entry is written."""
        name = key.partition(".")[0]
        column = self.columns.get(key) or self.columns.get(name) or name.replace("hostname_override", "name")
        return Place(self.file, self.lines.get(column) or self.line, column)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else str(self.file)


def key_of(column: str) -> str | None:
    """Return the dotted key of a node that a column gives, or None for a column that is not kdeploy's."""
    if column.lower().startswith("x-"):
        return None
    if label := _LABEL_COLUMN.fullmatch(column):
        return f"labels.{label[1]}"
    return _KEYS.get(_spelling(column))


def keys_of(columns: Iterable[str], line: int | None) -> dict[str, str]:
    """Return the column of each key. Raises UnreadableError if two give the same."""
    found: dict[str, str] = {}
    for column in columns:
        if key := key_of(column):
            if key in found:
                raise UnreadableError(f"has both `{found[key]}` and `{column}`; keep one of the two", line)
            found[key] = column
    return found


def unknown_columns(lines: Mapping[str, int | None], file: Path) -> list[Problem]:
    """Report the columns that are not kdeploy's, given the line of each column.

    One that resembles a missing column is an error, since a default would take the place of its values.
    """
    present = set(map(key_of, lines))
    missing = {spelling: key for spelling, key in _KEYS.items() if key not in present}
    problems = []
    for column, line in lines.items():
        if not column or key_of(column) or column.lower().startswith("x-"):
            continue
        way_out = "start its name with `x-`"
        alike = (
            "hostname" if _spelling(column) == "host" else closest(_spelling(column), missing, likeness=0.75)
        )
        if alike in missing:
            meant = missing[alike].replace("hostname_override", "name")
            message = f"unknown column; did you mean `{meant}`? Rename it, or to have it ignored, {way_out}"
            problem = Problem("error", "nodes_from", None, message, Kind.UNKNOWN)
        else:
            message = f"ignored: this column is not a node key; to silence this warning, {way_out}"
            problem = Problem("warning", "nodes_from", None, message, Kind.UNKNOWN)
        problems.append(problem.at(Place(file, line, column)))
    return problems


def entry_of(values: Mapping[str, Any], columns: Mapping[str, str], line: int | None) -> Settings:
    """Return a machine's entry, given its value in each column. An empty value counts as not given."""
    entry: Settings = {}
    labels: Settings = {}
    for key, column in columns.items():
        if (value := values.get(column)) in (None, ""):
            continue
        if key.startswith("labels."):
            labels[key.removeprefix("labels.")] = value
        else:
            entry[key] = _from_text(key, value, line) if isinstance(value, str) else value
    if labels and isinstance(entry.setdefault("labels", {}), dict):
        entry["labels"] = entry["labels"] | labels
    return entry


def _from_text(key: str, text: str, line: int | None) -> Any:
    """Read the short forms that let a list or a mapping fit into one cell."""
    if key == "role":
        return re.findall(r"[^\s,;|/+]+", re.sub(r"(?i)control plane", "controlplane", text)) or text
    if key == "port":
        return Unquoted(re.sub(r"[.,]0{1,2}$", "", text))  # a spreadsheet's number format
    items = re.findall(r"[^\s,;|]+", re.sub(r"\s*=\s*", "=", text))
    if key == "labels":
        if wrong := next((item for item in items if "=" not in item), None):
            raise UnreadableError(
                f"has the label {shown(wrong)}; write labels as `key=value, key=value`", line
            )
        return dict(item.split("=", 1) for item in items)
    if key == "taints":
        if wrong := next((item for item in items if not _TAINT.fullmatch(item)), None):
            raise UnreadableError(
                f"has the taint {shown(wrong)}; write taints as `key=value:NoSchedule`", line
            )
        return [taint.groupdict("") for item in items if (taint := _TAINT.fullmatch(item))]
    return text
