"""The docker SDK's client, speaking through `docker system dial-stdio` on kept-open SSH channels."""

import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import docker
import requests
import urllib3
from docker.auth import AuthConfig
from docker.utils.proxy import ProxyConfig
from docker.utils.socket import STDOUT, consume_socket_output, demux_adaptor
from requests.adapters import HTTPAdapter

from kdeploy.clients.ssh.connection import SshConnection
from kdeploy.clients.ssh.failures import StreamClosedError, last_words
from kdeploy.clients.ssh.http_pool import HttpPool, Reply
from kdeploy.clients.ssh.stream import Stream
from kdeploy.errors import KdeployError

_CHANNELS = 3
_FRAME_HEADER = struct.Struct(">BxxxL")


class RelayEndedError(Exception):
    """`dial-stdio` ended without passing on a reply."""

    def __init__(self, status: int | None, stderr: str) -> None:
        super().__init__(stderr)
        self.status = status


class _Turn(threading.local):
    """One thread's SDK call."""

    limit = 0.0
    streaming: list[tuple[Stream, Reply]] | None = None


class DialStdioAdapter(HTTPAdapter):
    def __init__(self, connection: SshConnection, command: str) -> None:
        super().__init__()
        self._pool = HttpPool(
            lambda limit: connection.start(command, timeout=limit()), lambda: _CHANNELS, _relay_ended
        )
        self._turns = threading.Semaphore(_CHANNELS)
        self._turn = _Turn()
        connection.on_session_shortage(self._pool.close_idle)

    @contextmanager
    def turn(self, limit: float) -> Iterator[None]:
        """Requests are made inside a turn. Streamed replies end with it, so none can leak its channel."""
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


class _NoLogins(AuthConfig):
    @property
    def is_empty(self) -> bool:
        return False  # or the SDK would turn to the operator's ~/.docker


class TunnelledClient(docker.APIClient):
    def __init__(self, adapter: DialStdioAdapter, version: str, timeout: float) -> None:
        # APIClient's constructor would read the operator's logins and proxies, and pass them to the hosts.
        requests.Session.__init__(self)
        self.trust_env = False
        self.adapters.clear()
        self.mount("http+docker://", adapter)
        self.headers["Accept-Encoding"] = "identity"
        self.base_url = "http+docker://localhost"
        self.timeout = timeout  # type: ignore[assignment]
        self.credstore_env = None
        self._version = version
        self._general_configs: dict[str, Any] = {}
        self._proxy_configs = ProxyConfig()
        self._auth_configs = _NoLogins({})

    def _disable_socket_timeout(self, socket: object) -> None:
        """Streams keep their deadlines."""

    def _read_from_socket(self, response: Any, stream: bool, tty: bool = True, demux: bool = False) -> Any:
        """The SDK's version polls a file descriptor, and misses output that arrived with the headers."""
        self._raise_for_status(response)  # type: ignore[attr-defined]
        frames = _frames(response.raw._fp.fp, tty)
        output: Any = (demux_adaptor(*frame) if demux else frame[1] for frame in frames)
        if stream:
            return output
        try:
            return consume_socket_output(output, demux=demux)  # type: ignore[call-overload]
        finally:
            response.close()


def _frames(reader: Any, tty: bool) -> Iterator[tuple[Any, bytes]]:
    if tty:
        yield from ((STDOUT, data) for data in iter(reader.read1, b""))
        return
    while header := reader.read(_FRAME_HEADER.size):
        kind, size = _FRAME_HEADER.unpack(header.ljust(_FRAME_HEADER.size, b"\0"))
        data = reader.read(size)
        if len(header) + len(data) < _FRAME_HEADER.size + size:
            raise StreamClosedError("Docker's output was cut short")
        yield kind, data


def _relay_ended(stream: Stream) -> RelayEndedError:
    status = None
    with suppress(KdeployError):
        status = stream.exit_status(5)
    return RelayEndedError(status, last_words(stream.stderr_text()))
