"""Root on a host without sudo: a shell in a privileged container that has entered the host's namespaces.

A helper container lives as long as its SSH channel, and keeps no log, because keys pass through it. The kubelet's
container has the same privileges and is running already, so it serves the scripts that may be cut short.
"""

import logging
import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from shlex import quote

from kdeploy.clients.ssh import SshConnection, Stream
from kdeploy.desired.layout import HOST_PATH, KUBELET
from kdeploy.support.errors import KdeployError, TransientError

_log = logging.getLogger(__name__)
HELPER_LABEL = "io.kdeploy.helper"
_PIECE = 256 * 1024
_SIGNALLED = 128
_RUN_OPTIONS = (
    "--interactive --rm --pull never --log-driver none --privileged --user 0 --pid host --network host "
    f"--userns host --label {HELPER_LABEL} --entrypoint nsenter"
)
_ENTER = "-t 1 -m -u -i -- /bin/sh"


class NoHelperImageError(KdeployError):
    """The host has no image from which a helper container could start."""

    default_code = "helper_missing"


class RootShell:
    """Runs root scripts on one host, one at a time, in a shell that stays open between them."""

    def __init__(
        self,
        node: str,
        connection: SshConnection,
        docker_cli: str,
        socket: str,
        images: Sequence[str],
        timeout: float,
    ) -> None:
        """The helper starts from the first of `images` that the host has. Each must contain nsenter."""
        self._node, self._connection, self._docker_cli, self.images = node, connection, docker_cli, images
        self._prelude = (
            f"cd /; umask 022; export LC_ALL=C PATH={HOST_PATH} DOCKER_HOST={quote(f'unix://{socket}')}\n"
        )
        self._timeout = timeout
        self._lock = threading.RLock()
        self._stream: Stream | None = None
        self._shell = self._helper_name = ""
        self._kubelets_shell = f"{docker_cli} exec --interactive --user 0 {KUBELET} nsenter {_ENTER}"
        self._is_in_kubelet = False
        self._ending: list[Stream] = []
        self.may_use_kubelet = False
        """Whether scripts may run in the kubelet's container, because it is known to be ours and to work."""

    @property
    def has_helper(self) -> bool:
        """Whether the helper container is running."""
        return self._stream is not None and not self._is_in_kubelet

    def kubelet_command(self, script: str, mark: str) -> str:
        """Return a command with which the SSH user runs a script as root in the kubelet's container.

        Its output ends in `mark` only if the script ran to its end and succeeded.
        """
        whole = f"{self._prelude}(set -eu\n{script}\n) </dev/null\n[ $? -ne 0 ] || echo {mark}\n"
        return f"printf %s {quote(whole)} | {self._kubelets_shell}"

    def open(self) -> None:
        """Start the helper container, unless it is running."""
        with self._lock:
            if self._is_in_kubelet:
                self.dismiss()
            if self._stream:
                return
            for image in self.images:
                self._helper_name = f"kdeploy-helper-{secrets.token_hex(4)}"
                run, shell = f"{self._docker_cli} run", f"{_RUN_OPTIONS} {quote(image)} {_ENTER}"
                self._shell = f"{run} {shell}"
                self._stream = self._connection.start(f"{run} --name {self._helper_name} {shell}")
                try:
                    self._exchange(self._stream, "true", self._timeout, self._prelude)
                except TransientError as error:
                    if "no such image" not in error.message.lower():
                        raise
                else:
                    return
            raise NoHelperImageError(f"the image {self.images[0]} is not on the host", node=self._node)

    def run(
        self,
        script: str,
        *,
        timeout: float | None = None,
        remedy: str | None = None,
        repeatable: bool = False,
    ) -> str:
        """Run a script under `set -eu`, and return its output.

        A `repeatable` script may run in the kubelet's container. If that stops meanwhile, the script runs
        again in a helper.
        """
        with self._lock:
            self._connection.fence()
            tries_kubelet = repeatable and self.may_use_kubelet
            if not (reply := tries_kubelet and self._run_in_kubelet(script, timeout or self._timeout)):
                self.open()
                assert self._stream
                reply = self._exchange(self._stream, script, timeout or self._timeout)
        status, output, errors = reply
        if status:
            detail = "\n".join(errors.strip().splitlines()[-10:]) or f"a command exited with status {status}"
            raise KdeployError(detail, code="host_command", node=self._node, remedy=remedy)
        return output

    def start(self, script: str) -> Stream:
        """Start a script in a container of its own, to stream its input or output. The script shows in `ps`."""
        self.open()
        return self._connection.start(f"{self._shell} -euc {quote(self._prelude + script)}")

    def in_container(self, name: str) -> str:
        """Return the words with which the SSH user runs a program as root, by way of a privileged container."""
        return f"{self._docker_cli} exec --user 0 {name} nsenter -t 1 -m -- env PATH={HOST_PATH}"

    def in_helper(self) -> str:
        """Start the helper if need be, and return `in_container` for it. The program holds up no root script."""
        with self._lock:
            self.open()
            return self.in_container(self._helper_name)

    def dismiss(self, patience: float = 0) -> None:
        """Tell the shell to end, unless it stays busy for `patience` seconds. The next script starts another."""
        if not self._lock.acquire(timeout=patience):
            return
        try:
            if stream := self._stream:
                with suppress(KdeployError, OSError):
                    stream.shutdown_write()
                if self._is_in_kubelet:
                    stream.close()
                else:
                    self._ending.append(stream)
            self._stream, self._is_in_kubelet = None, False
        finally:
            self._lock.release()

    def close(self) -> None:
        """End the shell, and wait briefly for the helper to go, so that `docker ps` no longer shows it."""
        self.dismiss(patience=2)  # it may just be starting
        while self._ending:
            with self._ending.pop() as stream, suppress(KdeployError, OSError):
                stream.exit_status(5)

    def _run_in_kubelet(self, script: str, timeout: float) -> tuple[int, str, str] | None:
        """Run a script in the kubelet's container. Return None if a helper is open or the kubelet stops."""
        if self.has_helper:
            return None
        prelude = "" if self._stream else self._prelude
        self._stream = self._stream or self._connection.start(self._kubelets_shell)
        self._is_in_kubelet = True
        try:
            reply = self._exchange(self._stream, script, timeout, prelude)
        except TransientError as error:
            self.may_use_kubelet = False
            if error.code == "timeout":
                raise
            return None
        return reply if reply[0] < _SIGNALLED else None

    def _exchange(
        self, stream: Stream, script: str, timeout: float, prelude: str = ""
    ) -> tuple[int, str, str]:
        """Send a script to an open shell, and return its exit status, output and error output."""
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
            self._stream, self._is_in_kubelet = None, False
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
    """Yield `before`, the script as one quoted word, and `after`, in pieces that are small to hold in memory."""
    for start in range(0, len(script) or 1, _PIECE):
        end = start + _PIECE
        opening, closing = "" if start else f"{before}'", f"'{after}" if end >= len(script) else ""
        yield opening + script[start:end].replace("'", "'\"'\"'") + closing
