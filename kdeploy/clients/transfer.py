"""Sends archives to a host through Docker alone: it needs no image there, no root shell and no sudo."""

import threading
from collections.abc import Iterable
from shlex import quote
from weakref import WeakKeyDictionary

from kdeploy.clients.host import Host
from kdeploy.clients.root_shell import HELPER_LABEL
from kdeploy.support.errors import KdeployError

_COPY_CONTAINER = "kdeploy-carrier"
_host_locks: WeakKeyDictionary[Host, threading.Lock] = WeakKeyDictionary()


def load_images(host: Host, archive: Iterable[bytes], timeout: float) -> None:
    """Stream an image archive into `docker load` on the host."""
    _run_with_input(host, f"exec {host.docker_cli} load --quiet", archive, timeout, "load the images")


def unpack(host: Host, directory: str, archive: Iterable[bytes], timeout: float) -> None:
    """Extract a tar archive into a directory on the host.

    Docker writes the files, as root, through a bind mount of a container that never starts.
    """
    docker = host.docker_cli
    script = f"""
        tidy() {{ {docker} rm --force {_COPY_CONTAINER}; {docker} rmi {_COPY_CONTAINER}; }} </dev/null >/dev/null 2>&1
        tidy
        head -c 1024 /dev/zero | {docker} import - {_COPY_CONTAINER} &&
          {docker} create --name {_COPY_CONTAINER} --label {HELPER_LABEL} --network none --userns host \\
            --volume {quote(directory)}:/target {_COPY_CONTAINER} none </dev/null &&
          {docker} cp - {_COPY_CONTAINER}:/target
        status=$?
        tidy
        exit $status
    """
    with _host_locks.setdefault(host, threading.Lock()):
        _run_with_input(host, script, archive, timeout, f"write to {directory}")


def _run_with_input(host: Host, command: str, chunks: Iterable[bytes], timeout: float, purpose: str) -> None:
    """Run a command with the chunks as its standard input, and raise if it fails."""
    with host.ssh.start(command) as stream:
        stream.feed(chunks, timeout)
        if stream.exit_status(timeout):
            raise KdeployError(
                f"Docker could not {purpose}: {stream.stderr_text().strip()[-400:]}",
                code="docker_error",
                node=host.name,
                remedy="Check the host's free space, and see `journalctl -u docker` there.",
            )
