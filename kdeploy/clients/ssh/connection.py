"""Runs commands on one host and opens TCP connections from it, from any number of threads."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

from kdeploy.clients.ssh import shell
from kdeploy.clients.ssh.dialer import Dialer
from kdeploy.clients.ssh.failures import ChannelRefusedError, StreamTimeoutError, closed_error, last_words
from kdeploy.clients.ssh.internals import Link
from kdeploy.clients.ssh.sessions import Sessions
from kdeploy.clients.ssh.stream import RelayStream, Stream
from kdeploy.clients.ssh.target import SshTarget, endpoint
from kdeploy.support.errors import KdeployError, TransientError

_log = logging.getLogger(__name__)
_SMALL_INPUT = 1 << 18  # well inside sshd's window, so writing it cannot wait on the command
_NOT_FOUND = 127

AnyStream = TypeVar("AnyStream", bound=Stream)


@dataclass(frozen=True)
class CommandResult:
    status: int
    stdout: bytes
    stderr: str


class SshConnection:
    """One host's SSH connection. It logs in on first use, and again on the first use after a drop."""

    def __init__(self, target: SshTarget, timeout: float, dialer: Dialer, *, shared: bool = False) -> None:
        """A bastion's connection is `shared`: the hosts behind it do not each repeat its failed login."""
        self.target = target
        self.relaying = False
        """Whether sshd has refused to forward, so that `dial` uses up a session."""
        self.keeps_a_spare = False
        """Whether to open the next command's session in advance, as the whole run waits for this host."""
        self.is_one_of_many = False
        """Whether to keep few idle channels. With a thousand hosts, one more on each costs 8 MB."""
        self.fence: Callable[[], None] = lambda: None
        """Raises once the run may no longer use the host. `run` ignores it, so that a lock can be given up."""
        self._timeout = timeout
        self._dialer = dialer
        self._shared = shared
        self._lock = threading.Lock()
        self._sessions: Sessions | None = None
        self._failure: KdeployError | None = None
        self._failure_holds_until = 0.0
        self._reclaimers: list[Callable[[], None]] = []
        self._hangs = threading.Event()

    @property
    def host_key(self) -> str:
        """The host's verified key, as "type base64". Logs in if that has not happened yet."""
        if self._dialer.host_key is None:
            self.open()
        assert self._dialer.host_key
        return self._dialer.host_key

    @property
    def key_to_pin(self) -> str | None:
        """The key to keep in the state, known after a login. A ProxyJump host that known_hosts lists has none."""
        is_left_to_known_hosts = self.target.is_proxy_jump and not self._dialer.was_first_use
        return None if is_left_to_known_hosts else self._dialer.host_key

    @property
    def closed(self) -> bool:
        return self._dialer.cancelled.is_set()

    @property
    def is_connected(self) -> bool:
        return bool(self._sessions and self._sessions.link.alive)

    def open(self) -> None:
        """Log in, unless the connection is up."""
        self.fence()
        self._connected()

    def link(self) -> Link:
        return self._connected().link

    def run(self, command: str, *, stdin: bytes = b"", timeout: float) -> CommandResult:
        """Run a POSIX shell command, and return its exit status and output.

        `timeout` does not cover the login. A command that exceeds it is left running.
        """
        sessions = self._connected()
        deadline = time.monotonic() + timeout
        try:
            with self._execute(Stream, sessions, command, timeout) as stream:
                stream.settimeout(deadline - time.monotonic())
                if len(stdin) <= _SMALL_INPUT:
                    _feed(stream, stdin)
                else:
                    threading.Thread(target=_feed, args=(stream, stdin), daemon=True).start()
                output = []
                while data := stream.recv(1 << 20):
                    output.append(data)
                    if time.monotonic() > deadline:
                        raise StreamTimeoutError("still writing")
                    stream.settimeout(deadline - time.monotonic())
                status = stream.exit_status(deadline - time.monotonic())
                return CommandResult(status, b"".join(output), stream.stderr_text())
        except StreamTimeoutError:
            raise StreamTimeoutError(
                f"a command did not finish within {timeout:g} s",
                node=self.target.name,
                remedy="The host may be overloaded. Check its load, or raise the limits under `timeouts`.",
            ) from None

    @contextmanager
    def noticing_a_hang(self) -> Iterator[None]:
        """Fail with `ssh_hangs` if the enclosed work is slow and the host cannot even run `true`."""
        hangs = self._hangs

        def probe() -> None:
            with suppress(KdeployError):
                try:
                    self.run("true", timeout=self._timeout)
                except StreamTimeoutError:
                    hangs.set()
                    self.close()

        timer = threading.Timer(self._timeout, probe)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            if hangs.is_set():
                raise KdeployError(
                    f"the login succeeds, but no command has run within {self._timeout:g} s",
                    code="ssh_hangs",
                    node=self.target.name,
                    remedy="Log in by hand to see where it stops, such as a shell profile that waits or a dead "
                    "network mount. If the host is only slow, raise `timeouts.ssh`.",
                )

    def start(self, command: str, *, timeout: float | None = None) -> Stream:
        """Start a POSIX shell command, and return its stream. `timeout` limits only the wait for a session."""
        self.fence()
        return self._execute(Stream, self._connected(), command, timeout or 6 * self._timeout)

    def dial(self, host: str, port: int, timeout: float) -> Stream:
        """Open a TCP connection from the host. The stream has no timeout until one is set."""
        sessions = self._connected()
        place = endpoint(host, port)
        try:
            if not self.relaying:
                try:
                    return Stream(sessions.link, sessions.link.channel(timeout, (host, port)))
                except ChannelRefusedError as refusal:
                    if not refusal.prohibited:
                        raise self._dial_failure(place, str(refusal)) from None
                    self.relaying = True
            return self._relay(sessions, host, port, timeout)
        except StreamTimeoutError:
            raise self._dial_failure(place, f"no answer within {timeout:.3g} s") from None

    def allows_fewer_sessions_than(self, count: int) -> bool:
        """Whether sshd has turned out to allow fewer sessions than this at a time."""
        return bool(self._sessions and self._sessions.are_fewer_than(count))

    def on_session_shortage(self, close_idle: Callable[[], None]) -> None:
        """Register a function that closes idle sessions when sshd has none left to give."""
        self._reclaimers.append(close_idle)

    def disconnect(self) -> None:
        """Drop the connection, so that the next call logs in again, as is needed after joining a group."""
        if sessions := self._sessions:
            sessions.link.wire.close()
            sessions.link.close()

    def close(self) -> None:
        """Close the connection for good. Calls in other threads end at once, with the code `ssh_closed`."""
        self.mark_closed()
        self._dialer.cancel()
        self.disconnect()

    def mark_closed(self) -> None:
        """Do the part of `close` that cannot block, so that a pool can do it for every host first."""
        self._dialer.cancelled.set()
        if sessions := self._sessions:
            sessions.link.cancelled = True

    def _connected(self) -> Sessions:
        asked = time.monotonic()
        with self._lock:
            if not self.closed and not (self._sessions and self._sessions.link.alive):
                # Threads that queued behind a failed attempt share its failure.
                if self._failure is None or asked > self._failure_holds_until:
                    self._log_in()
                if (failure := self._failure) and not self.closed:
                    raise type(failure)(
                        failure.message, code=failure.code, node=self.target.name, remedy=failure.remedy
                    ) from failure.__cause__
            if self.closed:
                self.close()
                raise closed_error(self.target.name)
            assert self._sessions
            return self._sessions

    def _log_in(self) -> None:
        started = time.monotonic()
        try:
            self._sessions = Sessions(self._dialer.log_in(), self._timeout, self._reclaim)
            self._failure = None
            _log.debug("%s: logged in after %.3f s", self.target.name, time.monotonic() - started)
        except KdeployError as error:
            _log.debug("%s: login failed: %s", self.target.name, error.message)
            self._failure = error
            self._failure_holds_until = now = time.monotonic()
            if self._shared:
                self._failure_holds_until += now - started if isinstance(error, TransientError) else 60

    def _reclaim(self) -> None:
        for close_idle in self._reclaimers:
            close_idle()

    def _execute(self, kind: type[AnyStream], sessions: Sessions, command: str, timeout: float) -> AnyStream:
        stream = kind(sessions.link, sessions.open(timeout), sessions.release)
        try:
            if self.keeps_a_spare:
                sessions.open_spare()
            stream.execute(command)
        except BaseException:
            stream.close()
            raise
        return stream

    def _relay(self, sessions: Sessions, host: str, port: int, timeout: float) -> Stream:
        """Open a TCP connection through bash on the host, where sshd forbids forwarding."""
        deadline = time.monotonic() + timeout
        stream = self._execute(RelayStream, sessions, shell.relay_command(host, port), timeout)
        try:
            stream.settimeout(deadline - time.monotonic())
            if stream.await_connection():
                stream.settimeout(None)
                return stream
            said = last_words(stream.stderr_text())
            if stream.exit_status(timeout) == _NOT_FOUND or "No such file" in said:
                raise KdeployError(
                    f"sshd forbids TCP forwarding, and the fallback through bash failed: {said}",
                    code="ssh_forwarding",
                    node=self.target.name,
                    remedy="Set `AllowTcpForwarding local` in the host's sshd_config, or install bash.",
                )
            raise self._dial_failure(endpoint(host, port), said.rpartition(": ")[2])
        except BaseException:
            stream.close()
            raise

    def _dial_failure(self, place: str, cause: str) -> TransientError:
        return TransientError(
            f"cannot connect to {place} from the host: {last_words(cause).lower()}",
            code="connection_refused" if "refused" in cause else "connection_failed",
            node=self.target.name,
            remedy="Check that the service is running and that no firewall blocks its port.",
        )


def _feed(stream: Stream, data: bytes) -> None:
    # A command may end without reading its input. Any other failure also reaches the reader.
    with suppress(KdeployError):
        stream.sendall(data)
        stream.shutdown_write()
