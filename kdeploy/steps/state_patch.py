"""Turns a host's copy of a large state into the next one, sending only the nodes that differ."""

import hashlib
from itertools import accumulate

from kdeploy.desired import layout
from kdeploy.steps.files import escaped
from kdeploy.support.templating import render

DIFFERS = "differs"
_SMALL = 256 * 1024
_MOST_PIECES = 40
_NODE_END = b"\n      }"

Piece = range | bytes
"""Bytes of the old copy, or new ones."""


def script(old: bytes, new: bytes) -> str | None:
    """Return a script that turns a host's copy from `old` into `new`, or None if sending `new` costs no more.

    If the host's copy is not `old`, the script prints DIFFERS and ends the shell.
    """
    if len(new) < _SMALL:
        return None
    found = pieces(old, new)
    if len(found) > _MOST_PIECES or 4 * sum(len(piece) for piece in found if isinstance(piece, bytes)) > len(
        new
    ):
        return None
    return render(
        "host/state-patch.sh.j2",
        path=layout.STATE_COPY,
        pieces=[escaped(piece) if isinstance(piece, bytes) else piece for piece in found],
        checksum=hashlib.sha256(new).hexdigest(),
        differs=DIFFERS,
    )


def pieces(old: bytes, new: bytes) -> list[Piece]:
    """Describe `new` as ranges of `old` and new bytes, comparing one node's record at a time."""
    before, after = _parts(old), _parts(new)
    starts = dict(zip(before, accumulate(map(len, before), initial=0), strict=False))
    found: list[Piece] = []
    for part in after:
        last, start = found[-1] if found else None, starts.get(part)
        if isinstance(last, range) and old.startswith(part, last.stop):
            found[-1] = range(last.start, last.stop + len(part))
        else:
            found.append(part if start is None else range(start, start + len(part)))
    return found


def _parts(content: bytes) -> list[bytes]:
    *nodes, rest = content.split(_NODE_END)
    return [*(node + _NODE_END for node in nodes), rest]
