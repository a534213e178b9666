"""Offers a remote service on a local port."""

import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import Any, Self

from kdeploy.clients.ssh.stream import Stream
from kdeploy.support.errors import InputError, KdeployError

LOOPBACK = "127.0.0.1"
_CHUNK = 65536


class LocalForwarder(ThreadingTCPServer):
    """Listens on a local port, and joins each connection to a new stream. Port 0 takes any free port."""

    daemon_threads = True
    allow_reuse_address = os.name == "posix"
    request_queue_size = socket.SOMAXCONN

    def __init__(
        self, dial: Callable[[], Stream], port: int, on_error: Callable[[KdeployError], None] = lambda _: None
    ) -> None:
        """`on_error` is called for each failed `dial`. That client is disconnected, and the port stays open."""
        try:
            super().__init__((LOOPBACK, port), BaseRequestHandler)
        except (OSError, OverflowError) as error:
            message = f"cannot listen on {LOOPBACK}:{port}: {getattr(error, 'strerror', error)}"
            raise InputError(message, code="local_port", remedy="Choose another port.") from None
        self.port = self.server_address[1]
        self._dial, self._on_error = dial, on_error
        self._open: dict[socket.socket, Stream] = {}
        self._stopped = False

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped = True
        self.shutdown()
        self.server_close()
        for client, stream in self._open.copy().items():
            _abort(client, stream)

    def finish_request(self, client: Any, _: object) -> None:
        try:
            self._open[client] = stream = self._dial()
        except KdeployError as error:
            self._on_error(error)
            return
        with stream, suppress(OSError):  # the client may have left already
            if not self._stopped:
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                stream.settimeout(None)  # a watch may be silent for hours
                upload = threading.Thread(target=_pump, args=(client, stream, True), daemon=True)
                upload.start()
                _pump(client, stream, False)
                upload.join()
        del self._open[client]


def _pump(client: socket.socket, stream: Stream, upward: bool) -> None:
    """Copy bytes in one direction, from the client if `upward`, until that side ends."""
    source, sink = (client, stream) if upward else (stream, client)
    try:
        while data := source.recv(_CHUNK):
            sink.sendall(data)
        if upward:
            stream.shutdown_write()
        else:
            client.shutdown(socket.SHUT_WR)
    except (OSError, KdeployError):
        _abort(client, stream)


def _abort(client: socket.socket, stream: Stream) -> None:
    with suppress(OSError):
        client.shutdown(socket.SHUT_RDWR)
    stream.close()
