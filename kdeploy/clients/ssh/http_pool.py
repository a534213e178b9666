"""HTTP/1.1 over streams, with keep-alive. The HTTPS and Docker clients both build on it."""

import http.client
import io
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar

from kdeploy.clients.ssh.failures import StreamClosedError

_FLUSH_AT = 1 << 16

Body = bytes | Iterable[bytes] | None
Limit = Callable[[], float]
"""Gives the time that the next read or write may take."""


class Pipe(Protocol):
    """A two-way stream of bytes: an SSH channel, or TLS over one."""

    @property
    def idle(self) -> bool: ...
    def settimeout(self, timeout: float | None) -> None: ...
    def sendall(self, data: bytes) -> None: ...
    def recv(self, size: int) -> bytes: ...
    def close(self) -> None: ...


AnyPipe = TypeVar("AnyPipe", bound=Pipe)


class _Socket(io.RawIOBase):
    """What http.client needs of a socket. Closing it leaves the pipe open."""

    def __init__(self, pipe: Pipe, limit: Limit) -> None:
        self._pipe = pipe
        self._limit = limit
        self._unsent = bytearray()

    def sendall(self, data: bytes) -> None:
        """Gathers headers and body into one write."""
        self._unsent += data
        if len(self._unsent) >= _FLUSH_AT:
            self.send_gathered()

    def send_gathered(self) -> None:
        data, self._unsent = bytes(self._unsent), bytearray()
        self._pipe.settimeout(self._limit())
        self._pipe.sendall(data)

    def makefile(self, _mode: str) -> io.BufferedReader:
        return io.BufferedReader(_Socket(self._pipe, self._limit), _FLUSH_AT)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._pipe.settimeout(self._limit())
        data = self._pipe.recv(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class Reply(http.client.HTTPResponse):
    """An HTTP response that knows whether its connection can be used again."""

    _last_chunk_read = False

    @property
    def leaves_pipe_clean(self) -> bool:
        finished = self.length == 0 or self._last_chunk_read
        return finished and not self.will_close and self.status != http.client.SWITCHING_PROTOCOLS

    def _read_and_discard_trailer(self) -> None:
        super()._read_and_discard_trailer()  # type: ignore[misc]
        self._last_chunk_read = True


class HttpPool(Generic[AnyPipe]):
    """Sends requests to one server, on idle connections where it has any."""

    def __init__(
        self,
        connect: Callable[[Limit], AnyPipe],
        keep: Callable[[], int],
        explain_silence: Callable[[AnyPipe], Exception],
    ) -> None:
        """`keep` says how many idle pipes to hold; `explain_silence` why one ended without a reply."""
        self._connect = connect
        self._keep = keep
        self._explain_silence = explain_silence
        self._lock = threading.Lock()
        self._idle: list[AnyPipe] = []

    def send(
        self, method: str, path: str, body: Body, headers: Mapping[str, str], limit: Limit
    ) -> tuple[AnyPipe, Reply]:
        """Send a request, and return its connection and the reply with the body unread. Pass both to `finish`."""
        kept = self.take_idle()
        while True:
            pipe = kept or self._connect(limit)
            try:
                try:
                    return pipe, _exchange(_Socket(pipe, limit), method, path, body, headers)
                except http.client.RemoteDisconnected:
                    # A server may close a kept connection just as a request leaves. Only bytes can be resent.
                    if kept is None or not isinstance(body, bytes | None):
                        raise self._explain_silence(pipe) from None
            except BaseException:
                pipe.close()
                raise
            pipe.close()
            kept = None

    def finish(self, pipe: AnyPipe, reply: Reply) -> None:
        """Keep the connection for a later request if the reply was read to its end, or else close it."""
        with self._lock:
            if reply.leaves_pipe_clean and len(self._idle) < self._keep():
                self._idle.append(pipe)
                return
        pipe.close()

    def close_idle(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for pipe in idle:
            pipe.close()

    def take_idle(self) -> AnyPipe | None:
        """Remove and return an idle connection that is still open, if there is one."""
        while True:
            with self._lock:
                pipe = self._idle.pop() if self._idle else None
            if pipe is None or pipe.idle:
                return pipe
            pipe.close()


def _exchange(sock: _Socket, method: str, path: str, body: Body, headers: Mapping[str, str]) -> Reply:
    connection = http.client.HTTPConnection("localhost", blocksize=_FLUSH_AT)
    connection.sock = sock
    chunked = any(name.lower() == "transfer-encoding" for name in headers)
    # A server that rejects a request may hang up before it has all of it. Its reply says why.
    with suppress(StreamClosedError):
        connection.request(method, path, body, headers, encode_chunked=chunked)
        sock.send_gathered()
    reply = Reply(sock, method=method)  # type: ignore[arg-type]
    reply.begin()
    return reply
