"""Every place where a cluster's snapshots are kept, seen as one."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from shutil import rmtree
from typing import TypeVar

from kdeploy.clients.host import Host
from kdeploy.clients.s3 import Bucket
from kdeploy.clients.snapshots import names, on_host
from kdeploy.clients.snapshots.names import Copy
from kdeploy.desired.layout import DataPaths
from kdeploy.support import parallel
from kdeploy.support.errors import InputError, KdeployError

Value = TypeVar("Value")


@dataclass(frozen=True)
class SnapshotStore:
    """Lists and fetches snapshots on the hosts and in S3. `warn` takes a message and a node's name."""

    hosts: Mapping[str, Host]
    paths: DataPaths
    bucket: Bucket | None
    warn: Callable[[str, str | None], None]

    def on_hosts(self) -> tuple[list[Copy], dict[str, str]]:
        """Return the hosts' copies, and by node why its last recurring snapshot failed.

        A host that cannot be listed causes only a warning.
        """
        copies: list[Copy] = []
        failures: dict[str, str] = {}
        for node, outcome in parallel.outcomes(
            lambda n: on_host.listing(self.hosts[n], self.paths), self.hosts
        ):
            if isinstance(outcome, KdeployError):
                self.warn(f"cannot list the snapshots on this host: {outcome.message}", node)
                continue
            copies += outcome[0]
            failures |= {node: outcome[1]} if outcome[1] else {}
        return copies, failures

    def in_s3(self, start: str = "") -> list[Copy]:
        """Return the copies in S3 whose names begin with `start`."""
        objects = self.bucket.listing(start) if self.bucket else []
        return [Copy(None, *entry) for entry in objects if entry[0].endswith(names.SUFFIXES)]

    def fetch(self, name: str, target: Path, verify: Callable[[str], Value]) -> Value:
        """Download one copy of a snapshot after another until `verify` accepts one, and return its result.

        `verify` is given the copy's description, and raises to reject it.
        """
        failure: KdeployError | None = None
        for copy in self._copies_of(name):
            if failure:
                self.warn(f"{failure.message}; trying {copy}", None)
            try:
                if copy.node:
                    on_host.download(self.hosts[copy.node], copy.path, target)
                elif self.bucket:
                    self.bucket.download(copy.path, target)
                return verify(str(copy))
            except KdeployError as error:
                if error.code in ("state_passphrase", "snapshot_too_new"):
                    raise
                failure = error
        places = [*self.hosts, *([str(self.bucket.place)] if self.bucket else [])]
        raise failure or InputError(
            f"there is no snapshot {name} in {', '.join(places) or 'any reachable location'}",
            code="snapshot_missing",
            remedy="`kdeploy etcd snapshot-list` shows the names. For a file on this machine, use --file.",
        )

    def _copies_of(self, name: str) -> Iterator[Copy]:
        """Yield a snapshot's copies, the hosts' first.

        S3 is asked only once the hosts' copies have failed, so that its outage does not stand in the way.
        """
        yield from _newest_first(self.on_hosts()[0], name)
        yield from _newest_first(self.in_s3(name), name)


def _newest_first(copies: list[Copy], name: str) -> list[Copy]:
    return sorted(
        (copy for copy in copies if copy.name == name), key=lambda copy: copy.modified, reverse=True
    )


@contextmanager
def scratch_beside(state: Path) -> Iterator[Path]:
    """Yield an empty temporary directory beside the state file, as /tmp may be in memory.

    The caller holds the state's lock, so anything already there was left by a killed run and is deleted.
    """
    directory = state.with_name(f"{state.name}.scratch")
    rmtree(directory, ignore_errors=True)
    directory.mkdir(mode=0o700)
    try:
        yield directory
    finally:
        rmtree(directory, ignore_errors=True)
