"""Puts the lab's registry behind one slow link that all hosts share, and counts what crosses it."""

import json
import re

from kdeploy.lab import Lab
from kdeploy.lab.machine import run
from kdeploy.lab.network import BRIDGE

_BLOB_SERVED = re.compile(r'"GET /v2/\S+/blobs/(sha256:\w+) HTTP/\S+" 200 (\d+)')


def limit(lab: Lab, megabits: int) -> None:
    """Limit all that the hub itself sends. What the hosts send each other does not pass this queue."""
    shape = ("tbf", "rate", f"{megabits}mbit", "burst", "128kb", "latency", "100ms")
    run(*lab.hub_command("tc", "qdisc", "add", "dev", BRIDGE, "root", *shape))


def bytes_sent(lab: Lab) -> int:
    """Return the bytes that have crossed the link, with every header."""
    [queue] = json.loads(run(*lab.hub_command("tc", "-json", "-stats", "qdisc", "show", "dev", BRIDGE)))
    return int(queue["bytes"])


def bytes_of_one_copy(lab: Lab) -> int:
    """Return the size of the layers that the registry has served. Each counts once, also if images share it."""
    sizes: dict[str, int] = {}
    for digest, size in _BLOB_SERVED.findall(lab.registry_log.read_text()):
        sizes[digest] = max(int(size), sizes.get(digest, 0))
    return sum(sizes.values())
