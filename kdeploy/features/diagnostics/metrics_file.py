"""The file that node_exporter's textfile collector reads."""

import os
import re
from contextlib import suppress
from pathlib import Path

from kdeploy.features.diagnostics.metrics import PREFIX
from kdeploy.support.output_files import OutputKind

_START = f"# HELP {PREFIX}".encode()
_LABEL = re.compile(rf'^{PREFIX}\w+\{{cluster="([^"\\]+)"', re.MULTILINE)


def _holds_metrics(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_START)) == _START


METRICS_FILE = OutputKind("a file of kdeploy's metrics", _holds_metrics)


def write(path: Path, text: str) -> None:
    """Replace the file in one step, so that no scrape reads half of it."""
    with METRICS_FILE.open(path) as file:
        file.write(text.encode())
        if os.name == "posix":
            os.fchmod(file.fileno(), 0o644)  # node_exporter runs as another user


def cluster_label_in(path: Path) -> str | None:
    """Return the label `cluster` of an earlier file, if there is one."""
    with suppress(OSError, UnicodeError):
        if match := _LABEL.search(path.read_text(encoding="utf-8")):
            return match[1]
    return None
