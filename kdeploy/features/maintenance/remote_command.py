"""Runs a user's command on one host, with a deadline and a bound on the output that is kept."""

import shlex
import time
from collections.abc import Sequence
from contextlib import suppress

from kdeploy.clients.host import Host
from kdeploy.clients.ssh import Stream, StreamTimeoutError
from kdeploy.desired.layout import HOST_PATH
from kdeploy.engine.helper_container import HelperContainer
from kdeploy.model.reports import HostOutput
from kdeploy.support.errors import KdeployError
from kdeploy.support.templating import render

MOST_BYTES = 1_000_000
"""The most that can be kept of one output. It is below what a stream keeps of standard error, so a cut shows."""
_SECONDS_UNTIL_SIGKILL = 5
_ROOT_ENVIRONMENT = f"cd /; umask 022; export LC_ALL=C PATH={HOST_PATH}\n"


def start_as_user(host: Host, words: Sequence[str]) -> Stream:
    """Start a command as the SSH user."""
    return host.ssh.start(_script(words))


def start_as_root(host: Host, words: Sequence[str], helper: HelperContainer) -> Stream:
    """Start a command as root: directly, through sudo, or else in the helper container.

    The helper comes last, because a command that restarts Docker would end itself there.
    """
    script = _script(words)
    answer = host.ssh.run(
        'if [ "$(id -u)" = 0 ]; then echo root; else sudo -n true; fi', timeout=host.timeout
    )
    if not answer.status:
        sudo = () if answer.stdout.strip() == b"root" else ("sudo", "-n")
        return host.ssh.start(shlex.join(["exec", *sudo, "sh", "-c", _ROOT_ENVIRONMENT + script]))
    try:
        if not helper.start(host):
            helper.install(host)
    except KdeployError as error:
        raise KdeployError(
            "the SSH user is not root and has no passwordless sudo, and kdeploy could not get a root shell "
            f"through Docker: {error.message}",
            code="no_root",
            node=host.name,
            remedy="Use an SSH user with passwordless sudo (NOPASSWD), or leave out --root.",
        ) from error
    return host.root.start(script)


def collect(node: str, stream: Stream, seconds: float, most_bytes: int) -> HostOutput:
    """Wait for a started command, and return its exit code and the last `most_bytes` of each output.

    After `seconds` the command is ended. What it has printed is also returned then, and after a lost connection.
    """
    stdout = bytearray()
    exit_code, failure = None, None
    try:
        exit_code = _read_to_end(stream, stdout, seconds, most_bytes)
    except StreamTimeoutError:
        failure = KdeployError(
            f"the command did not finish within {seconds:g} s",
            code="timeout",
            node=node,
            remedy="If it needs longer, raise --timeout.",
        )
        with suppress(KdeployError):
            stream.shutdown_write()
            _read_to_end(stream, stdout, _SECONDS_UNTIL_SIGKILL + 2, most_bytes)
    except KdeployError as error:
        failure = error.with_traceback(None)
    stderr = stream.stderr_text().encode()
    return HostOutput(
        node,
        exit_code,
        stdout=stdout[-most_bytes:].decode(errors="replace"),
        stderr=stderr[-most_bytes:].decode(errors="replace"),
        truncated=max(len(stdout), len(stderr)) > most_bytes,
        error=failure,
    )


def _script(words: Sequence[str]) -> str:
    """Return a script that runs the words as they are, and ends them when its standard input closes."""
    supervisor = render("host/exec.sh.j2", grace=_SECONDS_UNTIL_SIGKILL)
    # With a command after it, the shell stays: setsid need not fork, and a signal is reported as 128 + N.
    return f"{shlex.join(['setsid', 'sh', '-c', supervisor, 'kdeploy', *words])}\nexit $?"


def _read_to_end(stream: Stream, output: bytearray, seconds: float, most_bytes: int) -> int:
    """Append standard output to `output`, and return the exit code. One byte too many is kept, to show a cut."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        stream.settimeout(left)
        if not (data := stream.recv(65536)):
            return stream.exit_status(deadline - time.monotonic())
        output += data
        del output[: -most_bytes - 1]
    raise StreamTimeoutError("the command is still writing")
