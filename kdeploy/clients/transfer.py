"""Sends archives to a host through Docker alone: it needs no image there, no root shell and no sudo."""

import threading
from collections.abc import Iterable
from shlex import quote
from weakref import WeakKeyDictionary

from kdeploy.clients.host import Host
from kdeploy.clients.root_shell import HELPER_LABEL
from kdeploy.support.errors import KdeployError

_CARRIER = "kdeploy-carrier"
_turns: WeakKeyDictionary[Host, threading.Lock] = WeakKeyDictionary()


def load_images(host: Host, archive: Iterable[bytes], timeout: float) -> None:
    _feed(host, f"exec {host.docker_cli} load --quiet", archive, timeout, "load the images")


def unpack(host: Host, directory: str, archive: Iterable[bytes], timeout: float) -> None:
    """Docker writes the files, as root, through a bind of a container that never starts."""
    docker = host.docker_cli
    script = f"""
        tidy() {{ {docker} rm --force {_CARRIER}; {docker} rmi {_CARRIER}; }} </dev/null >/dev/null 2>&1
        tidy
        head -c 1024 /dev/zero | {docker} import - {_CARRIER} &&
          {docker} create --name {_CARRIER} --label {HELPER_LABEL} --network none --userns host \\
            --volume {quote(directory)}:/target {_CARRIER} none </dev/null &&
          {docker} cp - {_CARRIER}:/target
        status=$?
        tidy
        exit $status
    """
    with _turns.setdefault(host, threading.Lock()):
        _feed(host, script, archive, timeout, f"write to {directory}")


def _feed(host: Host, command: str, chunks: Iterable[bytes], timeout: float, purpose: str) -> None:
    with host.ssh.start(command) as stream:
        stream.feed(chunks, timeout)
        if stream.exit_status(timeout):
            raise KdeployError(
                f"Docker could not {purpose}: {stream.stderr_text().strip()[-400:]}",
                code="docker_error",
                node=host.name,
                remedy="Check the host's free space, and see `journalctl -u docker` there.",
            )
