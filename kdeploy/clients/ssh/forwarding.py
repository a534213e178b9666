"""Offers a remote service on a local port."""

import os
import selectors
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from kdeploy.clients.ssh.stream import Stream
from kdeploy.clients.ssh.target import endpoint
from kdeploy.support.errors import InputError, KdeployError

_CHUNK = 65536


class LocalForwarder:
    """Joins each local connection to a new stream. Port 0 takes any free port."""

    def __init__(
        self,
        dial: Callable[[], Stream],
        port: int,
        bind: str = "127.0.0.1",
        *,
        on_error: Callable[[KdeployError], None] = lambda _: None,
    ) -> None:
        """`on_error` hears of each failed `dial`; that client is disconnected, and the port stays open."""
        self.port = port
        self._dial = dial
        self._bind = bind
        self._on_error = on_error
        self._lock = threading.Lock()
        self._open: dict[socket.socket, Stream] = {}
        self._stopped = False

    def __enter__(self) -> Self:
        family = socket.AF_INET6 if ":" in self._bind else socket.AF_INET
        try:
            self._listener = socket.create_server((self._bind, self.port), family=family)
        except (OSError, OverflowError) as error:
            number = getattr(error, "errno", None) or 0
            raise InputError(
                f"cannot listen on {endpoint(self._bind, self.port)}: "
                f"{os.strerror(number) if number > 0 else error}",
                code="local_port",
                remedy="Choose another port or address.",
            ) from None
        self._listener.setblocking(False)
        self.port = self._listener.getsockname()[1]
        self._stop_signal, self._stop_sender = socket.socketpair()
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._stopped = True
            pairs = list(self._open.items())
        self._stop_sender.close()
        self._acceptor.join()
        for client, stream in pairs:
            _abort(client, stream)

    def _accept(self) -> None:
        with self._listener, self._stop_signal, selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            selector.register(self._stop_signal, selectors.EVENT_READ)
            while selector.select() and not self._stopped:
                with suppress(OSError):  # the client may have left already
                    client, _ = self._listener.accept()
                    client.setblocking(True)
                    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client:
            try:
                stream = self._dial()
            except KdeployError as error:
                self._on_error(error)
                return
            with stream:
                with self._lock:
                    if self._stopped:
                        return
                    self._open[client] = stream
                stream.settimeout(None)  # a watch may be silent for hours
                upload = threading.Thread(target=_pump, args=(client, stream, True), daemon=True)
                upload.start()
                _pump(client, stream, False)
                upload.join()
                with self._lock:
                    del self._open[client]


def _pump(client: socket.socket, stream: Stream, upward: bool) -> None:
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
