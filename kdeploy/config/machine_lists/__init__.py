"""Reads the machine lists of `nodes_from`."""

from pathlib import Path

from kdeploy.config.composition import MachineList
from kdeploy.config.machine_lists import spreadsheet, structured
from kdeploy.config.machine_lists.rows import Row
from kdeploy.config.nodes import MAX_NODES
from kdeploy.config.problems import Problem, UnreadableConfigError
from kdeploy.support.text_files import UnreadableError

_TABLES = (".csv", ".tsv", ".txt")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


def refuse_workbook(path: Path) -> None:
    """Raise UnreadableError for a spreadsheet's own format."""
    if path.suffix.lower() in _WORKBOOKS:
        raise UnreadableError(
            "is a spreadsheet workbook, which kdeploy cannot read; save the sheet as CSV, and use that file"
        )


def parse(text: str, path: Path, wanted: MachineList) -> tuple[list[Row], list[Problem]]:
    """Return a list's machines and its problems. Raises UnreadableConfigError unless the list is whole."""
    try:
        if not text.strip():
            raise UnreadableError("is empty, perhaps because writing it failed; generate it again")
        if path.suffix.lower() not in _TABLES:
            rows, problems = structured.parse(text, path, wanted.output)
        elif wanted.output:
            raise UnreadableError(
                "is a CSV table, so it has no Terraform `output`; remove `output` from its entry in `nodes_from`"
            )
        else:
            rows, problems = spreadsheet.parse(text, path)
        if len(rows) > MAX_NODES:
            raise UnreadableError(f"has more than {MAX_NODES:,} machines, the most that Kubernetes supports")
        if not (rows or wanted.may_be_empty):
            entry = f"{{path: {wanted.path}, may_be_empty: true}}"
            raise UnreadableError(
                "lists no machines; generate it again or, if it may be empty, write its entry in "
                f"`nodes_from` as `{entry}`"
            )
        _require_all_named(rows)
    except UnreadableError as failure:
        raise UnreadableConfigError.of(failure, path) from None
    return rows, problems


def _require_all_named(rows: list[Row]) -> None:
    """Refuse a machine that has lost its name, as it would keep its address for a name as long as it is a node."""
    nameless = [row for row in rows if "hostname_override" not in row.entry]
    if 0 < len(nameless) < len(rows):
        message = (
            "has a machine without `name`, though others have one; give it a name (you can use its address)"
        )
        raise UnreadableError(message, nameless[0].line)
