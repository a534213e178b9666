"""Root on a host without sudo: a shell in a privileged container that has entered the host's namespaces.

The container lives as long as its SSH channel, and keeps no log, because keys pass through it.
"""

import logging
import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from shlex import quote

from kdeploy.clients.ssh import SshConnection, Stream
from kdeploy.desired.layout import HOST_PATH
from kdeploy.support.errors import KdeployError, TransientError

_log = logging.getLogger(__name__)
HELPER_LABEL = "io.kdeploy.helper"
_PIECE = 256 * 1024
_RUN = (
    "run --interactive --rm --pull never --log-driver none --privileged --user 0 --pid host --network host "
    f"--userns host --label {HELPER_LABEL} --entrypoint nsenter"
)


class NoHelperImageError(KdeployError):
    default_code = "helper_missing"


class RootShell:
    def __init__(
        self,
        node: str,
        connection: SshConnection,
        docker_cli: str,
        socket: str,
        images: Sequence[str],
        timeout: float,
    ) -> None:
        """Any of `images` will do, as long as it has nsenter."""
        self._node, self._connection, self._docker_cli, self._images = node, connection, docker_cli, images
        self._prelude = (
            f"cd /; umask 022; export LC_ALL=C PATH={HOST_PATH} DOCKER_HOST={quote(f'unix://{socket}')}\n"
        )
        self._timeout = timeout
        self._lock = threading.RLock()
        self._stream: Stream | None = None
        self._shell = ""

    def open(self) -> None:
        with self._lock:
            if self._stream:
                return
            for image in self._images:
                self._shell = f"{self._docker_cli} {_RUN} {quote(image)} -t 1 -m -u -i -- /bin/sh"
                self._stream = self._connection.start(self._shell)
                try:
                    self._exchange(self._stream, "true", self._timeout, self._prelude)
                except TransientError as error:
                    if "no such image" not in error.message.lower():
                        raise
                else:
                    return
            raise NoHelperImageError(f"the image {self._images[0]} is not on the host", node=self._node)

    def run(self, script: str, *, timeout: float | None = None, remedy: str | None = None) -> str:
        """Run a script under `set -eu`, and return its output."""
        with self._lock:
            self._connection.fence()
            self.open()
            assert self._stream
            status, output, errors = self._exchange(self._stream, script, timeout or self._timeout)
        if status:
            detail = "\n".join(errors.strip().splitlines()[-10:]) or f"a command exited with status {status}"
            raise KdeployError(detail, code="host_command", node=self._node, remedy=remedy)
        return output

    def start(self, script: str) -> Stream:
        """Starts a script in a container of its own, to stream its input or output. The script shows in `ps`."""
        self.open()
        return self._connection.start(f"{self._shell} -euc {quote(self._prelude + script)}")

    def close(self) -> None:
        """Waits briefly for the container to go, so that `docker ps` afterwards shows nothing of the run."""
        if not self._lock.acquire(blocking=False):
            return
        try:
            if stream := self._stream:
                self._stream = None
                with suppress(KdeployError, OSError):
                    stream.shutdown_write()
                    stream.exit_status(5)
                stream.close()
        finally:
            self._lock.release()

    def _exchange(
        self, stream: Stream, script: str, timeout: float, prelude: str = ""
    ) -> tuple[int, str, str]:
        mark = secrets.token_hex(8)
        # One quoted word: a script that arrives in part does not run at all.
        before = f"{prelude}{{ errors=$( (set -eu; eval "
        after = (
            ") </dev/null 2>&1 >&3 3>&-); status=$?; } 3>&1; "
            f'printf \'{mark}%s{mark}%s{mark}\\n\' "$status" "$errors"\n'
        )
        end, reply, deadline = f"{mark}\n".encode(), bytearray(), time.monotonic() + timeout
        try:
            stream.settimeout(timeout)
            for piece in _quoted_between(before, script, after):
                stream.sendall(piece.encode())
            while not (reply.endswith(end) and reply.count(mark.encode()) == 3):
                stream.settimeout(max(deadline - time.monotonic(), 0.01))
                if not (chunk := stream.recv(65536)):
                    raise EOFError
                reply += chunk
        except (OSError, EOFError, KdeployError) as error:
            self._stream = None
            if isinstance(error, KdeployError) and not isinstance(error, TransientError):
                raise
            failure = self._failure(stream, timeout, timed_out=time.monotonic() >= deadline)
            stream.close()
            raise failure from error
        output, status, errors, _ = reply.decode(errors="replace").split(mark)
        seconds = time.monotonic() - deadline + timeout
        _log.debug(
            "%s: root script of %d bytes: exit %s after %.3f s", self._node, len(script), status, seconds
        )
        return int(status), output, errors

    def _failure(self, stream: Stream, timeout: float, timed_out: bool) -> TransientError:
        if timed_out:
            self._timeout *= 2
            message = f"the host is slow: a command did not finish within {timeout:.0f} s"
            return TransientError(message, code="timeout", node=self._node, remedy="Raise `timeouts.docker`.")
        with suppress(KdeployError, OSError):
            stream.exit_status(2)
        return TransientError(
            f"the helper container ended: {stream.stderr_text().strip() or 'the connection was lost'}",
            node=self._node,
            remedy="Check that the host is up and that Docker can run privileged containers there.",
        )


def _quoted_between(before: str, script: str, after: str) -> Iterator[str]:
    """In pieces, because a large cluster's state is megabytes and goes to several hosts at once."""
    for start in range(0, len(script) or 1, _PIECE):
        end = start + _PIECE
        opening, closing = "" if start else f"{before}'", f"'{after}" if end >= len(script) else ""
        yield opening + script[start:end].replace("'", "'\"'\"'") + closing
