"""The byte pipe under one SSH connection: a TCP socket, a ProxyCommand or a bastion's channel."""

import os
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO, NoReturn

import paramiko

from kdeploy.clients.ssh.failures import last_words

SILENT_TICKS = 12
"""A tick is half the SSH timeout. Counting ticks, not time, survives this process being suspended."""
# Every host's thread holds a buffer of this size while it waits.
_READ_SIZE = 1 << 15
_QUICKACK: int | None = getattr(socket, "TCP_QUICKACK", None)


class Wire:
    """What paramiko takes for a socket.

    It is also the watchdog. paramiko's keepalives never wait for a reply, but its thread sits in `recv`
    here, so each silent tick sends a probe and too many in a row end the connection, with no extra thread.
    """

    def __init__(self, timeout: float) -> None:
        self.probe: Callable[[], None] = lambda: None
        self.ended: str | None = None
        """Why the wire no longer works."""
        self._tick = timeout / 2
        self._lock = threading.Lock()
        self._pipe: socket.socket | paramiko.Channel | None = None
        self._tcp: socket.socket | None = None
        self._proxy: subprocess.Popen[bytes] | None = None
        self._proxy_log: IO[bytes] | None = None
        self._unread = memoryview(b"")
        self._silent_reads = self._stalled_writes = 0
        self._greeting = b""
        self.proxy_output = ""
        """What the ProxyCommand wrote to standard error, once the wire is closed."""

    def connect(self, host: str, port: int, family: socket.AddressFamily, timeout: float) -> None:
        """Open a TCP connection, trying each of the host's addresses."""
        addresses = socket.getaddrinfo(host, port, family, type=socket.SOCK_STREAM)
        for position, (domain, kind, protocol, _, address) in enumerate(addresses, 1):
            try:
                tcp = socket.socket(domain, kind, protocol)
                self.attach(tcp)  # first, so that `close` can interrupt the attempt
                tcp.settimeout(timeout)
                tcp.connect(address)
            except OSError:
                if position == len(addresses) or self.ended:
                    raise
            else:
                tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                tcp.settimeout(self._tick)
                self._tcp = tcp
                return

    def spawn(self, command: str) -> None:
        """Start a ProxyCommand, and use its input and output as the pipe."""
        ours, theirs = socket.socketpair()
        with theirs:
            self.attach(ours)
            with self._lock:
                if self.ended is None:
                    self._proxy_log = tempfile.TemporaryFile()  # noqa: SIM115 (lives until `close`)
                    # In its own session the command has no terminal to prompt on.
                    self._proxy = subprocess.Popen(
                        command,
                        shell=True,
                        stdin=theirs.fileno(),
                        stdout=theirs.fileno(),
                        stderr=self._proxy_log,
                        start_new_session=True,
                    )

    def attach(self, pipe: socket.socket | paramiko.Channel) -> None:
        """Use a socket or a bastion's channel as the pipe, in place of any earlier one."""
        pipe.settimeout(self._tick)
        with self._lock:
            previous, self._pipe = self._pipe, pipe
        if previous:
            previous.close()
        if self.ended:
            pipe.close()

    def recv(self, size: int) -> bytes:
        if not self._unread:
            self._unread = memoryview(self._fill())
        data, self._unread = self._unread[:size], self._unread[size:]
        return bytes(data)

    def send(self, data: bytes) -> int:
        assert self._pipe
        try:
            sent = self._pipe.send(data)
        except TimeoutError:
            self._stalled_writes += 1
            self._give_up_after(self._stalled_writes)
            raise
        except (OSError, EOFError, paramiko.SSHException):
            self._fail("the connection was reset")
        self._stalled_writes = 0
        return sent

    def settimeout(self, timeout: float | None) -> None:
        """Ignored. paramiko asks to wake ten times a second to notice a close, which wakes it anyway."""

    def close(self, reason: str = "the connection was closed") -> None:
        with self._lock:
            if self.ended:
                return
            self.ended = reason
            if self._proxy and self._proxy_log:
                with suppress(OSError):
                    os.killpg(self._proxy.pid, signal.SIGKILL)
                self._proxy.wait()
                with self._proxy_log as log:
                    log.seek(0)
                    self.proxy_output = last_words(log.read().decode(errors="replace"))
        with suppress(OSError):
            if isinstance(self._pipe, socket.socket):
                self._pipe.shutdown(socket.SHUT_RDWR)
        with suppress(OSError, EOFError, paramiko.SSHException):
            if self._pipe:
                self._pipe.close()

    @property
    def foreign_greeting(self) -> str:
        """The first line received, unless it came from an sshd, even an overloaded one."""
        line = last_words(self._greeting.partition(b"\n")[0].decode(errors="replace"))
        return "" if line.startswith(("SSH-", "Exceeded MaxStartups", "Not allowed at this time")) else line

    @property
    def _closed(self) -> bool:
        """paramiko reads this attribute of sockets."""
        return self.ended is not None

    def _fill(self) -> bytes:
        assert self._pipe
        try:
            data = self._pipe.recv(_READ_SIZE)
            if self._tcp and _QUICKACK:
                # sshd leaves Nagle's algorithm on, so each delayed ACK would hold its next packet for 40 ms.
                self._tcp.setsockopt(socket.IPPROTO_TCP, _QUICKACK, 1)
        except TimeoutError:
            self._silent_reads += 1
            self._give_up_after(self._silent_reads)
            self.probe()
            raise
        except (OSError, EOFError, paramiko.SSHException):
            self._fail("the connection was reset")
        if not data:
            self._fail("the other end closed the connection")
        self._greeting = self._greeting or data[:100]
        self._silent_reads = self._stalled_writes = 0
        return data

    def _give_up_after(self, ticks: int) -> None:
        if ticks >= SILENT_TICKS:
            self._fail(f"the host answered no keepalive for {ticks * self._tick:g} s")

    def _fail(self, reason: str) -> NoReturn:
        self.close(reason)
        raise EOFError(reason)
