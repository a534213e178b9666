"""What the simulated programs share: a channel's two ends, and HTTP and TLS on top of one."""

import json
import re
import ssl
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from email.utils import formatdate
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

Json = dict[str, Any]
Send = Callable[[bytes], None]
Reply = tuple[int, Json | list[Any] | str]


class UnknownRequestError(Exception):
    """Ends the simulator. A guessed answer could make kdeploy look faster than it is."""


class Program:
    """The far end of a channel."""

    has_ended = False

    def feed(self, data: bytes) -> None:
        raise UnknownRequestError(f"input for a program that reads none: {data[:200]!r}")

    def finish(self) -> None:
        """The input has ended."""


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict[str, str]
    body: bytes

    def json(self) -> Json:
        document: Json = json.loads(self.body)
        return document

    def unknown(self, server: str) -> UnknownRequestError:
        return UnknownRequestError(f"{server}: {self.method} {self.path} {self.query}")


class HttpServer(Program):
    def __init__(self, answer: Callable[[Request], Reply], send: Send) -> None:
        self._answer, self._send = answer, send
        self._unread = b""

    def feed(self, data: bytes) -> None:
        self._unread += data
        while True:
            head, complete, rest = self._unread.partition(b"\r\n\r\n")
            length = int(found[1]) if (found := re.search(rb"(?i)\ncontent-length: (\d+)", head)) else 0
            if not complete or len(rest) < length:
                return
            self._unread, self.has_ended = rest[length:], b"\nConnection: close" in head
            self._reply(head, rest[:length])

    def _reply(self, head: bytes, body: bytes) -> None:
        method, target, _ = head.decode().split(" ", 2)
        url = urlsplit(target)
        status, reply = self._answer(Request(method, unquote(url.path), dict(parse_qsl(url.query)), body))
        content = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
        self._send(
            f"HTTP/1.1 {status} -\r\nDate: {formatdate(usegmt=True)}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n\r\n".encode()
            + content
        )


class HttpsServer(Program):
    def __init__(self, context: ssl.SSLContext, answer: Callable[[Request], Reply], send: Send) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self._http, self._send = HttpServer(answer, self._encrypt), send

    def feed(self, data: bytes) -> None:
        self._incoming.write(data)
        with suppress(ssl.SSLWantReadError):
            while plain := self._tls.read(1 << 16):
                self._http.feed(plain)
        self._send(self._outgoing.read())
        self.has_ended = self._http.has_ended

    def _encrypt(self, data: bytes) -> None:
        self._tls.write(data)
