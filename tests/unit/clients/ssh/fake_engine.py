"""Enough of Docker's Engine API, on a Unix socket, to exercise each kind of exchange."""

import json
import re
import socket
import socketserver
import struct
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path

FRAMES = b"".join(struct.pack(">BxxxL", kind, 3) + text for kind, text in ((1, b"out"), (2, b"err")))

# For a developer without the docker command.
RELAY = """
import os, select, socket, sys
daemon = socket.socket(socket.AF_UNIX)
try:
    daemon.connect(sys.argv[2].removeprefix("unix://"))
except OSError as error:
    sys.exit(f"dial unix: connect: {error.strerror.lower()}")
while data := os.read(source := select.select([0, daemon.fileno()], [], [])[0][0], 65536):
    os.write(1 if source else daemon.fileno(), data)
"""


class Engine(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self, path: Path) -> None:
        super().__init__(str(path), Handler)
        self.path = path
        self.version = {"ApiVersion": "1.47", "MinAPIVersion": "1.24"}
        self.pull: tuple[int, list[dict]] = (200, [{"status": "done"}])
        self.archive = b""
        self.requests: list[Handler] = []
        self.seen: list[tuple[str, dict, bytes]] = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()
        self.path.unlink(missing_ok=True)
        for handler in self.requests:
            with suppress(OSError):
                handler.connection.shutdown(socket.SHUT_RDWR)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Engine

    def answer(self):
        body, engine = self.read_body(), self.server
        path = re.sub(r"^/v[\d.]+|\?.*", "", self.path)
        if path == "/_ping":
            return self.reply(200, None)
        engine.requests.append(self)
        engine.seen.append((self.path, dict(self.headers), body))
        if path == "/version":
            self.reply(200, engine.version)
        elif status := re.search(r"status-(\d+)", path):
            self.reply(int(status[1]), {"message": "the daemon's words"})
        elif path == "/images/create":
            status, events = engine.pull
            self.send_chunks(status, [event and json.dumps(event).encode() + b"\r\n" for event in events])
        elif "/hang/" in path:
            self.rfile.read()
        elif "/hang-up/" in path:
            self.close_connection = True
        elif path.endswith("/logs"):
            self.send_chunks(200, [FRAMES])
        elif path.endswith("/archive") and self.command == "GET":
            self.send_chunks(200, [engine.archive[:10], engine.archive[10:]])
        else:
            engine.archive = body if self.command == "PUT" else engine.archive
            self.reply(200, {"Id": path.split("/")[2], "Config": {"Tty": False}})
        return None

    do_GET = do_HEAD = do_POST = do_PUT = answer  # noqa: N815

    def read_body(self) -> bytes:
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            body += chunk
        return body

    def reply(self, status, document):
        body = json.dumps(document).encode() if document else b""
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def send_chunks(self, status, chunks):
        """A chunk of None stalls until the client leaves."""
        self.send_response_only(status)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in [*chunks, b""]:
            if chunk is None:
                self.rfile.read()
                return
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
