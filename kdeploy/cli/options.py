"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


DEFAULT_CONFIG = Path("cluster.yml")

ConfigPath = Annotated[
    Path, typer.Option("--config", envvar=["KDEPLOY_CONFIG", "RKE_CONFIG"], help="The cluster file.")
]
Output = Annotated[Format, typer.Option("--output", "-o", help="With json, print one JSON document.")]
Strict = Annotated[bool, typer.Option("--strict", help="Treat unknown and duplicate keys as errors.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Answer yes to every question.")]
LockTimeout = Annotated[
    float, typer.Option("--lock-timeout", min=0, help="Seconds to wait while another run holds the lock.")
]
