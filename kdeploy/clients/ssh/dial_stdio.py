"""Carries the docker SDK's requests through `docker system dial-stdio` on kept-open SSH channels."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter

from kdeploy.clients.ssh.connection import SshConnection
from kdeploy.clients.ssh.failures import last_words
from kdeploy.clients.ssh.http_pool import HttpPool, Reply
from kdeploy.clients.ssh.stream import Stream
from kdeploy.support.errors import KdeployError

_CHANNELS = 3


class RelayEndedError(Exception):
    """`dial-stdio` ended without passing on a reply."""

    def __init__(self, status: int | None, stderr: str) -> None:
        super().__init__(stderr)
        self.status = status


class _Turn(threading.local):
    """The timeout and the unfinished replies of one thread's SDK call."""

    limit = 0.0
    streaming: list[tuple[Stream, Reply]] | None = None


class DialStdioAdapter(HTTPAdapter):
    """A transport for `requests` that reaches a host's Docker socket over SSH."""

    def __init__(self, connection: SshConnection, command: str) -> None:
        super().__init__()
        self._pool = HttpPool(
            lambda limit: connection.start(command, timeout=limit()),
            lambda: 1 if connection.is_one_of_many else _CHANNELS,
            _relay_ended,
        )
        self._turns = threading.Semaphore(_CHANNELS)
        self._turn = _Turn()
        connection.on_session_shortage(self._pool.close_idle)

    @contextmanager
    def turn(self, limit: float) -> Iterator[None]:
        """Reserve a channel for the enclosed requests. Streamed replies end with it, so none leaks a channel."""
        if self._turn.streaming is not None:
            yield
            return
        streaming: list[tuple[Stream, Reply]] = []
        with self._turns:
            self._turn.limit, self._turn.streaming = limit, streaming
            try:
                yield
            finally:
                self._turn.streaming = None
                for stream, reply in streaming:
                    self._pool.finish(stream, reply)

    def send(  # type: ignore[override]
        self, request: requests.PreparedRequest, stream: bool = False, timeout: float | None = None, **_: Any
    ) -> requests.Response:
        streaming = self._turn.streaming
        assert streaming is not None, "use DockerApi.call"
        for finished in [pair for pair in streaming if pair[1].isclosed()]:
            streaming.remove(finished)
            self._pool.finish(*finished)
        limit = timeout or self._turn.limit
        body: Any = request.body.encode() if isinstance(request.body, str) else request.body
        headers: Any = request.headers
        pipe, reply = self._pool.send(request.method or "GET", request.path_url, body, headers, lambda: limit)
        streaming.append((pipe, reply))
        raw = urllib3.HTTPResponse(
            body=reply,
            # Without this header urllib3 leaves the chunks to the reply, which notes when they end.
            headers={
                name: value for name, value in reply.getheaders() if name.lower() != "transfer-encoding"
            },
            status=reply.status,
            reason=reply.reason,
            preload_content=False,
            request_method=request.method,
        )
        return self.build_response(request, raw)

    def close(self) -> None:
        self._pool.close_idle()


def _relay_ended(stream: Stream) -> RelayEndedError:
    status = None
    with suppress(KdeployError):
        status = stream.exit_status(5)
    return RelayEndedError(status, last_words(stream.stderr_text()))
