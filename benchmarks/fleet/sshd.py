"""Real SSH servers in front of the simulated hosts, and a bastion."""

import os
import re
import sys
import traceback
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

import asyncssh

from benchmarks.fleet import shell
from benchmarks.fleet.protocol import Program, UnknownRequestError
from benchmarks.fleet.services import Services
from benchmarks.fleet.world import BASTION, Host, World

_WRAPPED = re.compile(r"""exec /bin/sh -c 'eval "\$\(printf "(.*)"\)"'""")
_BEGIN = b"kdeploy-begin\n"


@contextmanager
def _loudly() -> Iterator[None]:
    """End the simulator on any error. asyncssh would only drop the connection, and kdeploy would try again."""
    try:
        yield
    except Exception:
        traceback.print_exc()
        sys.stderr.flush()
        os._exit(os.EX_SOFTWARE)


class _Server(asyncssh.SSHServer):
    def __init__(self, world: World, name: str, starting: Counter[str]) -> None:
        """`starting` counts, for each sshd, what MaxStartups limits."""
        self._world, self._name, self._starting = world, name, starting
        self._logged_in = False

    def connection_made(self, _: asyncssh.SSHServerConnection) -> None:
        self._starting[self._name] += 1
        most = self._world.tally.startups
        most[self._name] = max(most[self._name], self._starting[self._name])

    def auth_completed(self) -> None:
        self._logged_in = True
        self._starting[self._name] -= 1
        self._world.tally.logins[self._name] += 1

    def connection_lost(self, _: Exception | None) -> None:
        if not self._logged_in:
            self._starting[self._name] -= 1


class BastionServer(_Server):
    def __init__(self, world: World, starting: Counter[str], places: Collection[tuple[str, int]]) -> None:
        super().__init__(world, BASTION, starting)
        self._places = places

    def connection_requested(self, dest_host: str, dest_port: int, orig_host: str, orig_port: int) -> bool:
        return (dest_host, dest_port) in self._places


class HostServer(_Server):
    def __init__(self, world: World, starting: Counter[str], host: Host, services: Services) -> None:
        super().__init__(world, host.name, starting)
        self._host, self._services = host, services

    def session_requested(self) -> "_Command":
        return _Command(self._world, self._host)

    def connection_requested(
        self, dest_host: str, dest_port: int, orig_host: str, orig_port: int
    ) -> "_Connection":
        connection = _Connection()
        with _loudly():
            if dest_host != "127.0.0.1":
                raise UnknownRequestError(f"a connection to {dest_host}:{dest_port}")
            program = self._services.connect(self._host, dest_port, connection.send)
        if program is None:
            raise asyncssh.ChannelOpenError(asyncssh.OPEN_CONNECT_FAILED, "Connection refused")
        connection.program = program
        return connection


class _Connection(asyncssh.SSHTCPSession[bytes]):
    program: Program

    def connection_made(self, channel: asyncssh.SSHTCPChannel[bytes]) -> None:
        self._channel = channel

    def send(self, data: bytes) -> None:
        with suppress(BrokenPipeError):
            self._channel.write(data)

    def data_received(self, data: bytes, _: int | None) -> None:
        with _loudly():
            self.program.feed(data)
        if self.program.has_ended:
            self._channel.close()


class _Command(asyncssh.SSHServerSession[bytes]):
    def __init__(self, world: World, host: Host) -> None:
        self._world, self._host = world, host
        self._program: Program | None = None

    def connection_made(self, channel: asyncssh.SSHServerChannel[bytes]) -> None:
        self._channel = channel

    def exec_requested(self, command: str) -> bool:
        with _loudly():
            if not (wrapped := _WRAPPED.fullmatch(command)):
                raise UnknownRequestError(f"command: {command[:500]}")
            self._command = wrapped[1].encode().decode("unicode_escape").partition("\n")[2]
        return True

    def session_started(self) -> None:
        self._send(_BEGIN)
        self._channel.write_stderr(_BEGIN)
        with _loudly():
            try:
                self._program = shell.start(self._world, self._host, self._command, self._send)
            except shell.CommandError as error:
                self._channel.write_stderr(str(error).encode())
                self._channel.exit(1)
            else:
                if self._program is None:
                    self._channel.exit(0)

    def data_received(self, data: bytes, _: int | None) -> None:
        if self._program:
            with _loudly():
                self._program.feed(data)
            if self._program.has_ended:
                self._channel.exit(0)

    def eof_received(self) -> bool:
        if self._program:
            with _loudly():
                self._program.finish()
            self._channel.exit(0)
        return True

    def _send(self, data: bytes) -> None:
        with suppress(BrokenPipeError):
            self._channel.write(data)
