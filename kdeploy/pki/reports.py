"""What the certificate commands return."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path


@dataclass(frozen=True)
class CertificateReport:
    name: str
    node: str | None
    """None for an authority, and for the operator's own certificates."""
    subject: str
    issuer: str
    hosts: tuple[str, ...]
    expires: datetime
    is_authority: bool
    due: bool
    """In the last third of its life, or past it."""


@dataclass(frozen=True)
class SigningRequest:
    path: Path
    authority: str
    """The name of the file that must hold its issuer's certificate."""
