"""Finds out which ports one host can reach on another."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from kdeploy.clients.host import Host
from kdeploy.clients.scripts import ask_as_user
from kdeploy.clients.ssh import StreamTimeoutError
from kdeploy.desired.layout import HOST_PATH
from kdeploy.desired.model import Port
from kdeploy.support.errors import KdeployError
from kdeploy.support.script_output import ScriptOutput
from kdeploy.support.templating import render

OPEN = "open"
# Outlasts two lost SYNs.
_CONNECT_TIMEOUT = 4
_DATAGRAM_TIMEOUT = 1.5


class Connection(NamedTuple):
    """The result of one attempt at a TCP connection."""

    address: str
    port: int
    outcome: str


@dataclass(frozen=True)
class ProbeOutput(ScriptOutput):
    """The result of each connection that the probe script tried."""

    TEMPLATE = "host/probe.sh.j2"

    connections: tuple[Connection, ...]


class Listeners:
    """Temporary listeners on the ports that a host's components will use.

    They end with their SSH channel, or else after `lifetime` seconds.
    """

    def __init__(self, host: Host, ip: str, ports: Collection[Port], lifetime: int) -> None:
        numbers = {kind: sorted({p.number for p in ports if p.protocol == kind}) for kind in ("tcp", "udp")}
        script = render("host/listen.sh.j2", path=HOST_PATH, ip=ip, lifetime=lifetime, **numbers)
        self._stream = host.ssh.start(script)
        self._output = ""
        try:
            self._stream.settimeout(host.timeout)
            while self._output.count("Listening on") < sum(map(len, numbers.values())):
                if (fault := re.search(r"(?im)^.*(failed|not found).*$", self._output)) or not self._read():
                    raise KdeployError(
                        fault[0] if fault else "the temporary listener for the port check exited",
                        node=host.name,
                    )
        except BaseException:
            self.close()
            raise

    def unheard(self, tokens: Collection[str]) -> set[str]:
        """Wait briefly for datagrams, and return those of `tokens` that did not arrive."""
        self._stream.settimeout(_DATAGRAM_TIMEOUT)
        with suppress(StreamTimeoutError):
            while any(token not in self._output for token in tokens) and self._read():
                pass
        return {token for token in tokens if token not in self._output}

    def close(self) -> None:
        """Stop the listeners, and wait until the ports are free again."""
        with self._stream, suppress(KdeployError):
            self._stream.shutdown_write()
            self._stream.exit_status(_CONNECT_TIMEOUT)

    def _read(self) -> bool:
        """Collect more of the listeners' output. Return False once it has ended."""
        data = self._stream.recv(65536)
        self._output += data.decode(errors="replace")
        return bool(data)


def probe(
    host: Host, connections: Sequence[tuple[str, int]], datagrams: Sequence[tuple[str, int, str]]
) -> dict[tuple[str, int], str]:
    """Try TCP connections and send UDP datagrams from a host.

    Return OPEN or the error for each connection. The result is empty if the host has no bash to try with.
    """
    output = ask_as_user(
        host,
        ProbeOutput,
        timeout=host.timeout + _CONNECT_TIMEOUT * (len(connections) // 128 + 1),
        path=HOST_PATH,
        patience=_CONNECT_TIMEOUT,
        connections=connections,
        datagrams=datagrams,
    )
    return {(address, port): outcome.lower() for address, port, outcome in output.connections}
