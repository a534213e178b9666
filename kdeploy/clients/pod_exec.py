"""Runs a command in a pod, through the API server's WebSocket."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import urlencode

from wsproto import ConnectionType, WSConnection
from wsproto.events import BytesMessage, CloseConnection, Event, RejectConnection, RejectData, Request
from wsproto.utilities import ProtocolError

from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.clients.ssh.http_pool import Pipe
from kdeploy.support.errors import TransientError

_STDOUT, _STDERR, _STATUS = 1, 2, 3


@dataclass(frozen=True)
class Execution:
    """The result of a command that ran in a pod."""

    succeeded: bool
    output: str
    errors: str


def execute(api: KubernetesClient, pod_path: str, command: list[str], timeout: float = 30) -> Execution:
    """Run a command in a pod, as `kubectl exec` does. A failure to reach the pod is a TransientError."""
    query = urlencode({"command": command, "stdout": "true", "stderr": "true"}, doseq=True)
    pipe = api.preferred_server.open_stream(timeout)
    try:
        pipe.settimeout(timeout)
        channels = read_channels(pipe, f"{pod_path}/exec?{query}")
    except (OSError, ProtocolError) as error:
        raise TransientError(f"exec got no answer: {error or 'the connection closed'}") from error
    finally:
        pipe.close()
    if _STATUS not in channels:
        raise TransientError("exec ended without a result")
    status = json.loads(channels[_STATUS])
    output, errors = (channels.get(number, b"").decode(errors="replace") for number in (_STDOUT, _STDERR))
    return Execution(status.get("status") == "Success", output, errors or status.get("message", ""))


def read_channels(pipe: Pipe, target: str) -> dict[int, bytes]:
    """Send the exec request, and return all that arrives, by channel number.

    Each WebSocket message starts with its channel's number.
    """
    channels: dict[int, bytes] = {}
    message, refusal = b"", ""
    for event in _events(pipe, target):
        if isinstance(event, RejectConnection):
            refusal = f"the API server refused exec: {event.status_code} "
        elif isinstance(event, RejectData):
            refusal += event.data.decode(errors="replace")
        elif isinstance(event, BytesMessage) and (message := message + event.data) and event.message_finished:
            channels[message[0]], message = channels.get(message[0], b"") + message[1:], b""
        if isinstance(event, CloseConnection) or (isinstance(event, RejectData) and event.body_finished):
            break
    if refusal:
        raise TransientError(" ".join(refusal.split())[:400])
    return channels


def _events(pipe: Pipe, target: str) -> Iterator[Event]:
    """Open a WebSocket over the pipe, and yield its events until the pipe closes."""
    socket = WSConnection(ConnectionType.CLIENT)
    pipe.sendall(socket.send(Request("kubernetes", target, subprotocols=["v4.channel.k8s.io"])))
    while data := pipe.recv(1 << 16):
        socket.receive_data(data)
        yield from socket.events()
