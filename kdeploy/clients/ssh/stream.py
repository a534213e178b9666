"""A channel that behaves like a socket: a running command, or a TCP connection made by the host."""

import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress

import paramiko

from kdeploy.clients.ssh import shell
from kdeploy.clients.ssh.failures import StreamClosedError, StreamTimeoutError, last_words
from kdeploy.clients.ssh.internals import Link
from kdeploy.support.errors import KdeployError

_PACKET = 32768
_NOISE_KEPT = 4096
_KILLED = 255


class Stream(AbstractContextManager["Stream"]):
    """An SSH channel. One thread may read while another writes, and any thread may close it.

    A passed deadline raises StreamTimeoutError and a lost connection TransientError. `recv` returns nothing
    only when the other end has really finished.
    """

    def __init__(
        self, link: Link, channel: paramiko.Channel, release: Callable[[], None] | None = None
    ) -> None:
        self._link = link
        self._channel = channel
        self._release = release
        self._lock = threading.Lock()
        self._closed = False
        self._stderr = bytearray()
        self._awaited: bytes | None = None
        self._unread = b""

    def __exit__(self, *_: object) -> None:
        self.close()

    def execute(self, command: str) -> None:
        """Start a command. `recv` skips whatever the login shell prints before it."""
        self._awaited = shell.BEGIN
        self._stderr = self._link.execute(self._channel, shell.for_any_shell(command))

    @property
    def idle(self) -> bool:
        """Whether the channel is open at both ends, with nothing waiting to be read."""
        channel = self._channel
        return self._link.alive and not (channel.closed or channel.eof_received or channel.recv_ready())

    def settimeout(self, timeout: float | None) -> None:
        """Set how long a read or write may go without progress."""
        self._channel.settimeout(None if timeout is None else max(timeout, 0.001))

    def sendall(self, data: bytes) -> None:
        offset = 0
        while offset < len(data):
            try:
                with self._link.writing_to(self._channel):
                    sent = self._channel.send(data[offset : offset + _PACKET])
            except TimeoutError:
                raise self._timed_out() from None
            except OSError:
                sent = 0
            if not sent:
                raise self._ended()
            offset += sent

    def feed(self, chunks: Iterable[bytes], timeout: float) -> bytes:
        """Send a command all of its input, and then return its output."""
        self.settimeout(timeout)
        with suppress(StreamClosedError):  # a command that fails stops reading, and says why
            for chunk in chunks:
                self.sendall(chunk)
            self.shutdown_write()
        return b"".join(iter(lambda: self.recv(_PACKET), b""))

    def recv(self, size: int) -> bytes:
        self._skip_login_noise()
        if self._unread:
            data, self._unread = self._unread[:size], self._unread[size:]
            return data
        return self._read(size)

    def await_start(self, timeout: float) -> None:
        """Wait until the login shell has started the command."""
        self.settimeout(timeout)
        self._skip_login_noise()

    def skip_to(self, marker: bytes) -> bool:
        """Discard output up to and including `marker`. Return False if the output ends first."""
        while marker not in self._unread:
            data = self._read(_PACKET)
            if not data:
                return False
            self._unread = self._unread[-_NOISE_KEPT:] + data
        self._unread = self._unread.partition(marker)[2]
        return True

    def shutdown_write(self) -> None:
        if not self._channel.closed:
            with self._link.writing_to(self._channel):
                self._channel.shutdown_write()

    def stderr_text(self) -> str:
        """Return the last megabyte of standard error. It is complete once `recv` has returned nothing."""
        noise, marker, text = bytes(self._stderr).partition(shell.BEGIN)
        return (text if marker else noise).decode(errors="replace")

    def exit_status(self, timeout: float) -> int:
        """Wait for the command's exit status, which is 255 if a signal killed it. Read the output first."""
        if not self._channel.status_event.wait(max(timeout, 0)):
            raise StreamTimeoutError(f"the command did not end within {timeout:.3g} s", node=self._link.node)
        if self._channel.exit_status >= 0:
            return self._channel.exit_status
        if self._closed or not self._link.alive:
            raise self._ended()
        return _KILLED

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
        with suppress(EOFError, OSError, paramiko.SSHException):
            self._channel.close()
        if self._release:
            self._release()

    def _skip_login_noise(self) -> None:
        if self._awaited:
            if not self.skip_to(self._awaited):
                raise self._never_started()
            self._awaited = None

    def _read(self, size: int) -> bytes:
        try:
            with self._link.reporting_loss():
                data = self._channel.recv(size)
        except TimeoutError:
            raise self._timed_out() from None
        if not data and not self._channel.eof_received and (self._closed or not self._link.alive):
            raise self._ended()
        return data

    def _ended(self) -> KdeployError:
        if not self._link.alive:
            return self._link.loss()
        return StreamClosedError("the stream is closed", node=self._link.node)

    def _timed_out(self) -> StreamTimeoutError:
        return StreamTimeoutError(
            f"no answer within {self._channel.gettimeout():.3g} s", node=self._link.node
        )

    def _never_started(self) -> KdeployError:
        said = last_words(f"{self._unread.decode(errors='replace')} {self.stderr_text()}")
        return KdeployError(
            f"the login worked, but the host did not run the command: {said or 'it gave no reason'}",
            code="ssh_shell",
            node=self._link.node,
            remedy="Use a user with a working shell, an unexpired password and no forced command.",
        )


class RelayStream(Stream):
    """A TCP connection that bash holds on the host, where sshd forbids forwarding."""

    quiet_period = 5.0
    _reads = 0

    def await_connection(self) -> bool:
        """Wait until bash has connected. Return False if it could not."""
        if not self.skip_to(shell.BEGIN):
            raise self._never_started()
        self._awaited = None
        return self.skip_to(shell.CONNECTED)

    def shutdown_write(self) -> None:
        """End the relay once the server has gone quiet, as bash cannot half-close a socket."""
        timer = threading.Timer(self.quiet_period, self._end_if_quiet, [self._reads])
        timer.daemon = True
        timer.start()

    def _end_if_quiet(self, reads_before: int) -> None:
        if not self._closed and (self._reads != reads_before or self._channel.recv_ready()):
            self.shutdown_write()
        else:
            with suppress(KdeployError):
                super().shutdown_write()

    def _read(self, size: int) -> bytes:
        data = super()._read(size)
        self._reads += 1
        return data
