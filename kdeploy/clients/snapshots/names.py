"""What snapshots are called, and how a listing describes one."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

from kdeploy.desired.setups.snapshots import BEFORE_CHANGE, ENCRYPTED_ENDING, RECURRING, SUFFIX
from kdeploy.support.errors import InputError

SEALED_SUFFIX = SUFFIX + ENCRYPTED_ENDING
RKE_SUFFIX = ".zip"
SUFFIXES = (SEALED_SUFFIX, SUFFIX, RKE_SUFFIX)
S3 = "s3"

# RKE's names hold a time with colons and a zone.
_NAME = re.compile(r"\w[\w.:+-]{0,199}", re.ASCII)


@dataclass(frozen=True)
class Copy:
    """One file that holds a snapshot."""

    node: str | None
    """None for a copy in S3."""
    path: str
    """On the host, or the key in the bucket."""
    size: int
    modified: datetime

    @property
    def name(self) -> str:
        """The snapshot's name: the file's name without its suffix."""
        return without_suffix(self.path.rpartition("/")[2])

    @property
    def place(self) -> str:
        """The name of the node that has the file, or `s3`."""
        return self.node or S3

    @property
    def kind(self) -> str:
        """How the snapshot came about: by RKE, on the schedule, before a change, or by hand."""
        if self.path.endswith(RKE_SUFFIX):
            return "rke"
        return next(
            (kind for kind in (RECURRING, BEFORE_CHANGE) if self.name.startswith(f"{kind}-")), "manual"
        )

    def __str__(self) -> str:
        return f"the copy of {self.name} {f'on {self.node}' if self.node else 'in S3'}"


def without_suffix(text: str) -> str:
    """Return a file name without its snapshot suffix."""
    return next((text.removesuffix(suffix) for suffix in SUFFIXES if text.endswith(suffix)), text)


def stamped(kind: str) -> str:
    """Return a name made of `kind` and the current time. Names of one kind sort by age."""
    return f"{kind}-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"[:-3] + "Z"


def for_new(text: str | None) -> str:
    """Validate the name that the user gave for a new snapshot, or make one up if there is none."""
    if text is None:
        return stamped("manual")
    name = without_suffix(text.strip())
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{text!r} is not a valid snapshot name",
            remedy="Use up to 200 letters, digits and the characters _ . : + -, starting with a letter or digit.",
        )
    if name.startswith((f"{RECURRING}-", f"{BEFORE_CHANGE}-")):
        raise InputError(
            f"{name} looks like the name of an automatic snapshot, and kdeploy deletes old automatic snapshots",
            remedy="Start the name with another word.",
        )
    return name
