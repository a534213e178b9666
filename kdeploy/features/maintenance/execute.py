"""`exec`: runs one command on many hosts at once. It takes no lock, and needs no state."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass

from kdeploy.config import Node
from kdeploy.engine import node_names
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import Session, reading
from kdeploy.features.maintenance import remote_command
from kdeploy.model.reports import ExecResult, HostOutput
from kdeploy.support import parallel
from kdeploy.support.errors import InputError, KdeployError

# The hosts share this much memory for their standard output, and as much for standard error.
_MOST_BYTES_IN_ALL = 64_000_000


@dataclass(frozen=True)
class ExecRequest:
    """A program with its arguments, and where and how to run it."""

    words: tuple[str, ...]
    limit: tuple[str, ...] | None = None
    """None for all hosts."""
    root: bool = False
    timeout: float | None = None
    """None for `timeouts.command`."""

    def __post_init__(self) -> None:
        if not all(isinstance(word, str) and "\0" not in word for word in self.words):
            raise InputError(
                "each word of the command must be text without a NUL character",
                remedy="Pass the program and each of its arguments as separate strings.",
            )
        if not self.words or not self.words[0] or self.words[0].startswith("-"):
            raise InputError(
                "the command does not begin with a program",
                remedy="Put kdeploy's options before `--` and the program after it: `kdeploy exec --root -- uptime`.",
            )
        if self.limit == ():  # a script's filter that matched nothing must not reach every host
            raise InputError(
                "the limit names no host",
                remedy="Name at least one host. To run on all hosts, leave out the limit.",
            )
        if self.timeout is not None and not 0 < self.timeout < math.inf:
            raise InputError("the timeout must be above 0", remedy="Give a number of seconds, such as 60.")


def execute(options: RunOptions, request: ExecRequest, on_output: Callable[[HostOutput], None]) -> ExecResult:
    """Run the command on each chosen host. `on_output` is called as each host finishes, for one at a time."""
    with reading(options, "exec") as session:
        entries = _entries_by_name(session)
        names = list(entries) if request.limit is None else node_names.resolve(session, request.limit)
        most_bytes = min(remote_command.MOST_BYTES, _MOST_BYTES_IN_ALL // len(names))
        reporting = threading.Lock()

        def run(name: str) -> HostOutput:
            output = _run_on(session, name, entries[name], request, most_bytes)
            with reporting:
                if not session.control.aborted.is_set():
                    on_output(output)
            return output

        try:
            return ExecResult(tuple(parallel.each(run, names, session.config.concurrency)))
        except BaseException:
            # No further command starts. Closing the connections then ends those that run.
            session.control.abort()
            raise


def _entries_by_name(session: Session) -> dict[str, Node]:
    """Return the cluster file's hosts, joined or not, and the nodes that it no longer lists."""
    pool, state = session.pool, session.store.state
    entries = {(pool.record_of(entry) or entry).name: entry for entry in session.config.nodes}
    unlisted = (record for record in (state.nodes if state else ()) if record.name not in entries)
    return entries | {record.name: pool.entry_for(record) for record in unlisted}


def _run_on(session: Session, name: str, entry: Node, request: ExecRequest, most_bytes: int) -> HostOutput:
    """Run the command on one host, and return any failure in its result. Nothing is tried twice."""
    host, seconds = session.pool.host(entry), request.timeout or session.config.timeouts.command
    try:
        host.ssh.open()
        with host.ssh.noticing_a_hang():
            if request.root:
                stream = remote_command.start_as_root(host, request.words, session.pool.helper)
            else:
                stream = remote_command.start_as_user(host, request.words)
            stream.await_start(host.timeout)
        with stream:
            return remote_command.collect(name, stream, seconds, most_bytes)
    except KdeployError as error:
        error.node = name
        return HostOutput(name, exit_code=None, error=error)
    finally:
        # Otherwise a thousand hosts would hold a thousand connections.
        host.root.close()
        host.ssh.close()
