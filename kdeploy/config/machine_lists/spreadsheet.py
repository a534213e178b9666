"""Reads a machine list that a spreadsheet has saved as CSV, or that someone has typed."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from kdeploy.config.machine_lists import rows
from kdeploy.config.machine_lists.rows import Row
from kdeploy.config.problems import Problem
from kdeploy.support.text_files import UNDECODED, UnreadableError
from kdeploy.support.yaml_reader.events import ODD_SPACES

_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 50
_PADDING = f" \t\r\n\x1a{ODD_SPACES}"
# How a cell is kept from becoming a number: ="10.0.0.1", or '10.0.0.1.
_TEXT_MARKER = re.compile(r'="(.*)"|\'([^\']*)')


class _Record(NamedTuple):
    line: int
    cells: list[str]


def parse(text: str, path: Path) -> tuple[list[Row], list[Problem]]:
    """Return the machines below the header, and the problems of its columns. Raises UnreadableError."""
    delimiter, header = _find_header(text)
    columns = rows.keys_of(header.cells, header.line)
    records = [record for record in _records(text, delimiter) if record.line > header.line]
    _require_whole(text, header, records)
    machines = []
    for line, cells in records:
        if cells == header.cells:  # two exports, one after the other
            continue
        _require_headings(header, _Record(line, cells))
        values = dict(zip(header.cells, cells, strict=False))
        if any(UNDECODED.search(values.get(column, "")) for column in columns.values()):
            raise UnreadableError("has text that is not UTF-8; save the sheet as `CSV UTF-8`", line)
        if not values.get(columns["address"]):
            raise UnreadableError(
                f"has a row without `{columns['address']}`; give it one, or start the row with # to skip it",
                line,
            )
        machines.append(Row(path, line, rows.entry_of(values, columns, line), columns))
    return machines, rows.unknown_columns(dict.fromkeys(header.cells, header.line), path)


def _find_header(text: str) -> tuple[str, _Record]:
    """Return the delimiter and the header: the row near the top that has an address and most other columns."""
    candidates = []
    for delimiter in _DELIMITERS:
        with suppress(UnreadableError):  # quotes make no sense with the wrong delimiter
            for record in islice(_records(text, delimiter), _MOST_TITLE_ROWS):
                keys = set(map(rows.key_of, record.cells)) - {None}
                if "address" in keys:
                    candidates.append((len(keys), len(record.cells), -record.line, delimiter, record))
    if not candidates:
        raise UnreadableError(
            "has no column `address`; start it with a header such as `name,address,role`", 1
        )
    return max(candidates)[-2:]


def _records(text: str, delimiter: str) -> Iterator[_Record]:
    """Yield each row that is neither empty nor a comment, with its first line."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for written in reader:
            cells = list(map(_cell_text, written))
            # A stray quote takes the rows below it into its cell, and their machines would be missing.
            if any(cell.partition("\n")[2].count(delimiter) >= max(len(cells) - 1, 2) for cell in cells):
                raise UnreadableError(
                    "has an unclosed quote, so the rows below it are read as part of one cell; close the quote",
                    line,
                )
            if any(cells) and not re.match(r"#(?!$)", cells[0]):
                yield _Record(line, cells)
            line = reader.line_num + 1
    except csv.Error as failure:
        raise UnreadableError(f"is not valid CSV ({failure}); check the quotes in this row", line) from None


def _cell_text(cell: str) -> str:
    text = cell.strip(_PADDING).replace("\r\n", "\n")
    return (marked[1] or marked[2] or "") if (marked := _TEXT_MARKER.fullmatch(text)) else text


def _require_whole(text: str, header: _Record, records: list[_Record]) -> None:
    """Refuse a file that ends in the middle of a row."""
    if not records:
        return
    last = records[-1]
    in_quotes = "".join(text.splitlines()[last.line - 1 :]).count('"') % 2 and '"' not in "".join(last.cells)
    is_short = any(header.cells[len(last.cells) :]) and not text.endswith(("\n", "\r"))
    if in_quotes or is_short:
        raise UnreadableError(
            "ends in the middle of this row, so the file may have been cut short; generate it again",
            last.line,
        )


def _require_headings(header: _Record, record: _Record) -> None:
    """Refuse a cell beyond the last heading, which means that the row's cells have shifted."""
    width = max(index for index, heading in enumerate(header.cells, 1) if heading)
    if any(record.cells[width:]):
        raise UnreadableError(
            f"has more cells than the header's {width}; put quotes around a list of roles, or add a heading "
            "for the extra column",
            record.line,
        )
