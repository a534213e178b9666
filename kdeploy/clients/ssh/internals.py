"""All that relies on private parts of paramiko. test_internals.py notices when those change."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import paramiko
from paramiko import common

from kdeploy.clients.ssh.failures import SLOW_REMEDY, ChannelRefusedError, StreamTimeoutError, closed_error
from kdeploy.clients.ssh.wire import Wire
from kdeploy.support.errors import KdeployError, TransientError

_STDERR_KEPT = 1 << 20
_AGENT_PATIENCE = 60  # an agent may be waiting for its owner's touch or approval
_PARAMIKO: Any = paramiko.Transport

# Failures are raised with their cause; paramiko would also print each as a traceback.
logging.getLogger("paramiko").addHandler(logging.NullHandler())
logging.getLogger("paramiko").propagate = False


class Link(paramiko.Transport):
    """paramiko's transport to one host, made safe for many threads. A lost one is replaced, never reopened."""

    def __init__(self, wire: Wire, node: str) -> None:
        super().__init__(wire)  # type: ignore[arg-type]
        self.wire = wire
        self.node = node
        self.cancelled = False
        self.farewell = ""
        """The text of the host's disconnect message."""
        self._opening = threading.local()
        self._refusals: dict[int, ChannelRefusedError] = {}
        self._deferred: list[paramiko.Message] = []
        self._stderr: WeakKeyDictionary[paramiko.Channel, bytearray] = WeakKeyDictionary()
        self._writing = threading.local()
        self._channel_handler_table = {
            **_PARAMIKO._channel_handler_table,
            common.MSG_CHANNEL_EXTENDED_DATA: self._collect_stderr,
        }
        wire.probe = self._probe

    @property
    def alive(self) -> bool:
        return self.is_active() and self.wire.ended is None

    @property
    def preferred_keys(self) -> tuple[str, ...]:
        """The host key algorithms exactly as they were set. paramiko would add a certificate type for each."""
        return tuple(self.get_security_options().key_types)

    def loss(self) -> KdeployError:
        """Return the error that says why the connection ended."""
        if self.cancelled:
            return closed_error(self.node)
        return TransientError(
            f"the SSH connection was lost: {self.farewell or self.wire.ended or 'the session ended'}",
            code="ssh_dropped",
            node=self.node,
            remedy=f"Check the host and the network, and run the command again. {SLOW_REMEDY}",
        )

    @contextmanager
    def reporting_loss(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, paramiko.SSHException) as error:
            raise self.loss() from error

    def channel(self, timeout: float, destination: tuple[str, int] | None = None) -> paramiko.Channel:
        """Open a session, or a forwarded connection to `destination`."""
        self._opening.number = None
        try:
            kind = "direct-tcpip" if destination else "session"
            return self.open_channel(kind, destination, ("127.0.0.1", 0), timeout=timeout)
        except (paramiko.SSHException, EOFError, OSError) as error:
            if refusal := self._refusals.pop(self._opening.number, None):
                raise refusal from None
            if not self.alive:
                raise self.loss() from error
            raise StreamTimeoutError(
                f"sshd did not open a channel within {timeout:.3g} s", node=self.node, remedy=SLOW_REMEDY
            ) from None

    def execute(self, channel: paramiko.Channel, command: str) -> bytearray:
        """Starts a command and returns the buffer that its standard error will fill.

        `exec_command` would wait a round trip, without a deadline. A refusal closes the channel.
        """
        stderr = self._stderr[channel] = bytearray()
        request = _message(common.cMSG_CHANNEL_REQUEST, channel.remote_chanid, "exec", True, command)
        with self.reporting_loss():
            self._send_user_message(request)
        return stderr

    @contextmanager
    def writing_to(self, channel: paramiko.Channel) -> Iterator[None]:
        """Mark what this thread sends as input for `channel`, so that none is sent once the channel is closed."""
        self._writing.channel = channel
        try:
            with self.reporting_loss():
                yield
        finally:
            self._writing.channel = None

    def _send_message(self, message: paramiko.Message) -> None:
        """Send a packet, unless it is input for a channel that closed while the packet waited its turn.

        sshd hangs up on such input, or gives it to the next channel with that number. paramiko holds its
        sending lock here, and marks a channel closed before it confirms the close, so no input can follow that.
        """
        channel = getattr(self._writing, "channel", None)
        if channel is None or not channel.closed:
            _PARAMIKO._send_message(self, message)

    def _probe(self) -> None:
        if self.is_authenticated():
            self._send_user_message(_message(common.cMSG_GLOBAL_REQUEST, "keepalive@openssh.com", True))

    def _collect_stderr(self, channel: Any, message: paramiko.Message) -> None:
        """Move standard error to a buffer. Unread, it would use up the window that it shares with output."""
        channel._feed_extended(message)
        kept = self._stderr.get(channel, bytearray())
        while channel.recv_stderr_ready():
            kept += channel.recv_stderr(_STDERR_KEPT)
        del kept[:-_STDERR_KEPT]

    def _next_channel(self) -> int:
        number: int = _PARAMIKO._next_channel(self)
        self._opening.number = number
        return number

    def _parse_channel_open_failure(self, message: paramiko.Message) -> None:
        """Record why sshd refused a channel. paramiko keeps one reason for all, and drops sshd's text."""
        number, code, reason = message.get_int(), message.get_int(), message.get_string()
        prohibited = code == common.OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED
        self._refusals[number] = ChannelRefusedError(prohibited, reason.decode(errors="replace"))
        message.rewind()
        _PARAMIKO._parse_channel_open_failure(self, message)

    def _parse_channel_open_success(self, message: paramiko.Message) -> None:
        """Close a channel that opens after its deadline, or it would keep one of the host's few sessions."""
        number, remote_number = message.get_int(), message.get_int()
        message.rewind()
        awaited = self._channels.get(number)  # type: ignore[attr-defined]
        if awaited is None:
            self._send_user_message(_message(common.cMSG_CHANNEL_CLOSE, remote_number))
        else:
            _PARAMIKO._parse_channel_open_success(self, message)

    def _parse_disconnect(self, message: paramiko.Message) -> None:
        message.get_int()
        self.farewell = message.get_string().decode(errors="replace")
        self.wire.close()

    def _send_user_message(self, message: paramiko.Message) -> None:
        """Send a message, or defer it if this is the reading thread and keys are being renewed.

        That thread would otherwise wait for a reply that only it can read.
        """
        if threading.current_thread() is self and not self.clear_to_send.is_set():
            self._deferred.append(message)
        else:
            _PARAMIKO._send_user_message(self, message)

    def _parse_newkeys(self, message: paramiko.Message) -> None:
        _PARAMIKO._parse_newkeys(self, message)
        deferred, self._deferred = self._deferred, []
        for waiting in deferred:
            self._send_user_message(waiting)


class SharedAgent(paramiko.Agent):
    """A connection to the SSH agent that threads take turns on."""

    def __init__(self, path: Path | None) -> None:
        """Connect to the agent at a socket's `path`, or else to the usual one."""
        self._turn = threading.Lock()
        if path is None:
            super().__init__()
            return
        paramiko.agent.AgentSSH.__init__(self)
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(str(path))
            self._connect(connection)
        except BaseException:
            connection.close()
            raise

    def _connect(self, conn: Any) -> None:
        if isinstance(conn, socket.socket):
            conn.settimeout(_AGENT_PATIENCE)
        super()._connect(conn)  # type: ignore[misc]

    def _send_message(self, msg: Any) -> Any:
        with self._turn:
            return super()._send_message(msg)  # type: ignore[misc]


def _message(kind: bytes, *fields: int | str | bool) -> paramiko.Message:
    message = paramiko.Message()
    message.add_byte(kind)
    for value in fields:
        if isinstance(value, bool):
            message.add_boolean(value)
        elif isinstance(value, int):
            message.add_int(value)
        else:
            message.add_string(value)
    return message
