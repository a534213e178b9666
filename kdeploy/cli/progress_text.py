"""Words for the progress display: a pull's bytes, and names and messages that fit the terminal."""

import re
import textwrap
from collections.abc import Sequence
from itertools import chain

from kdeploy.model.events import Pulling

CLUSTER = "cluster"
"""Stands for the node of a step that has none."""
ELLIPSIS = "…"
_UNBREAKABLE_SPACE = "\0"


def short_image(image: str) -> str:
    """Return an image's last name and its tag."""
    return image.partition("@")[0].rpartition("/")[2]


def amount(pull: Pulling) -> str:
    """Return a pull's bytes, such as `12.3/27.1 MB`, or nothing if Docker has reported none."""
    if not (largest := pull.total or pull.received):
        return ""
    unit, scale, digits = ("MB", 1e6, 1) if largest >= 1e6 else ("kB", 1e3, 0)
    figures = (pull.received, pull.total) if pull.total and pull.received < pull.total else (pull.received,)
    return f"{'/'.join(f'{figure / scale:.{digits}f}' for figure in figures)} {unit}"


def describe_pulls(pulls: Sequence[Pulling], width: int) -> str:
    """Describe a node's pulls in one line. Further pulls give way first, then the tag, and never the bytes."""
    first, *others = pulls
    whole = ", ".join(_describe(pull, short_image(pull.image)) for pull in pulls)
    image, more = short_image(first.image), f", +{len(others)}" if others else ""
    name = image.partition(":")[0]
    for text in (
        whole,
        _describe(first, image) + more,
        _describe(first, name) + more,
        _describe(first, name),
    ):
        if len(text) <= width:
            return text
    room = max(width - len(_describe(first, ELLIPSIS)), 1)
    return _describe(first, name[:room] + ELLIPSIS)


def _describe(pull: Pulling, name: str) -> str:
    return f"{'unpack' if pull.stage == 'unpacking' else 'pull'} {name} {amount(pull)}".rstrip()


def fitted_names(names: Sequence[str], width: int) -> dict[str, str]:
    """Return a label of at most `width` characters for each node, keeping what tells the nodes apart."""
    if all(len(name) <= width for name in names):
        return {name: name for name in names}
    hosts = [name if name.replace(".", "").isdecimal() else name.partition(".")[0] for name in names]
    labels = hosts if len(set(hosts)) == len(names) else names
    # Of the cuts that keep the most labels distinct, the one nearest to the middle.
    heads = sorted(range(width), key=lambda head: abs(head - width // 2))
    cuts = ([_cut(label, head, width) for label in labels] for head in heads)
    # Names may differ only far from both of their ends.
    starts = range(1, max(map(len, labels)) - width + 2)
    middles = ([_middle(label, start, width) for label in labels] for start in starts)
    choices = chain(cuts, middles)
    return dict(zip(names, max(choices, key=lambda choice: len(set(choice))), strict=True))


def _cut(label: str, head: int, width: int) -> str:
    """Shorten a label to its first `head` characters, an ellipsis, and as much of its end as fits."""
    if len(label) <= width:
        return label
    return label[:head] + ELLIPSIS + label[len(label) - (width - head - 1) :]


def _middle(label: str, start: int, width: int) -> str:
    """Shorten a label to the characters from `start` on, between two ellipses."""
    return label if len(label) <= width else ELLIPSIS + label[start : start + width - 2] + ELLIPSIS


def wrapped(message: str, width: int) -> str:
    """Break a message between words, and indent what follows. A `command` stays whole, so that it can be copied."""
    joined = re.sub(r"`[^`\n]*`", lambda command: command[0].replace(" ", _UNBREAKABLE_SPACE), message)
    wrapper = textwrap.TextWrapper(
        width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(map(wrapper.fill, joined.splitlines())).replace(_UNBREAKABLE_SPACE, " ")
