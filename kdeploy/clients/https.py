"""HTTP and verified HTTPS to a port as a host sees it, so that only SSH needs to be reachable."""

import http.client
import json
import logging
import secrets
import ssl
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from cryptography.hazmat.primitives import serialization

from kdeploy.clients.ssh import SshConnection, Stream, StreamClosedError, StreamTimeoutError
from kdeploy.clients.ssh.http_pool import HttpPool, Limit, Pipe
from kdeploy.clients.ssh.target import endpoint
from kdeploy.support.errors import KdeployError, TransientError

# The default `concurrency`: that many threads ask one API server about their nodes.
_IDLE_CONNECTIONS = 32
_log = logging.getLogger(__name__)
_making_context = threading.Lock()

Value = TypeVar("Value")


@dataclass(frozen=True)
class TlsIdentity:
    """The CA certificates to trust, and optionally a client certificate with its key."""

    ca_pem: str = field(repr=False)
    cert_pem: str | None = field(default=None, repr=False)
    key_pem: str | None = field(default=None, repr=False)

    @property
    def context(self) -> ssl.SSLContext:
        try:
            with _making_context:  # or each of a run's first connections would make its own
                return _context(self)
        except (ssl.SSLError, ValueError, TypeError) as error:
            raise KdeployError(
                f"a certificate or key cannot be used for TLS: {error}",
                code="tls_identity",
                remedy="Check that each is in PEM format, and that the key belongs to the certificate.",
            ) from None


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict)
    """With names in lower case. One that is repeated has its values joined by commas."""

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    def json(self) -> Any:
        return json.loads(self.body)


class HttpClient:
    """Sends requests to one port through SSH, from any number of threads, and keeps connections alive.

    Any status is returned as a response. Only a failure to get one raises an error.
    """

    def __init__(
        self,
        connection: SshConnection,
        host: str,
        port: int,
        tls: TlsIdentity | None,
        server_name: str | None = None,
    ) -> None:
        self._connection = connection
        self._host = host
        self._port = port
        self._tls = tls
        self._server_name = server_name or host
        self._place = endpoint(host, port)
        self._closed = False
        self._pool: HttpPool[Pipe] = HttpPool(
            self._connect,
            lambda: (
                0 if connection.relaying or connection.is_one_of_many or self._closed else _IDLE_CONNECTIONS
            ),
            lambda _: StreamClosedError("no reply"),
        )

    def request(
        self,
        method: str,
        path: str,
        *,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float,
    ) -> Response:
        """Send a request and read the whole response. `timeout` covers all of that, but not the SSH login."""
        self._connection.open()
        deadline = time.monotonic() + timeout

        def remaining() -> float:
            if (left := deadline - time.monotonic()) <= 0:
                raise StreamTimeoutError("out of time")
            return left

        sent = {"Host": endpoint(self._server_name, self._port), "User-Agent": "kdeploy", **(headers or {})}
        asked = f"{self._connection.target.name}: {method} {self._place}{path}"
        try:
            pipe, reply = self._pool.send(method, path, body, sent, remaining)
            try:
                content = reply.read()
            finally:
                self._pool.finish(pipe, reply)
        except (OSError, http.client.HTTPException) as error:
            _log.debug("%s: %s", asked, type(error).__name__)
            raise self._explain(error, timeout) from error
        _log.debug("%s: %d after %.3f s", asked, reply.status, time.monotonic() - deadline + timeout)
        return Response(
            reply.status, content, {name.lower(): reply.getheader(name, "") for name in reply.headers}
        )

    def open_stream(self, timeout: float) -> Pipe:
        """Open a connection that the caller owns, for a protocol such as WebSocket."""
        self._connection.open()
        try:
            return self._connect(lambda: timeout)
        except OSError as error:
            raise self._explain(error, timeout) from error

    def subscribe(self, path: str, timeout: float = 10) -> Pipe | None:
        """Send a GET whose response never ends, and return the connection for the caller to read.

        Return None where sshd forbids forwarding, as the connection would occupy one of its few sessions.
        """
        if self._connection.relaying:
            return None
        host = endpoint(self._server_name, self._port)
        request = f"GET {path} HTTP/1.1\r\nHost: {host}\r\nUser-Agent: kdeploy\r\nConnection: close\r\n\r\n"
        try:
            pipe = self._pool.take_idle() or self._connect(lambda: timeout)
            pipe.sendall(request.encode())
        except OSError as error:
            raise self._explain(error, timeout) from error
        pipe.settimeout(None)
        return pipe

    def close_idle(self) -> None:
        self._pool.close_idle()

    def close(self) -> None:
        self._closed = True
        self._pool.close_idle()

    def _connect(self, limit: Limit) -> Pipe:
        context = self._tls.context if self._tls else None
        stream = self._connection.dial(self._host, self._port, limit())
        try:
            stream.settimeout(limit())
            return _TlsStream(stream, context, self._server_name) if context else stream
        except BaseException:
            stream.close()
            raise

    def _explain(self, error: Exception, timeout: float) -> TransientError:
        """Turn a failure of the connection, TLS or HTTP into an error with a code and a remedy."""
        remedy = "See the log of the service on that port."
        if isinstance(error, TimeoutError):
            code, message = "timeout", f"{self._place} did not answer within {timeout:.3g} s"
            remedy = "It may be overloaded. Check the host's load, or raise the limits under `timeouts`."
        elif isinstance(error, ssl.SSLCertVerificationError):
            code, message = "tls", f"the certificate of {self._place} is not trusted: {error.verify_message}"
            remedy = "Check this machine's clock, and that the port belongs to this cluster."
        elif isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError):
            reason = (error.reason or str(error)).lower().replace("_", " ")
            code, message = "tls", f"TLS with {self._place} failed: {reason}"
            remedy = "Check the host's clock, and that the port belongs to this cluster."
        elif isinstance(error, OSError | http.client.IncompleteRead):
            code, message = "connection_closed", f"{self._place} closed the connection before it had answered"
        else:
            code, message = "bad_response", f"{self._place} did not answer in HTTP"
        return TransientError(message, code=code, node=self._connection.target.name, remedy=remedy)


class _TlsStream:
    """TLS over an SSH channel. The ssl module can wrap only real sockets, so this works through buffers."""

    def __init__(self, stream: Stream, context: ssl.SSLContext, server_name: str) -> None:
        self._stream = stream
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=server_name)
        # The handshake's last message stays queued, and leaves together with the request.
        self._drive(self._tls.do_handshake)

    @property
    def idle(self) -> bool:
        return self._stream.idle and not self._incoming.pending

    def settimeout(self, timeout: float | None) -> None:
        self._stream.settimeout(timeout)

    def sendall(self, data: bytes) -> None:
        self._drive(lambda: self._tls.write(data))
        self._stream.sendall(self._outgoing.read())

    def recv(self, size: int) -> bytes:
        try:
            return self._drive(lambda: self._tls.read(size))
        except (ssl.SSLZeroReturnError, ssl.SSLEOFError):
            return b""  # HTTP's own framing notices a reply that was cut short

    def close(self) -> None:
        self._stream.close()

    def _drive(self, operation: Callable[[], Value]) -> Value:
        """Repeat a TLS operation, passing bytes to and from the channel, until it completes."""
        while True:
            try:
                return operation()
            except ssl.SSLWantReadError:
                self._stream.sendall(self._outgoing.read())
                if data := self._stream.recv(1 << 16):
                    self._incoming.write(data)
                else:
                    raise ssl.SSLEOFError from None


@lru_cache(maxsize=64)
def _context(identity: TlsIdentity) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    # RKE's CAs have serial 0 and no key identifiers, and a user's CA may be an intermediate.
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(cadata=identity.ca_pem.encode("ascii", errors="ignore").decode())
    if identity.cert_pem and identity.key_pem:
        # The ssl module loads keys only from files, so the file gets a password that stays in memory.
        password = secrets.token_hex(32).encode()
        key = serialization.load_pem_private_key(identity.key_pem.encode(), None).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(password),
        )
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "client.pem")
            path.write_bytes(identity.cert_pem.encode() + b"\n" + key)
            context.load_cert_chain(path, password=password)
    return context
