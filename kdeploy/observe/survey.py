"""Asks a host everything at once: as the SSH user, as root, and through Docker's API."""

import http.client
import io
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from operator import methodcaller
from typing import Any

from kdeploy.clients.docker_errors import DockerNotFoundError
from kdeploy.clients.host import Host
from kdeploy.desired import layout
from kdeploy.model.observed import Json
from kdeploy.support.errors import KdeployError
from kdeploy.support.templating import render

_MARK = "kdeploy-next-part"
_COMPLETE = "kdeploy-complete"
# After this, single questions find out which part of the host is slow.
_MAX_SECONDS = 15


@dataclass(frozen=True)
class Survey:
    """A host's raw answers: the output of both scripts, and Docker's lists."""

    facts: str
    containers: list[Json]
    images: list[Json]
    details: dict[str, Json] = field(default_factory=dict)
    """Docker's own record of each container that was asked about and exists."""
    inventory: str | None = None
    """None where no kubelet of ours could lend its container."""


def survey(host: Host, facts: str, inventory: str, inspected: Sequence[str]) -> Survey:
    """Run the script `facts` as the SSH user and `inventory` as root, and ask Docker for its lists.

    One SSH command does all of it, and also inspects the containers named in `inspected`. If that command
    fails, Docker and the shell are asked separately, so that the error says which of them is at fault.
    """
    host.ssh.open()
    with suppress(KdeployError, ValueError, http.client.HTTPException):
        return _in_one_command(host, facts, None if host.root.has_helper else inventory, inspected)
    containers, images = host.docker.call(lambda client: (client.containers(all=True), client.images()))
    output = host.ssh.run("sh", stdin=facts.encode(), timeout=host.timeout).stdout
    present = {name.lstrip("/") for entry in containers for name in entry["Names"] or ()}
    details = {}
    for name in filter(present.__contains__, inspected):
        with suppress(DockerNotFoundError):
            details[name] = host.docker.call(methodcaller("inspect_container", name))
    return Survey(output.decode(errors="replace"), containers, images, details)


def _in_one_command(host: Host, facts: str, inventory: str | None, inspected: Sequence[str]) -> Survey:
    """Run both scripts and send Docker's requests in one SSH command."""
    script = render(
        "host/survey.sh.j2",
        facts=facts,
        as_root=inventory and host.root.kubelet_command(inventory, _COMPLETE),
        docker=host.docker_cli,
        identity=layout.IDENTITY,
        mark=_MARK,
    )
    paths = ["/containers/json?all=1", "/images/json", *(f"/containers/{name}/json" for name in inspected)]
    requests = "\r\n".join(f"GET {path} HTTP/1.1\r\nHost: docker\r\n" for path in paths)
    output = bytearray()
    with host.ssh.start(script) as stream:
        stream.settimeout(min(host.timeout, _MAX_SECONDS))
        # The input stays open, as Docker would take its end for a cancellation.
        stream.sendall(f"{requests}Connection: close\r\n\r\n".encode())
        while data := stream.recv(1 << 20):
            output += data
    of_user, of_root, of_docker = bytes(output).split(f"{_MARK}\n".encode(), 2)
    replies = _Replies(of_docker)
    containers, images, *details = (replies.document() for _ in paths)
    if containers is None or images is None:
        raise ValueError("Docker refused a list")
    found, complete, _ = of_root.decode(errors="replace").rpartition(f"{_COMPLETE}\n")
    return Survey(
        of_user.decode(errors="replace"),
        containers,
        images,
        {name: record for name, record in zip(inspected, details, strict=True) if record},
        found if complete else None,
    )


class _Replies(io.BytesIO):
    """HTTP replies, one after another. It stands where http.client expects a socket."""

    def document(self) -> Any:
        """Read the next reply, and return its JSON body, or None if its status is not 200."""
        reply = http.client.HTTPResponse(self)  # type: ignore[arg-type]
        reply.begin()
        body = reply.read()
        return json.loads(body) if reply.status == 200 else None

    def makefile(self, _mode: str) -> "_Replies":
        return self

    def close(self) -> None:
        """Do nothing, as http.client closes its file after each reply."""
