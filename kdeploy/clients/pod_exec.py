"""Runs a command in a pod, through the API server's WebSocket."""

import base64
import json
import secrets
import struct
from dataclasses import dataclass
from urllib.parse import urlencode

from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.clients.ssh.http_pool import Pipe
from kdeploy.errors import TransientError

_STDOUT, _STDERR, _STATUS = 1, 2, 3
_CONTINUATION, _BINARY, _CLOSE = 0, 2, 8


@dataclass(frozen=True)
class Execution:
    succeeded: bool
    output: str
    errors: str


def execute(api: KubernetesClient, pod_path: str, command: list[str], timeout: float = 30) -> Execution:
    query = urlencode({"command": command, "stdout": "true", "stderr": "true"}, doseq=True)
    pipe = api.preferred_server.open_stream(timeout)
    try:
        pipe.settimeout(timeout)
        pipe.sendall(_handshake(f"{pod_path}/exec?{query}"))
        channels = read_channels(pipe)
    except OSError as error:
        raise TransientError(f"exec got no answer: {error or 'the connection closed'}") from error
    finally:
        pipe.close()
    if _STATUS not in channels:
        raise TransientError("exec ended without a result")
    status = json.loads(channels[_STATUS])
    output, errors = (channels.get(number, b"").decode(errors="replace") for number in (_STDOUT, _STDERR))
    return Execution(status.get("status") == "Success", output, errors or status.get("message", ""))


def _handshake(target: str) -> bytes:
    lines = (
        f"GET {target} HTTP/1.1",
        "Host: kubernetes",
        "Connection: Upgrade",
        "Upgrade: websocket",
        "Sec-WebSocket-Version: 13",
        f"Sec-WebSocket-Key: {base64.b64encode(secrets.token_bytes(16)).decode()}",
        "Sec-WebSocket-Protocol: v4.channel.k8s.io",
    )
    return "\r\n".join((*lines, "", "")).encode()


def read_channels(pipe: Pipe) -> dict[int, bytes]:
    """Reads the reply to the handshake, then messages, each of which starts with its channel's number."""
    reader = _Reader(pipe)
    head = reader.until(b"\r\n\r\n").decode(errors="replace")
    if head.split()[1:2] != ["101"]:
        raise TransientError(
            f"the API server refused exec: {head.splitlines()[0]} {reader.at_hand()}".strip()
        )
    channels: dict[int, bytes] = {}
    channel = 0
    while reader.has_more():
        first, length = reader.take(2)
        if length >= 126:
            [length] = (
                struct.unpack(">H", reader.take(2)) if length == 126 else struct.unpack(">Q", reader.take(8))
            )
        opcode, payload = first & 0x0F, reader.take(length)
        if opcode == _CLOSE:
            break
        if opcode == _BINARY and payload:
            channel, payload = payload[0], payload[1:]
        if opcode in (_BINARY, _CONTINUATION) and payload:
            channels[channel] = channels.get(channel, b"") + payload
    return channels


class _Reader:
    def __init__(self, pipe: Pipe) -> None:
        self._pipe, self._buffer = pipe, b""

    def has_more(self) -> bool:
        self._buffer = self._buffer or self._pipe.recv(1 << 16)
        return bool(self._buffer)

    def take(self, count: int) -> bytes:
        while len(self._buffer) < count:
            self._fill()
        taken, self._buffer = self._buffer[:count], self._buffer[count:]
        return taken

    def until(self, mark: bytes) -> bytes:
        while mark not in self._buffer:
            self._fill()
        return self.take(self._buffer.index(mark) + len(mark))

    def at_hand(self) -> str:
        return " ".join(self._buffer.decode(errors="replace").split())[:400]

    def _fill(self) -> None:
        if not (data := self._pipe.recv(1 << 16)):
            raise ConnectionError("the connection closed")
        self._buffer += data
