"""Reads a machine list in JSON or YAML, and the outputs of Terraform and OpenTofu."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from kdeploy.config import document
from kdeploy.config.machine_lists import rows
from kdeploy.config.machine_lists.rows import Row
from kdeploy.config.problems import Problem
from kdeploy.config.written import Settings
from kdeploy.support.text_files import UnreadableError

_WRITE_JSON = "write it with `terraform output -json` or `tofu output -json`"


def parse(text: str, path: Path, output: str | None) -> tuple[list[Row], list[Problem]]:
    """Return the machines, and the problems of their keys. Raises UnreadableError."""
    parsed = _parse(text)
    machines: list[Row] = []
    first_lines: dict[str, int | None] = {}
    for key, values in _machines(parsed, *_holder(parsed.data, output)):
        line = parsed.line_of(key)
        lines = {name: parsed.line_of(f"{key}.{name}" if key else name) for name in values}
        columns = rows.keys_of(values, line)
        machines.append(Row(path, line, rows.entry_of(values, columns, line), columns, lines))
        first_lines = lines | first_lines
    # Of two machines under one name, the reader would keep a mixture.
    problems = [replace(problem, level="error", file=path) for problem in parsed.problems]
    return machines, [*problems, *rows.unknown_columns(first_lines, path)]


def _parse(text: str) -> document.Document:
    if re.match(r"\s*[\w-]+ = ", text):
        raise UnreadableError(f"is in Terraform's own syntax; {_WRITE_JSON}", 1)
    if comment := re.search(r"(?m)^[ \t]*/[/*]", text):
        raise UnreadableError(
            "has a comment, which JSON does not allow", text.count("\n", 0, comment.end()) + 1
        )
    try:
        return document.parse(text)
    except UnreadableError as failure:
        if text.lstrip()[0] in "[{" and len(re.findall(r"[\[{]", text)) > len(re.findall(r"[\]}]", text)):
            message = (
                "has a bracket that is never closed, so the file may have been cut short; generate it again"
            )
            raise UnreadableError(message, failure.line) from None
        raise


def _holder(data: Any, output: str | None) -> tuple[str, Any]:
    """Return the value that holds the machines, with its dotted key."""
    if isinstance(data, dict) and "terraform_version" in data:
        raise UnreadableError(f"is Terraform's state or plan, not its outputs; {_WRITE_JSON}")
    if isinstance(data, dict) and data and all(isinstance(v, dict) and "value" in v for v in data.values()):
        name = output or (next(iter(data)) if len(data) == 1 else "nodes")
        if name not in data:
            raise UnreadableError(f"has no output `{name}`; set `output` to one of {', '.join(data)}")
        return f"{name}.value", data[name]["value"]
    if isinstance(data, dict) and (name := output or "nodes") in data:
        return name, data[name]
    if output:
        raise UnreadableError(
            f"has no output `{output}`; apply your Terraform configuration, then {_WRITE_JSON}"
        )
    return "", data


def _machines(parsed: document.Document, key: str, holder: Any) -> Iterator[tuple[str, Settings]]:
    """Yield each machine's dotted key and values, from a list or from a mapping by name."""
    if isinstance(holder, dict) and any(rows.key_of(name) == "address" for name in holder):
        yield key, holder  # PowerShell writes a list of one as that one
    elif isinstance(holder, dict):
        for name, machine in holder.items():
            inner = f"{key}.{name}" if key else name
            values = _values(machine, parsed.line_of(inner))
            is_named = any(rows.key_of(column) == "hostname_override" for column in values)
            yield inner, values if is_named else {"name": name, **values}
    elif isinstance(holder, list):
        for index, machine in enumerate(holder):
            yield f"{key}.{index}", _values(machine, parsed.line_of(f"{key}.{index}"))
    elif holder is not None:
        advice = "write a list of machines or, if this is a CSV file, give it a name that ends in .csv"
        raise UnreadableError(f"has text where the machines should be; {advice}", parsed.line_of(key))


def _values(machine: Any, line: int | None) -> Settings:
    """Return a machine's values by column. It may be written as just its address."""
    values = {"address": machine} if isinstance(machine, str) else machine
    if not (isinstance(values, dict) and any(rows.key_of(k) == "address" and v for k, v in values.items())):
        raise UnreadableError(
            "has a machine without `address`; give every machine an address, or generate the list again", line
        )
    return values
