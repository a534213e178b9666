"""How the simulated hosts share images. An archive is only a name, and copying it takes no time."""

import hashlib
import re

from benchmarks.fleet.protocol import Program, Send, UnknownRequestError
from benchmarks.fleet.world import Host, World

MACHINE = "x86_64"


class ImageServer(Program):
    """Says what the host has, and listens once it is sent keys."""

    def __init__(self, host: Host, send: Send) -> None:
        self._host, self._send = host, send
        held = [*(f"docker={name}" for name in host.images), *(f"pods={name}" for name in host.pod_images)]
        send(f"/archives {MACHINE} {' '.join(held)}\n".encode())

    def feed(self, data: bytes) -> None:
        if data.endswith(b"\n"):
            self._send(f"listening {self._host.ip} deploy\n".encode())

    def finish(self) -> None:
        self._host.archives.clear()


def make_archive(host: Host, script: str) -> str:
    """Run the script that makes an archive of one of the host's images, and return its output."""
    saved = re.search(r' save (\S+) >"\$archive"| images export "\$archive" (\S+)', script)
    if not saved or not (saved[1] in host.images or saved[2] in host.pod_images):
        raise UnknownRequestError(f"{host.name} has no image for this archive: {script[-500:]}")
    name = saved[1] or saved[2]
    host.archives[sha256 := hashlib.sha256(name.encode()).hexdigest()] = name
    return f"{sha256} 1\n"


def receive(world: World, host: Host, script: str) -> None:
    """Run the script that takes an archive from a host, and loads or imports it."""
    if not (wanted := re.search(r"(?:  (\S+) |/)([0-9a-f]{64})\b", script)):
        raise UnknownRequestError(f"script: {script[-500:]}")
    name = (world.by_ip[wanted[1]] if wanted[1] else host).archives[wanted[2]]
    (host.pod_images if " images import " in script else host.images).add(name)
    world.changed(host, f"image {name}")


def pull_for_pods(world: World, host: Host, name: str) -> None:
    host.pod_images.add(name)
    world.changed(host, f"image {name}")
