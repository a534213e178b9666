"""Tells from an etcd member's log whether corrupt data keeps it from running."""

import re
from contextlib import suppress

from kdeploy.clients.docker_errors import DockerNotFoundError
from kdeploy.clients.host import Host
from kdeploy.desired import layout

_SERVING = "ready to serve client requests"
_FATAL = re.compile(r'^(panic: |fatal error: |unexpected fault address)|"level":"(fatal|panic)"')
_CORRUPT_DATA = re.compile(
    r"bbolt|invalid database|checksum error|version mismatch|file size too small|freepages|freelist"
    r"|crc mismatch|\bwal(pb)?: |\bsnap: |\bproto: |failed to (read|open|repair) WAL"
    r"|failed to recover v3 backend|snapshot file doesn't exist|raft log corrupted|data inconsistency"
    # A stack that ends in the code that replays the log or loads the database.
    r"|etcd\.io/(etcd/)?raft|/(wal|snap|mvcc|backend)[./]"
)
# These crash etcd in the same places, and fresh data would not cure them.
_ENVIRONMENT_FAULT = re.compile(
    r"no space left|quota exceeded|permission denied|read-only file system|input/output error"
    r"|too many open files|cannot allocate memory|out of memory|already locked|resource temporarily"
    r"|storage schema|cluster cannot be downgraded|invalid downgrade"
)


def read_damage(host: Host) -> str:
    """Return the error with which etcd last crashed on corrupt data, or empty text if it did not."""
    with suppress(DockerNotFoundError):
        log = host.docker.call(lambda client: client.logs(layout.ETCD, tail=3000))
        return damage_in(log.decode(errors="replace"))
    return ""


def damage_in(log: str) -> str:
    """Return the log's last fatal error if it points to corrupt data, and otherwise empty text.

    Whatever was logged before etcd last served clients is ignored.
    """
    lines = log.rpartition(_SERVING)[2].splitlines()
    if not (fatal := [number for number, line in enumerate(lines) if _FATAL.search(line)]):
        return ""
    # One crash can take several lines: the logger's, then Go's own with the stack.
    first = next(number for number in fatal if fatal[-1] - number < 4)
    crash_report = "\n".join(lines[first : fatal[-1] + 20])
    if _ENVIRONMENT_FAULT.search(crash_report) or not _CORRUPT_DATA.search(crash_report):
        return ""
    fields = re.findall(r'"(?:msg|error)":"([^"]*)"', lines[first])
    return (": ".join(fields) or lines[first])[:200]
