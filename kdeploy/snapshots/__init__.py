"""Snapshot files: their format, and the places where they are kept. docs/backups.md describes the format."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path


@dataclass(frozen=True)
class Snapshot:
    name: str
    kind: str
    """`manual`, `recurring`, `before-change` or `rke`."""
    created: datetime
    size: int
    """In bytes."""
    places: tuple[str, ...]
    """The nodes that have a copy, and `s3`."""
    file: Path | None = None
    """Where it was downloaded to."""
